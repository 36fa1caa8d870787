// Scalar arithmetic, logic and comparisons: SOP1, SOP2, SOPC and SOPK.
#include <string>

#include "arithmetic.h"
#include "operands.h"

namespace isa {
namespace {

enum class Scc { kUntouched, kIfNotZero, kByFunction };

// A function that returns bool sets SCC alone. With kByFunction, it gets SCC as its third argument.
template <auto F, Scc kUse, class R, class A, class B>
void Execute(Wave& wave, const Instruction& instruction) {
  const A a = ReadScalar<A>(wave, instruction.sources[0]);
  R result;
  if constexpr (std::is_void_v<B>) {
    result = F(a);
  } else if constexpr (kUse == Scc::kByFunction) {
    result = F(a, ReadScalar<B>(wave, instruction.sources[1]), wave.sgpr[kScc]);
  } else {
    result = F(a, ReadScalar<B>(wave, instruction.sources[1]));
  }
  if constexpr (!std::is_same_v<R, bool>) wave.Set(instruction.result.index, result);
  if constexpr (kUse == Scc::kIfNotZero) wave.sgpr[kScc] = result != 0;
}

template <auto F, Scc kUse, class R, class A>
constexpr Behaviour Describe(R (*)(A)) {
  return {Execute<F, kUse, R, A, void>, kTypeOf<R>, {kTypeOf<A>}};
}

template <auto F, Scc kUse, class R, class A, class B, class... SccReference>
constexpr Behaviour Describe(R (*)(A, B, SccReference...)) {
  return {Execute<F, kUse, R, A, B>, kTypeOf<R>, {kTypeOf<A>, kTypeOf<B>}};
}

template <auto F>
constexpr Behaviour Pure = Describe<F, Scc::kUntouched>(+F);
template <auto F>
constexpr Behaviour Tested = Describe<F, Scc::kIfNotZero>(+F);
template <auto F>
constexpr Behaviour WithScc = Describe<F, Scc::kByFunction>(+F);

// Stores in SCC whether an exact result fits T: the carry, the borrow or the overflow.
template <class T>
T Fit(i64 exact, u32& scc) {
  scc = exact != T(exact);
  return exact;
}

// clang-format off
template <class T> T Add(T a, T b, u32& scc) { return Fit<T>(i64(a) + b, scc); }
template <class T> T Subtract(T a, T b, u32& scc) { return Fit<T>(i64(a) - b, scc); }
u32 AddCarry(u32 a, u32 b, u32& scc) { return Fit<u32>(i64(a) + b + scc, scc); }
u32 SubtractBorrow(u32 a, u32 b, u32& scc) { return Fit<u32>(i64(a) - b - scc, scc); }
template <int N> u32 ShiftAdd(u32 a, u32 b, u32& scc) { return Fit<u32>((i64(a) << N) + b, scc); }
template <class T> T Lesser(T a, T b, u32& scc) { return (scc = a < b) ? a : b; }
template <class T> T Greater(T a, T b, u32& scc) { return (scc = a > b) ? a : b; }
template <class T> T Select(T a, T b, u32& scc) { return scc ? a : b; }
template <class T> T AndNot1(T a, T b) { return ~a & b; }
template <class T> T AndNot2(T a, T b) { return a & ~b; }
template <class T> T OrNot1(T a, T b) { return ~a | b; }
template <class T> T OrNot2(T a, T b) { return a | ~b; }
template <class T> T Nand(T a, T b) { return ~(a & b); }
template <class T> T Nor(T a, T b) { return ~(a | b); }
template <class T> T Extract(T a, u32 field) { return BitField(a, field, Bits(field, 22, 16)); }
template <class T> i32 CountOnes(T a) { return std::popcount(a); }
template <class T> i32 CountZeros(T a) { return std::popcount<T>(~a); }
template <class T> i32 LowestZero(T a) { return LowestOne<T>(~a); }
template <class T> T ClearBit(u32 index, T old) { return old & ~ShiftLeft<T>(1, index); }
template <class T> T SetBit(u32 index, T old) { return old | ShiftLeft<T>(1, index); }
template <class T, int kValue> bool BitIs(T a, u32 at) { return (ShiftRight(a, at) & 1) == kValue; }
template <class T> bool Equal(T a, T b) { return a == b; }
template <class T> bool Unequal(T a, T b) { return a != b; }
i32 Absolute(i32 a) { return a < 0 ? -a : a; }
// clang-format on

template <auto F, bool kSaveOld = true>
void ChangeExec(Wave& wave, const Instruction& instruction) {
  const Mask old = wave.exec(), changed = F(ReadScalar<Mask>(wave, instruction.sources[0]), old);
  wave.Set(instruction.result.index, kSaveOld ? old : changed);
  wave.Set(kExec, changed);
  wave.sgpr[kScc] = changed != 0;
}

template <auto F, bool kSaveOld = true>
constexpr Behaviour OnExec = {ChangeExec<F, kSaveOld>, Type::kU64, {Type::kU64}};

int RelativeSgpr(const Wave& wave, const Operand& operand) {
  const u64 index = u64(operand.index) + wave.sgpr[kM0];
  if (operand.kind != Operand::kScalar || index >= kFlatScratch) Stop("M0 points past the SGPRs");
  return index;
}

template <class T>
void MoveFromRelative(Wave& wave, const Instruction& instruction) {
  wave.Set(instruction.result.index, wave.Get<T>(RelativeSgpr(wave, instruction.sources[0])));
}

template <class T>
void MoveToRelative(Wave& wave, const Instruction& instruction) {
  wave.Set(RelativeSgpr(wave, instruction.result), ReadScalar<T>(wave, instruction.sources[0]));
}

// Instructions whose 64-bit form has the opcode after the 32-bit form's.
template <class T>
void AddBitOperations(OpcodeTable& table) {
  using Signed = std::make_signed_t<T>;
  const u32 wide = sizeof(T) == 8;
  const auto add = [&](Encoding encoding, u32 number, std::string stem, const Behaviour& how) {
    table.Add(encoding, number + wide, stem + (wide ? "64" : "32"), how);
  };
  add(kSop2, 10, "s_cselect_b", WithScc<Select<T>>);
  add(kSop2, 12, "s_and_b", Tested<And<T>>);
  add(kSop2, 14, "s_or_b", Tested<Or<T>>);
  add(kSop2, 16, "s_xor_b", Tested<Xor<T>>);
  add(kSop2, 18, "s_andn2_b", Tested<AndNot2<T>>);
  add(kSop2, 20, "s_orn2_b", Tested<OrNot2<T>>);
  add(kSop2, 22, "s_nand_b", Tested<Nand<T>>);
  add(kSop2, 24, "s_nor_b", Tested<Nor<T>>);
  add(kSop2, 26, "s_xnor_b", Tested<Xnor<T>>);
  add(kSop2, 28, "s_lshl_b", Tested<ShiftLeft<T>>);
  add(kSop2, 30, "s_lshr_b", Tested<ShiftRight<T>>);
  add(kSop2, 32, "s_ashr_i", Tested<ShiftRight<Signed>>);
  add(kSop2, 34, "s_bfm_b", Pure<BitMask<T>>);
  add(kSop2, 37 + wide, "s_bfe_u", Tested<Extract<T>>);
  add(kSop2, 38 + wide, "s_bfe_i", Tested<Extract<Signed>>);
  add(kSop1, 0, "s_mov_b", Pure<Same<T>>);
  add(kSop1, 2, "s_cmov_b", WithScc<Select<T>>);
  add(kSop1, 4, "s_not_b", Tested<Not<T>>);
  add(kSop1, 8, "s_brev_b", Pure<ReverseBits<T>>);
  add(kSop1, 10, "s_bcnt0_i32_b", Tested<CountZeros<T>>);
  add(kSop1, 12, "s_bcnt1_i32_b", Tested<CountOnes<T>>);
  add(kSop1, 14, "s_ff0_i32_b", Pure<LowestZero<T>>);
  add(kSop1, 16, "s_ff1_i32_b", Pure<LowestOne<T>>);
  add(kSop1, 18, "s_flbit_i32_b", Pure<HighestBit<T>>);
  add(kSop1, 24, "s_bitset0_b", Pure<ClearBit<T>>);
  add(kSop1, 26, "s_bitset1_b", Pure<SetBit<T>>);
  add(kSop1, 42, "s_movrels_b", {MoveFromRelative<T>, kTypeOf<T>, {kTypeOf<T>}});
  add(kSop1, 44, "s_movreld_b", {MoveToRelative<T>, kTypeOf<T>, {kTypeOf<T>}});
  add(kSopc, 12 + wide, "s_bitcmp0_b", Tested<BitIs<T, 0>>);
  add(kSopc, 13 + wide, "s_bitcmp1_b", Tested<BitIs<T, 1>>);
}

template <class T>
void AddComparisons(OpcodeTable& table, u32 number, const std::string& type) {
  const auto add = [&](const std::string& condition, const Behaviour& how) {
    table.Add(kSopc, number, "s_cmp_" + condition + type, how);
    table.Add(kSopk, number + 2, "s_cmpk_" + condition + type, how);
    ++number;
  };
  add("eq", Tested<Equal<T>>);
  add("lg", Tested<Unequal<T>>);
  add("gt", Tested<[](T a, T b) { return a > b; }>);
  add("ge", Tested<[](T a, T b) { return a >= b; }>);
  add("lt", Tested<[](T a, T b) { return a < b; }>);
  add("le", Tested<[](T a, T b) { return a <= b; }>);
}

void AddArithmetic(OpcodeTable& table) {
  table.Add(kSop2, 0, "s_add_u32", WithScc<Add<u32>>);
  table.Add(kSop2, 1, "s_sub_u32", WithScc<Subtract<u32>>);
  table.Add(kSop2, 2, "s_add_i32", WithScc<Add<i32>>);
  table.Add(kSop2, 3, "s_sub_i32", WithScc<Subtract<i32>>);
  table.Add(kSop2, 4, "s_addc_u32", WithScc<AddCarry>);
  table.Add(kSop2, 5, "s_subb_u32", WithScc<SubtractBorrow>);
  table.Add(kSop2, 6, "s_min_i32", WithScc<Lesser<i32>>);
  table.Add(kSop2, 7, "s_min_u32", WithScc<Lesser<u32>>);
  table.Add(kSop2, 8, "s_max_i32", WithScc<Greater<i32>>);
  table.Add(kSop2, 9, "s_max_u32", WithScc<Greater<u32>>);
  table.Add(kSop2, 36, "s_mul_i32", Pure<Times<i32>>);
  table.Add(kSop2, 42, "s_absdiff_i32", Tested<[](i32 a, i32 b) { return Absolute(a - b); }>);
  table.Add(kSop2, 44, "s_mul_hi_u32", Pure<TimesHigh<u32>>);
  table.Add(kSop2, 45, "s_mul_hi_i32", Pure<TimesHigh<i32>>);
  table.Add(kSop2, 46, "s_lshl1_add_u32", WithScc<ShiftAdd<1>>);
  table.Add(kSop2, 47, "s_lshl2_add_u32", WithScc<ShiftAdd<2>>);
  table.Add(kSop2, 48, "s_lshl3_add_u32", WithScc<ShiftAdd<3>>);
  table.Add(kSop2, 49, "s_lshl4_add_u32", WithScc<ShiftAdd<4>>);
  table.Add(kSop2, 50, "s_pack_ll_b32_b16", Pure<[](u32 a, u32 b) { return u16(a) | b << 16; }>);
  table.Add(kSop2, 51, "s_pack_lh_b32_b16",
            Pure<[](u32 a, u32 b) { return u16(a) | (b & 0xffff0000); }>);
  table.Add(kSop2, 52, "s_pack_hh_b32_b16",
            Pure<[](u32 a, u32 b) { return a >> 16 | (b & 0xffff0000); }>);
  table.Add(kSop1, 20, "s_flbit_i32", Pure<HighestBit<i32>>);
  table.Add(kSop1, 21, "s_flbit_i32_i64", Pure<HighestBit<i64>>);
  table.Add(kSop1, 22, "s_sext_i32_i8", Pure<[](u32 a) { return SignExtend(a, 8); }>);
  table.Add(kSop1, 23, "s_sext_i32_i16", Pure<[](u32 a) { return SignExtend(a, 16); }>);
  table.Add(kSop1, 48, "s_abs_i32", Tested<Absolute>);
  table.Add(kSopk, 0, "s_movk_i32", Pure<[](i32, i32 k) { return k; }>);
  table.Add(kSopk, 1, "s_cmovk_i32",
            WithScc<[](i32 old, i32 k, u32& scc) { return scc ? k : old; }>);
  table.Add(kSopk, 14, "s_addk_i32", WithScc<Add<i32>>);
  table.Add(kSopk, 15, "s_mulk_i32", Pure<Times<i32>>);
}

void AddExecOperations(OpcodeTable& table) {
  table.Add(kSop1, 32, "s_and_saveexec_b64", OnExec<And<Mask>>);
  table.Add(kSop1, 33, "s_or_saveexec_b64", OnExec<Or<Mask>>);
  table.Add(kSop1, 34, "s_xor_saveexec_b64", OnExec<Xor<Mask>>);
  table.Add(kSop1, 35, "s_andn2_saveexec_b64", OnExec<AndNot2<Mask>>);
  table.Add(kSop1, 36, "s_orn2_saveexec_b64", OnExec<OrNot2<Mask>>);
  table.Add(kSop1, 37, "s_nand_saveexec_b64", OnExec<Nand<Mask>>);
  table.Add(kSop1, 38, "s_nor_saveexec_b64", OnExec<Nor<Mask>>);
  table.Add(kSop1, 39, "s_xnor_saveexec_b64", OnExec<Xnor<Mask>>);
  table.Add(kSop1, 51, "s_andn1_saveexec_b64", OnExec<AndNot1<Mask>>);
  table.Add(kSop1, 52, "s_orn1_saveexec_b64", OnExec<OrNot1<Mask>>);
  table.Add(kSop1, 53, "s_andn1_wrexec_b64", OnExec<AndNot1<Mask>, false>);
  table.Add(kSop1, 54, "s_andn2_wrexec_b64", OnExec<AndNot2<Mask>, false>);
}

}  // namespace

void AddScalarAlu(OpcodeTable& table) {
  AddArithmetic(table);
  AddBitOperations<u32>(table);
  AddBitOperations<u64>(table);
  AddExecOperations(table);
  AddComparisons<i32>(table, 0, "_i32");
  AddComparisons<u32>(table, 6, "_u32");
  table.Add(kSopc, 18, "s_cmp_eq_u64", Tested<Equal<u64>>);
  table.Add(kSopc, 19, "s_cmp_lg_u64", Tested<Unequal<u64>>);
}

}  // namespace isa
