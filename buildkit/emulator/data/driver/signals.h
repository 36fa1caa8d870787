// HSA signals: the counters by which queues and the host tell each other that work is done.
#pragma once

#include <atomic>
#include <cstdint>

namespace driver {

enum class Condition : uint32_t { kEqual, kNotEqual, kLess, kAtLeast };

// amd_signal_t. The runtime's handle for a signal is its address.
struct Signal {
  int64_t kind;
  std::atomic<int64_t> value;
  uint64_t mailbox;  // zero unless the host wants an interrupt
  uint32_t event_id, reserved;
  uint64_t started, ended;
};

bool Holds(int64_t value, Condition condition, int64_t reference);

}  // namespace driver
