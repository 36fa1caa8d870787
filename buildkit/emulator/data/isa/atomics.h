// What atomic operations make of a value in memory. LDS and global memory share them.
#pragma once

#include "arithmetic.h"

namespace isa {

// clang-format off
template <class T> T Exchange(T, T data) { return data; }
template <class T> T Increment(T old, T limit) { return old >= limit ? 0 : old + 1; }
template <class T> T Decrement(T old, T limit) { return old == 0 || old > limit ? limit : old - 1; }
// clang-format on

namespace atomics {

template <auto F, class T, class... Data>
constexpr Access Describe(T (*)(T, Data...)) {
  using Word = std::conditional_t<sizeof(T) == 8, u64, u32>;
  const auto update = [](u64 old, u64 data, [[maybe_unused]] u64 data2) -> u64 {
    const auto typed = [](u64 bits) { return std::bit_cast<T>(Word(bits)); };
    if constexpr (sizeof...(Data) == 1) {
      return std::bit_cast<Word>(F(typed(old), typed(data)));
    } else {
      return std::bit_cast<Word>(F(typed(old), typed(data), typed(data2)));
    }
  };
  return {.kind = Access::kAtomic, .bytes = sizeof(T), .update = update};
}

}  // namespace atomics

// F takes the old value and one or two of the instruction's, and returns the new one.
template <auto F>
inline constexpr Access Atomic = atomics::Describe<F>(+F);

}  // namespace isa
