// Comparisons of the vector ALU: VOPC.
#include <span>
#include <string>

#include "lanewise.h"

namespace isa {
namespace {

// A condition's number has a bit for each relation that satisfies it.
enum Relation : u32 { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

constexpr const char* kIntegerConditions[] = {"f", "lt", "eq", "le", "gt", "ne", "ge", "t"};
constexpr const char* kFloatConditions[] = {"f", "lt",  "eq",  "le",  "gt",  "lg",  "ge",  "o",
                                            "u", "nge", "nlg", "ngt", "nle", "neq", "nlt", "tru"};

template <class T>
bool Compare(T a, T b, u32 condition) {
  return condition & (a < b ? kLess : a == b ? kEqual : a > b ? kGreater : kUnordered);
}

// The classes: signalling and quiet NaN, then from minus infinity through normal, denormal and
// zero up to plus infinity.
template <int kWidth, int kMantissaBits, class Word>
bool IsInClass(Word bits, u32 classes) {
  constexpr Word kSign = Word{1} << (kWidth - 1), kSmallestNormal = Word{1} << kMantissaBits;
  constexpr Word kInfinity = kSign - kSmallestNormal;
  const Word magnitude = bits & (kSign - 1);
  const u32 size = (magnitude > 0) + (magnitude >= kSmallestNormal) + (magnitude == kInfinity);
  const u32 quiet = magnitude >> (kMantissaBits - 1) & 1;
  return classes >> (magnitude > kInfinity ? quiet : bits & kSign ? 5 - size : 6 + size) & 1;
}

// clang-format off
bool ClassF16(RawF16 a, u32 classes) { return IsInClass<16, 10>(u32(a), classes); }
bool ClassF32(RawF32 a, u32 classes) { return IsInClass<32, 23>(u32(a), classes); }
bool ClassF64(double a, u32 classes) { return IsInClass<64, 52>(std::bit_cast<u64>(a), classes); }
// clang-format on

void AddWithCmpx(OpcodeTable& table, u32 number, u32 cmpx_number, const std::string& suffix,
                 const Behaviour& behaviour) {
  table.Add(kVopc, number, "v_cmp_" + suffix, behaviour);
  table.Add(kVopc, cmpx_number, "v_cmpx_" + suffix, behaviour.With(kWritesExec));
}

void AddConditions(OpcodeTable& table, u32 number, const char* type, const Behaviour& behaviour) {
  std::span<const char* const> conditions = kIntegerConditions;
  if (IsFloat(behaviour.sources[0])) conditions = kFloatConditions;
  for (const std::string condition : conditions) {
    AddWithCmpx(table, number, number + 16, condition + "_" + type, behaviour);
    ++number;
  }
}

}  // namespace

void AddVectorCompare(OpcodeTable& table) {
  constexpr unsigned kCompared = kSource0 | kSource1;
  AddWithCmpx(table, 0x10, 0x11, "class_f32", Lanewise<ClassF32>);
  AddWithCmpx(table, 0x12, 0x13, "class_f64", Lanewise<ClassF64>);
  AddWithCmpx(table, 0x14, 0x15, "class_f16", Lanewise<ClassF16>);
  AddConditions(table, 0x20, "f16", Lanewise<Compare<float>>.Narrow(kCompared));
  AddConditions(table, 0x40, "f32", Lanewise<Compare<float>>);
  AddConditions(table, 0x60, "f64", Lanewise<Compare<double>>);
  AddConditions(table, 0xa0, "i16", Lanewise<Compare<i32>>.Narrow(kCompared));
  AddConditions(table, 0xa8, "u16", Lanewise<Compare<u32>>.Narrow(kCompared));
  AddConditions(table, 0xc0, "i32", Lanewise<Compare<i32>>);
  AddConditions(table, 0xc8, "u32", Lanewise<Compare<u32>>);
  AddConditions(table, 0xe0, "i64", Lanewise<Compare<i64>>);
  AddConditions(table, 0xe8, "u64", Lanewise<Compare<u64>>);
}

}  // namespace isa
