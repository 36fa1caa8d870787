// Dot products of the small numbers that are packed in two registers.
#include "lanewise.h"

namespace isa {
namespace {

template <class T, int kWidth>
i64 Dot(T a, T b, T addend) {
  T sum = 0;
#pragma unroll
  for (int i = 0; i < 32; i += kWidth) sum += BitField(a, i, kWidth) * BitField(b, i, kWidth);
  return i64(sum) + addend;
}

template <class T>
i64 DotOfHalves(T a_low, T b_low, T addend, T a_high, T b_high) {
  return i64(a_low * b_low) + i64(a_high * b_high) + addend;
}

// It knows no f32 denormals, whatever the mode.
float DotF16(float a_low, float b_low, float addend, float a_high, float b_high) {
  return Flush(a_low * b_low + a_high * b_high + Flush(addend));
}

Behaviour OnHalves(const Behaviour& behaviour) {
  constexpr unsigned kAddend = kSource0 << 2;
  return behaviour.Narrow(kSources & ~kAddend).With(kBothHalves);
}

}  // namespace

void AddDotProducts(OpcodeTable& table) {
  const Behaviour f16 = OnHalves(Lanewise<DotF16>);
  const Behaviour i16 = OnHalves(Clampable<i32, DotOfHalves<i32>>);
  table.Add(kVop3p, 35, "v_dot2_f32_f16", f16);
  table.Add(kVop3p, 38, "v_dot2_i32_i16", i16);
  table.Add(kVop3p, 39, "v_dot2_u32_u16", OnHalves(Clampable<u32, DotOfHalves<u32>>));
  table.Add(kVop3p, 40, "v_dot4_i32_i8", Clampable<i32, Dot<i32, 8>>);
  table.Add(kVop3p, 41, "v_dot4_u32_u8", Clampable<u32, Dot<u32, 8>>);
  table.Add(kVop3p, 42, "v_dot8_i32_i4", Clampable<i32, Dot<i32, 4>>);
  table.Add(kVop3p, 43, "v_dot8_u32_u4", Clampable<u32, Dot<u32, 4>>);

  constexpr u32 kInPlace = kAccumulates | kGfx908Only;
  table.Add(kVop2, 55, "v_dot2c_f32_f16", f16.With(kInPlace));
  table.Add(kVop2, 56, "v_dot2c_i32_i16", i16.With(kInPlace));
  table.Add(kVop2, 57, "v_dot4c_i32_i8", Clampable<i32, Dot<i32, 8>>.With(kInPlace));
  table.Add(kVop2, 58, "v_dot8c_i32_i4", Clampable<i32, Dot<i32, 4>>.With(kInPlace));
}

}  // namespace isa
