// The one clock that serves as the host's and as every card's.
#pragma once

#include <chrono>
#include <cstdint>

namespace driver {

using Clock = std::chrono::steady_clock;

inline constexpr uint64_t kTicksPerSecond = Clock::period::den;

inline uint64_t Ticks() { return Clock::now().time_since_epoch().count(); }

}  // namespace driver
