// Integer arithmetic and bit operations of the vector ALU.
#include "lanewise.h"

namespace isa {
namespace {

// The low 24 bits, extended as T is.
template <class T>
i64 Low24(T a) {
  return T(a << 8) >> 8;
}

// clang-format off
template <class T> i64 Sum(T a, T b) { return i64(a) + b; }
template <class T> i64 Difference(T a, T b) { return i64(a) - b; }
template <class T> i64 DifferenceReversed(T a, T b) { return i64(b) - a; }
template <class T> i64 MultiplyAdd(T a, T b, T c) { return i64(a) * b + c; }
template <class T> i64 Multiply24(T a, T b) { return Low24(a) * Low24(b); }
template <class T> T Multiply24High(T a, T b) { return Multiply24(a, b) >> 32; }
template <class T> i64 MultiplyAdd24(T a, T b, T c) { return Multiply24(a, b) + c; }
template <class T> T LeftReversed(u32 count, T a) { return ShiftLeft(a, count); }
template <class T> T RightReversed(u32 count, T a) { return ShiftRight(a, count); }
u32 LeftReversed16(u32 count, u32 a) { return a << count % 16; }
template <class T> T RightReversed16(u32 count, T a) { return a >> count % 16; }
template <class T> T Extract(T a, u32 offset, u32 width) { return BitField(a, offset, width % 32); }
u32 AlignBits(u32 high, u32 low, u32 count) { return (u64(high) << 32 | low) >> count % 32; }
// clang-format on

Flagged<u32> AddCarry(u32 a, u32 b, bool carry) {
  const u32 sum = a + b + carry;
  return {sum, carry ? sum <= a : sum < a};
}

Flagged<u32> SubtractBorrow(u32 a, u32 b, bool borrow) {
  return {a - b - borrow, borrow ? a <= b : a < b};
}

template <auto F, u32 kLimit>
Flagged<u32> SaturatedOnCarry(u32 a, u32 b) {
  const auto [value, carry] = F(a, b);
  return {carry ? kLimit : value, carry};
}

template <auto F, u32 kLimit>
Behaviour WithCarryOut() {
  Behaviour behaviour = Lanewise<F>;
  behaviour.compute_clamped = Lanewise<SaturatedOnCarry<F, kLimit>>.compute;
  return behaviour;
}

// The flag is bit 64 of the exact result.
Flagged<u64> MultiplyAddU64(u32 a, u32 b, u64 c) {
  const u64 sum = u64(a) * b + c;
  return {sum, sum < c};
}

Flagged<i64> MultiplyAddI64(i32 a, i32 b, i64 c) {
  const i64 product = i64(a) * b, sum = product + c;
  return {sum, ((product ^ c) < 0 ? sum : c) < 0};
}

u32 PermuteByte(u32 high, u32 low, u32 selector) {
  if (selector >= 12) return selector == 12 ? 0 : 0xff;
  const bool sign_only = selector >= 8;  // of bytes 1, 3, 5 and 7
  const u32 index = sign_only ? 2 * selector - 15 : selector;
  const u32 byte = (index < 4 ? low : high) >> 8 * (index % 4) & 0xff;
  return sign_only ? (byte >> 7) * 0xff : byte;
}

u32 Permute(u32 high, u32 low, u32 selectors) {
  u32 result = 0;
#pragma unroll
  for (int i = 0; i < 32; i += 8) result |= PermuteByte(high, low, selectors >> i & 0xff) << i;
  return result;
}

template <int kWidth>
i64 SumOfAbsoluteDifferences(u32 a, u32 b, u32 addend) {
  i64 sum = addend;
#pragma unroll
  for (int i = 0; i < 32; i += kWidth) {
    const u32 x = BitField(a, i, kWidth), y = BitField(b, i, kWidth);
    sum += Max(x, y) - Min(x, y);
  }
  return sum;
}

void AddArithmetic(OpcodeTable& table) {
  constexpr auto kAdd = [](u32 a, u32 b) { return AddCarry(a, b, false); };
  constexpr auto kSubtract = [](u32 a, u32 b) { return SubtractBorrow(a, b, false); };
  constexpr auto kSubtractReversed = [](u32 a, u32 b) { return SubtractBorrow(b, a, false); };
  table.Add(kVop2, 6, "v_mul_i32_i24", Clampable<i32, Multiply24<i32>>);
  table.Add(kVop2, 7, "v_mul_hi_i32_i24", Lanewise<Multiply24High<i32>>);
  table.Add(kVop2, 8, "v_mul_u32_u24", Clampable<u32, Multiply24<u32>>);
  table.Add(kVop2, 9, "v_mul_hi_u32_u24", Lanewise<Multiply24High<u32>>);
  table.Add(kVop2, 12, "v_min_i32", Lanewise<Min<i32>>);
  table.Add(kVop2, 13, "v_max_i32", Lanewise<Max<i32>>);
  table.Add(kVop2, 14, "v_min_u32", Lanewise<Min<u32>>);
  table.Add(kVop2, 15, "v_max_u32", Lanewise<Max<u32>>);
  table.Add(kVop2, 25, "v_add_co_u32", WithCarryOut<kAdd, ~0u>());
  table.Add(kVop2, 26, "v_sub_co_u32", WithCarryOut<kSubtract, 0>());
  table.Add(kVop2, 27, "v_subrev_co_u32", WithCarryOut<kSubtractReversed, 0>());
  table.Add(kVop2, 28, "v_addc_co_u32", Lanewise<AddCarry>);
  table.Add(kVop2, 29, "v_subb_co_u32", Lanewise<SubtractBorrow>);
  table.Add(kVop2, 30, "v_subbrev_co_u32",
            Lanewise<[](u32 a, u32 b, bool borrow) { return SubtractBorrow(b, a, borrow); }>);
  table.Add(kVop2, 52, "v_add_u32", Clampable<u32, Sum<u32>>);
  table.Add(kVop2, 53, "v_sub_u32", Clampable<u32, Difference<u32>>);
  table.Add(kVop2, 54, "v_subrev_u32", Clampable<u32, DifferenceReversed<u32>>);
  table.Add(kVop3, 0x1c2, "v_mad_i32_i24", Clampable<i32, MultiplyAdd24<i32>>);
  table.Add(kVop3, 0x1c3, "v_mad_u32_u24", Clampable<u32, MultiplyAdd24<u32>>);
  table.Add(kVop3, 0x1d1, "v_min3_i32", Lanewise<Min3<i32>>);
  table.Add(kVop3, 0x1d2, "v_min3_u32", Lanewise<Min3<u32>>);
  table.Add(kVop3, 0x1d4, "v_max3_i32", Lanewise<Max3<i32>>);
  table.Add(kVop3, 0x1d5, "v_max3_u32", Lanewise<Max3<u32>>);
  table.Add(kVop3, 0x1d7, "v_med3_i32", Lanewise<Median<i32>>);
  table.Add(kVop3, 0x1d8, "v_med3_u32", Lanewise<Median<u32>>);
  table.Add(kVop3, 0x1d9, "v_sad_u8", Clampable<u32, SumOfAbsoluteDifferences<8>>);
  table.Add(kVop3, 0x1db, "v_sad_u16", Clampable<u32, SumOfAbsoluteDifferences<16>>);
  table.Add(kVop3, 0x1dc, "v_sad_u32", Clampable<u32, SumOfAbsoluteDifferences<32>>);
  table.Add(kVop3, 0x1e8, "v_mad_u64_u32", Lanewise<MultiplyAddU64>);
  table.Add(kVop3, 0x1e9, "v_mad_i64_i32", Lanewise<MultiplyAddI64>);
  table.Add(kVop3, 0x1ff, "v_add3_u32", Lanewise<[](u32 a, u32 b, u32 c) { return a + b + c; }>);
  table.Add(kVop3, 0x285, "v_mul_lo_u32", Lanewise<Times<u32>>);
  table.Add(kVop3, 0x286, "v_mul_hi_u32", Lanewise<TimesHigh<u32>>);
  table.Add(kVop3, 0x287, "v_mul_hi_i32", Lanewise<TimesHigh<i32>>);
  table.Add(kVop3, 0x29c, "v_add_i32", Clampable<i32, Sum<i32>>);
  table.Add(kVop3, 0x29d, "v_sub_i32", Clampable<i32, Difference<i32>>);
}

void AddBitOperations(OpcodeTable& table) {
  table.Add(kVop1, 1, "v_mov_b32", Lanewise<Same<u32>>);
  table.Add(kVop1, 43, "v_not_b32", Lanewise<Not<u32>>);
  table.Add(kVop1, 44, "v_bfrev_b32", Lanewise<ReverseBits<u32>>);
  table.Add(kVop1, 45, "v_ffbh_u32", Lanewise<HighestBit<u32>>);
  table.Add(kVop1, 46, "v_ffbl_b32", Lanewise<LowestOne<u32>>);
  table.Add(kVop1, 47, "v_ffbh_i32", Lanewise<HighestBit<i32>>);
  table.Add(kVop2, 0, "v_cndmask_b32",
            Lanewise<[](RawF32 a, RawF32 b, bool second) { return u32(second ? b : a); }>);
  table.Add(kVop2, 16, "v_lshrrev_b32", Lanewise<RightReversed<u32>>);
  table.Add(kVop2, 17, "v_ashrrev_i32", Lanewise<RightReversed<i32>>);
  table.Add(kVop2, 18, "v_lshlrev_b32", Lanewise<LeftReversed<u32>>);
  table.Add(kVop2, 19, "v_and_b32", Lanewise<And<u32>>);
  table.Add(kVop2, 20, "v_or_b32", Lanewise<Or<u32>>);
  table.Add(kVop2, 21, "v_xor_b32", Lanewise<Xor<u32>>);
  table.Add(kVop2, 61, "v_xnor_b32", Lanewise<Xnor<u32>>);
  table.Add(kVop3, 0x1c8, "v_bfe_u32", Lanewise<Extract<u32>>);
  table.Add(kVop3, 0x1c9, "v_bfe_i32", Lanewise<Extract<i32>>);
  table.Add(kVop3, 0x1ca, "v_bfi_b32",
            Lanewise<[](u32 mask, u32 a, u32 b) { return (mask & a) | (~mask & b); }>);
  table.Add(kVop3, 0x1ce, "v_alignbit_b32", Lanewise<AlignBits>);
  table.Add(kVop3, 0x1cf, "v_alignbyte_b32",
            Lanewise<[](u32 high, u32 low, u32 bytes) { return AlignBits(high, low, 8 * bytes); }>);
  table.Add(kVop3, 0x1ed, "v_perm_b32", Lanewise<Permute>);
  table.Add(kVop3, 0x1f3, "v_xad_u32", Lanewise<[](u32 a, u32 b, u32 c) { return (a ^ b) + c; }>);
  table.Add(kVop3, 0x1fd, "v_lshl_add_u32",
            Lanewise<[](u32 a, u32 b, u32 c) { return ShiftLeft(a, b) + c; }>);
  table.Add(kVop3, 0x1fe, "v_add_lshl_u32",
            Lanewise<[](u32 a, u32 b, u32 c) { return ShiftLeft(a + b, c); }>);
  table.Add(kVop3, 0x200, "v_lshl_or_b32",
            Lanewise<[](u32 a, u32 b, u32 c) { return ShiftLeft(a, b) | c; }>);
  table.Add(kVop3, 0x201, "v_and_or_b32",
            Lanewise<[](u32 a, u32 b, u32 c) { return (a & b) | c; }>);
  table.Add(kVop3, 0x202, "v_or3_b32", Lanewise<[](u32 a, u32 b, u32 c) { return a | b | c; }>);
  table.Add(kVop3, 0x28b, "v_bcnt_u32_b32",
            Lanewise<[](u32 a, u32 b) { return std::popcount(a) + b; }>);
  table.Add(kVop3, 0x28f, "v_lshlrev_b64", Lanewise<LeftReversed<u64>>);
  table.Add(kVop3, 0x290, "v_lshrrev_b64", Lanewise<RightReversed<u64>>);
  table.Add(kVop3, 0x291, "v_ashrrev_i64", Lanewise<RightReversed<i64>>);
  table.Add(kVop3, 0x293, "v_bfm_b32", Lanewise<BitMask<u32>>);
  table.Add(kVop3p, 88, "v_accvgpr_read_b32",
            Lanewise<Same<u32>>.With(kGfx908Only | kReadsVector | kReadsAcc));
  table.Add(kVop3p, 89, "v_accvgpr_write_b32", Lanewise<Same<u32>>.With(kGfx908Only | kWritesAcc));
}

void Add16Bit(OpcodeTable& table) {
  table.Add(kVop2, 38, "v_add_u16", Clampable<u16, Sum<u32>>.Narrow());
  table.Add(kVop2, 39, "v_sub_u16", Clampable<u16, Difference<u32>>.Narrow());
  table.Add(kVop2, 40, "v_subrev_u16", Clampable<u16, DifferenceReversed<u32>>.Narrow());
  table.Add(kVop2, 41, "v_mul_lo_u16", Lanewise<Times<u32>>.Narrow());
  table.Add(kVop2, 42, "v_lshlrev_b16", Lanewise<LeftReversed16>.Narrow());
  table.Add(kVop2, 43, "v_lshrrev_b16", Lanewise<RightReversed16<u32>>.Narrow());
  table.Add(kVop2, 44, "v_ashrrev_i16", Lanewise<RightReversed16<i32>>.Narrow());
  table.Add(kVop2, 47, "v_max_u16", Lanewise<Max<u32>>.Narrow());
  table.Add(kVop2, 48, "v_max_i16", Lanewise<Max<i32>>.Narrow());
  table.Add(kVop2, 49, "v_min_u16", Lanewise<Min<u32>>.Narrow());
  table.Add(kVop2, 50, "v_min_i16", Lanewise<Min<i32>>.Narrow());
  table.Add(kVop3, 0x1eb, "v_mad_legacy_u16", Clampable<u16, MultiplyAdd<u32>>.Narrow());
  table.Add(kVop3, 0x1ec, "v_mad_legacy_i16", Clampable<i16, MultiplyAdd<i32>>.Narrow());
  table.Add(kVop3, 0x1f1, "v_mad_u32_u16",
            Clampable<u32, MultiplyAdd<u32>>.Narrow(kSource0 | kSource1).With(kOpSel));
  table.Add(kVop3, 0x1f2, "v_mad_i32_i16",
            Clampable<i32, MultiplyAdd<i32>>.Narrow(kSource0 | kSource1).With(kOpSel));
  table.Add(kVop3, 0x1f5, "v_min3_i16", WithOpSel(Lanewise<Min3<i32>>));
  table.Add(kVop3, 0x1f6, "v_min3_u16", WithOpSel(Lanewise<Min3<u32>>));
  table.Add(kVop3, 0x1f8, "v_max3_i16", WithOpSel(Lanewise<Max3<i32>>));
  table.Add(kVop3, 0x1f9, "v_max3_u16", WithOpSel(Lanewise<Max3<u32>>));
  table.Add(kVop3, 0x1fb, "v_med3_i16", WithOpSel(Lanewise<Median<i32>>));
  table.Add(kVop3, 0x1fc, "v_med3_u16", WithOpSel(Lanewise<Median<u32>>));
  table.Add(kVop3, 0x204, "v_mad_u16", WithOpSel(Clampable<u16, MultiplyAdd<u32>>));
  table.Add(kVop3, 0x205, "v_mad_i16", WithOpSel(Clampable<i16, MultiplyAdd<i32>>));
  table.Add(kVop3, 0x29e, "v_add_i16", WithOpSel(Clampable<i16, Sum<i32>>));
  table.Add(kVop3, 0x29f, "v_sub_i16", WithOpSel(Clampable<i16, Difference<i32>>));
  table.Add(kVop3p, 0, "v_pk_mad_i16", Packed(Clampable<i16, MultiplyAdd<i32>>));
  table.Add(kVop3p, 1, "v_pk_mul_lo_u16", Packed(Lanewise<Times<u32>>));
  table.Add(kVop3p, 2, "v_pk_add_i16", Packed(Clampable<i16, Sum<i32>>));
  table.Add(kVop3p, 3, "v_pk_sub_i16", Packed(Clampable<i16, Difference<i32>>));
  table.Add(kVop3p, 4, "v_pk_lshlrev_b16", Packed(Lanewise<LeftReversed16>));
  table.Add(kVop3p, 5, "v_pk_lshrrev_b16", Packed(Lanewise<RightReversed16<u32>>));
  table.Add(kVop3p, 6, "v_pk_ashrrev_i16", Packed(Lanewise<RightReversed16<i32>>));
  table.Add(kVop3p, 7, "v_pk_max_i16", Packed(Lanewise<Max<i32>>));
  table.Add(kVop3p, 8, "v_pk_min_i16", Packed(Lanewise<Min<i32>>));
  table.Add(kVop3p, 9, "v_pk_mad_u16", Packed(Clampable<u16, MultiplyAdd<u32>>));
  table.Add(kVop3p, 10, "v_pk_add_u16", Packed(Clampable<u16, Sum<u32>>));
  table.Add(kVop3p, 11, "v_pk_sub_u16", Packed(Clampable<u16, Difference<u32>>));
  table.Add(kVop3p, 12, "v_pk_max_u16", Packed(Lanewise<Max<u32>>));
  table.Add(kVop3p, 13, "v_pk_min_u16", Packed(Lanewise<Min<u32>>));
}

}  // namespace

void AddVectorInteger(OpcodeTable& table) {
  AddArithmetic(table);
  AddBitOperations(table);
  Add16Bit(table);
}

}  // namespace isa
