// Operations on single values that several instruction families share.
#pragma once

#include <limits>
#include <type_traits>

#include "opcodes.h"

namespace isa {

// The C++ types of Type::kRawF16 and Type::kRawF32.
enum class RawF16 : u32 {};
enum class RawF32 : u32 {};

template <class T>
inline constexpr Type kTypeOf = std::is_same_v<T, bool>     ? Type::kMask
                                : std::is_same_v<T, u32>    ? Type::kU32
                                : std::is_same_v<T, i32>    ? Type::kI32
                                : std::is_same_v<T, u64>    ? Type::kU64
                                : std::is_same_v<T, i64>    ? Type::kI64
                                : std::is_same_v<T, float>  ? Type::kF32
                                : std::is_same_v<T, double> ? Type::kF64
                                : std::is_same_v<T, RawF16> ? Type::kRawF16
                                : std::is_same_v<T, RawF32> ? Type::kRawF32
                                                            : Type::kNone;

template <class T>
inline constexpr int kBitsOf = 8 * sizeof(T);

// clang-format off
template <class T> T Same(T a) { return a; }
template <class T> T Not(T a) { return ~a; }
template <class T> T And(T a, T b) { return a & b; }
template <class T> T Or(T a, T b) { return a | b; }
template <class T> T Xor(T a, T b) { return a ^ b; }
template <class T> T Xnor(T a, T b) { return ~(a ^ b); }
template <class T> T Plus(T a, T b) { return a + b; }
template <class T> T Minus(T a, T b) { return a - b; }
template <class T> T MinusReversed(T a, T b) { return b - a; }
template <class T> T Times(T a, T b) { return a * b; }
template <class T> T ShiftLeft(T a, u32 count) { return a << count % kBitsOf<T>; }
template <class T> T ShiftRight(T a, u32 count) { return a >> count % kBitsOf<T>; }
// clang-format on

// A NaN loses to a number, and -0 is less than +0. Signalling NaNs count as quiet ones.
template <class T>
T Min(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (b != b || (a == b && __builtin_signbit(a))) return a;
  }
  return a < b ? a : b;
}

template <class T>
T Max(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (b != b || (a == b && __builtin_signbit(b))) return a;
  }
  return a > b ? a : b;
}

template <class T>
T Min3(T a, T b, T c) {
  return Min(Min(a, b), c);
}

template <class T>
T Max3(T a, T b, T c) {
  return Max(Max(a, b), c);
}

template <class T>
T Median(T a, T b, T c) {
  if (a != a || b != b || c != c) return Min3(a, b, c);
  return Max(Min(a, b), Min(Max(a, b), c));
}

template <class T>
T Saturate(i64 value) {
  return Min<i64>(Max<i64>(value, std::numeric_limits<T>::min()), std::numeric_limits<T>::max());
}

template <class T>
T TimesHigh(T a, T b) {
  return i64(a) * i64(b) >> 32;
}

template <class T>
T BitMask(u32 width, u32 offset) {
  return ShiftLeft<T>(ShiftLeft<T>(1, width) - 1, offset);
}

// `width` bits from `offset` on, sign-extended if T is signed.
template <class T>
T BitField(T value, u32 offset, u32 width) {
  const u32 unused = kBitsOf<T> - Min<u32>(width, kBitsOf<T>);
  return width ? ShiftRight<T>(ShiftLeft(ShiftRight(value, offset), unused), unused) : 0;
}

template <class T>
T ReverseBits(T a) {
  return __builtin_bitreverse64(a) >> (64 - kBitsOf<T>);
}

template <class T>
i32 LowestOne(T a) {
  return a ? std::countr_zero(a) : -1;
}

// Counts from the top, to the first one or, if T is signed, the first bit that is not the sign.
template <class T>
i32 HighestBit(T a) {
  const std::make_unsigned_t<T> bits = a < 0 ? ~a : a;
  return bits ? std::countl_zero(bits) : -1;
}

// Turns a denormal f32 into a zero of its sign.
inline u32 FlushBits(u32 bits) { return bits & 0x7f800000 ? bits : bits & 0x80000000; }
inline float Flush(float a) { return std::bit_cast<float>(FlushBits(std::bit_cast<u32>(a))); }

}  // namespace isa
