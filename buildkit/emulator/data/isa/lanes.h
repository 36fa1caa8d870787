// A wave's 64 lanes. The loops here and elsewhere are written so that the compiler vectorises them.
#pragma once

#include <bit>
#include <cstdint>

namespace isa {

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i8 = int8_t;
using i16 = int16_t;
using i32 = int32_t;
using i64 = int64_t;

inline constexpr int kLanes = 64;

// One bit for each lane.
using Mask = u64;
inline constexpr Mask kAllLanes = ~Mask{0};

// One vector register. A 64-bit value takes two in a row, the low half first.
struct alignas(64) Row {
  u32 lanes[kLanes];

  u32& operator[](int lane) { return lanes[lane]; }
  u32 operator[](int lane) const { return lanes[lane]; }
};

// Bits `high` down to `low` of a word, as the ISA manual writes them.
constexpr u32 Bits(u32 word, int high, int low) { return word << (31 - high) >> (31 - high + low); }
constexpr bool Bit(u64 word, int index) { return word >> index & 1; }
constexpr i32 SignExtend(u32 value, int width) {
  return i32(value << (32 - width)) >> (32 - width);
}

template <class T>
T GetLane(const Row* rows, int lane) {
  if constexpr (sizeof(T) == 8) {
    return std::bit_cast<T>(rows[0][lane] | u64(rows[1][lane]) << 32);
  } else {
    return std::bit_cast<T>(rows[0][lane]);
  }
}

template <class T>
void PutLane(Row* rows, int lane, T value) {
  if constexpr (sizeof(T) == 8) {
    rows[0][lane] = std::bit_cast<u64>(value);
    rows[1][lane] = std::bit_cast<u64>(value) >> 32;
  } else {
    rows[0][lane] = std::bit_cast<u32>(value);
  }
}

inline void Broadcast(Row& row, u32 value) {
  for (u32& lane : row.lanes) lane = value;
}

template <class Visit>
void ForEach(Mask lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

// All ones in the lanes of a mask, and zero in the others.
inline Row Expand(Mask lanes) {
  Row row;
  for (int half = 0; half < kLanes; half += 32) {
    const u32 bits = lanes >> half;
    for (int i = 0; i < 32; ++i) row[half + i] = bits & 1u << i ? ~0u : 0;
  }
  return row;
}

// The lanes that are not zero.
inline Mask Pack(const Row& row) {
  using Words = u32 __attribute__((ext_vector_type(kLanes)));
  using Flags = bool __attribute__((ext_vector_type(kLanes)));
  const Words words = __builtin_bit_cast(Words, row);
  return __builtin_bit_cast(Mask, __builtin_convertvector(words != 0, Flags));
}

inline void Assign(Row& __restrict to, const Row& from, Mask lanes) {
  if (lanes == kAllLanes) {
    to = from;
    return;
  }
  const Row chosen = Expand(lanes);
  for (int l = 0; l < kLanes; ++l) to[l] = (from[l] & chosen[l]) | (to[l] & ~chosen[l]);
}

inline float HalfToFloat(u32 bits) { return std::bit_cast<_Float16>(u16(bits)); }
inline u32 FloatToHalf(float value) { return std::bit_cast<u16>(_Float16(value)); }

}  // namespace isa
