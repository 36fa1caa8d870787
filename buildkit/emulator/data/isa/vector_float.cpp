// Floating-point arithmetic of the vector ALU. f16 is computed in float, which has enough bits
// that rounding twice changes nothing, except in a fused multiply-add.
//
// Where the hardware approximates (rcp, rsq, sqrt, exp, log, sin, cos), this gives the C library's
// result, which may differ in the last bit.
#include <cmath>

#include "lanewise.h"

namespace isa {
namespace {

// clang-format off
template <class T> T Fma(T a, T b, T c) { return std::fma(a, b, c); }
template <class T> T Truncate(T a) { return std::trunc(a); }
template <class T> T Ceiling(T a) { return std::ceil(a); }
template <class T> T Floor(T a) { return std::floor(a); }
template <class T> T RoundToEven(T a) { return std::rint(a); }
template <class T> T Ldexp(T a, i32 exponent) { return std::ldexp(a, exponent); }
template <class T> T Reciprocal(T a) { return 1 / a; }
template <class T> T Root(T a) { return std::sqrt(a); }
template <class T> T ReciprocalRoot(T a) { return 1 / std::sqrt(double(a)); }
float Exp2(float a) { return std::exp2(a); }
float Log2(float a) { return std::log2(a); }
float TimesLegacy(float a, float b) { return a == 0 || b == 0 ? 0 : a * b; }
// clang-format on

// Every softmax does this, so it should vectorise. The product is exact in a double.
template <>
float Ldexp(float a, i32 exponent) {
  return a * std::bit_cast<double>(u64(1023 + Median(-500, exponent, 500)) << 52);
}

// For the f32 instructions that know no denormals, whatever the mode.
template <float (*F)(float)>
float Flushed(float a) {
  return Flush(F(Flush(a)));
}

// The mad and mac instructions round the product, and know no denormals.
float Mad(float a, float b, float c) { return Flush(Flush(Flush(a) * Flush(b)) + Flush(c)); }

float MadLegacy(float a, float b, float c) {
  return Flush(Flush(TimesLegacy(Flush(a), Flush(b))) + Flush(c));
}

float RoundToNormalHalf(float a) {
  const float rounded = HalfToFloat(FloatToHalf(a));
  return std::abs(rounded) < 0x1p-14f ? std::copysign(0.0f, a) : rounded;
}

float MadF16(float a, float b, float c) {
  const float product = RoundToNormalHalf(RoundToNormalHalf(a) * RoundToNormalHalf(b));
  return RoundToNormalHalf(product + RoundToNormalHalf(c));
}

// The product is exact. An inexact sum is made odd, so that it then rounds to f16 as if at once.
float FmaF16(float a, float b, float c) {
  const float product = a * b, sum = product + c;
  const float from_c = sum - product;
  const float error = (product - (sum - from_c)) + (c - from_c);
  const u32 bits = std::bit_cast<u32>(sum);
  const u32 toward_zero = bits - ((std::bit_cast<u32>(error) ^ bits) >> 31);
  return std::abs(error) > 0 ? std::bit_cast<float>(toward_zero | 1) : sum;
}

// Stays below 1 where the difference would round up to it.
template <class T, int kDigits = std::numeric_limits<T>::digits>
T Fraction(T a) {
  constexpr T kLargest = 1 - T(1) / (u64{1} << kDigits);
  const T fraction = a - std::floor(a);
  return fraction > kLargest ? kLargest : fraction;
}

template <class T>
T Mantissa(T a) {
  int exponent;
  return std::frexp(a, &exponent);
}

template <class T>
i32 Exponent(T a) {
  int exponent = 0;
  if (std::isfinite(a)) std::frexp(a, &exponent);
  return exponent;
}

// The angle is in turns. Folding it into a quarter turn keeps the zeros exact.
double SineOfTurns(double turns) {
  const double near = std::remainder(turns, 1.0);
  const double folded = std::abs(near) > 0.25 ? std::copysign(0.5, near) - near : near;
  return std::sin(2 * M_PI * folded);
}

float Sine(float a) { return SineOfTurns(a); }
float Cosine(float a) { return SineOfTurns(std::remainder(double(a), 1.0) + 0.25); }

// 53 bits of 2/pi, for reducing a large angle.
double TrigPreop(double angle, u32 segment) {
  static constexpr u64 kTwoOverPi[] = {
      0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561,
      0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484,
      0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b, 0x1ff897ffde05980f,
      0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d, 0x7527bac7ebe5f17b,
      0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b0000};
  const int exponent = std::bit_cast<u64>(angle) >> 52 & 0x7ff;
  const int first = 53 * (segment % 32) + Max(exponent - 1077, 0);
  u64 bits = 0;
  for (size_t i = first; i < first + 53u; ++i) {
    bits = bits << 1 | (i < 8 * sizeof kTwoOverPi && Bit(kTwoOverPi[i / 64], 63 - i % 64));
  }
  return std::ldexp(double(bits), (exponent >= 1968 ? 128 : 0) - 53 - first);
}

void AddF32(OpcodeTable& table) {
  table.Add(kVop1, 27, "v_fract_f32", Lanewise<Fraction<float>>);
  table.Add(kVop1, 28, "v_trunc_f32", Lanewise<Truncate<float>>);
  table.Add(kVop1, 29, "v_ceil_f32", Lanewise<Ceiling<float>>);
  table.Add(kVop1, 30, "v_rndne_f32", Lanewise<RoundToEven<float>>);
  table.Add(kVop1, 31, "v_floor_f32", Lanewise<Floor<float>>);
  table.Add(kVop1, 32, "v_exp_f32", Lanewise<Flushed<Exp2>>);
  table.Add(kVop1, 33, "v_log_f32", Lanewise<Flushed<Log2>>);
  table.Add(kVop1, 34, "v_rcp_f32", Lanewise<Flushed<Reciprocal>>);
  table.Add(kVop1, 35, "v_rcp_iflag_f32", Lanewise<Flushed<Reciprocal>>);
  table.Add(kVop1, 36, "v_rsq_f32", Lanewise<Flushed<ReciprocalRoot>>);
  table.Add(kVop1, 39, "v_sqrt_f32", Lanewise<Flushed<Root>>);
  table.Add(kVop1, 41, "v_sin_f32", Lanewise<Sine>);
  table.Add(kVop1, 42, "v_cos_f32", Lanewise<Cosine>);
  table.Add(kVop1, 51, "v_frexp_exp_i32_f32", Lanewise<Exponent<float>>);
  table.Add(kVop1, 52, "v_frexp_mant_f32", Lanewise<Mantissa<float>>);
  table.Add(kVop2, 1, "v_add_f32", Lanewise<Plus<float>>);
  table.Add(kVop2, 2, "v_sub_f32", Lanewise<Minus<float>>);
  table.Add(kVop2, 3, "v_subrev_f32", Lanewise<MinusReversed<float>>);
  table.Add(kVop2, 4, "v_mul_legacy_f32", Lanewise<TimesLegacy>);
  table.Add(kVop2, 5, "v_mul_f32", Lanewise<Times<float>>);
  table.Add(kVop2, 10, "v_min_f32", Lanewise<Min<float>>);
  table.Add(kVop2, 11, "v_max_f32", Lanewise<Max<float>>);
  table.Add(kVop2, 22, "v_mac_f32", Lanewise<Mad>.With(kAccumulates));
  table.Add(kVop2, 23, "v_madmk_f32", Lanewise<Mad>.With(kLiteralFactor));
  table.Add(kVop2, 24, "v_madak_f32", Lanewise<Mad>.With(kLiteralAddend));
  table.Add(kVop2, 59, "v_fmac_f32", Lanewise<Fma<float>>.With(kAccumulates));
  table.Add(kVop3, 0x1c0, "v_mad_legacy_f32", Lanewise<MadLegacy>);
  table.Add(kVop3, 0x1c1, "v_mad_f32", Lanewise<Mad>);
  table.Add(kVop3, 0x1cb, "v_fma_f32", Lanewise<Fma<float>>);
  table.Add(kVop3, 0x1d0, "v_min3_f32", Lanewise<Min3<float>>);
  table.Add(kVop3, 0x1d3, "v_max3_f32", Lanewise<Max3<float>>);
  table.Add(kVop3, 0x1d6, "v_med3_f32", Lanewise<Median<float>>);
  table.Add(kVop3, 0x288, "v_ldexp_f32", Lanewise<Ldexp<float>>);
}

void AddF64(OpcodeTable& table) {
  table.Add(kVop1, 23, "v_trunc_f64", Lanewise<Truncate<double>>);
  table.Add(kVop1, 24, "v_ceil_f64", Lanewise<Ceiling<double>>);
  table.Add(kVop1, 25, "v_rndne_f64", Lanewise<RoundToEven<double>>);
  table.Add(kVop1, 26, "v_floor_f64", Lanewise<Floor<double>>);
  table.Add(kVop1, 37, "v_rcp_f64", Lanewise<Reciprocal<double>>);
  table.Add(kVop1, 38, "v_rsq_f64", Lanewise<ReciprocalRoot<double>>);
  table.Add(kVop1, 40, "v_sqrt_f64", Lanewise<Root<double>>);
  table.Add(kVop1, 48, "v_frexp_exp_i32_f64", Lanewise<Exponent<double>>);
  table.Add(kVop1, 49, "v_frexp_mant_f64", Lanewise<Mantissa<double>>);
  table.Add(kVop1, 50, "v_fract_f64", Lanewise<Fraction<double>>);
  table.Add(kVop3, 0x1cc, "v_fma_f64", Lanewise<Fma<double>>);
  table.Add(kVop3, 0x280, "v_add_f64", Lanewise<Plus<double>>);
  table.Add(kVop3, 0x281, "v_mul_f64", Lanewise<Times<double>>);
  table.Add(kVop3, 0x282, "v_min_f64", Lanewise<Min<double>>);
  table.Add(kVop3, 0x283, "v_max_f64", Lanewise<Max<double>>);
  table.Add(kVop3, 0x284, "v_ldexp_f64", Lanewise<Ldexp<double>>);
  table.Add(kVop3, 0x292, "v_trig_preop_f64", Lanewise<TrigPreop>);
}

void AddF16(OpcodeTable& table) {
  const Behaviour mad = Lanewise<MadF16>.Narrow().With(kKeepsOtherHalf);
  table.Add(kVop1, 61, "v_rcp_f16", Lanewise<Flushed<Reciprocal>>.Narrow());
  table.Add(kVop1, 62, "v_sqrt_f16", Lanewise<Flushed<Root>>.Narrow());
  table.Add(kVop1, 63, "v_rsq_f16", Lanewise<Flushed<ReciprocalRoot>>.Narrow());
  table.Add(kVop1, 64, "v_log_f16", Lanewise<Flushed<Log2>>.Narrow());
  table.Add(kVop1, 65, "v_exp_f16", Lanewise<Flushed<Exp2>>.Narrow());
  table.Add(kVop1, 66, "v_frexp_mant_f16", Lanewise<Mantissa<float>>.Narrow());
  table.Add(kVop1, 67, "v_frexp_exp_i16_f16", Lanewise<Exponent<float>>.Narrow());
  table.Add(kVop1, 68, "v_floor_f16", Lanewise<Floor<float>>.Narrow());
  table.Add(kVop1, 69, "v_ceil_f16", Lanewise<Ceiling<float>>.Narrow());
  table.Add(kVop1, 70, "v_trunc_f16", Lanewise<Truncate<float>>.Narrow());
  table.Add(kVop1, 71, "v_rndne_f16", Lanewise<RoundToEven<float>>.Narrow());
  table.Add(kVop1, 72, "v_fract_f16", Lanewise<Fraction<float, 11>>.Narrow());
  table.Add(kVop1, 73, "v_sin_f16", Lanewise<Sine>.Narrow());
  table.Add(kVop1, 74, "v_cos_f16", Lanewise<Cosine>.Narrow());
  table.Add(kVop2, 31, "v_add_f16", Lanewise<Plus<float>>.Narrow());
  table.Add(kVop2, 32, "v_sub_f16", Lanewise<Minus<float>>.Narrow());
  table.Add(kVop2, 33, "v_subrev_f16", Lanewise<MinusReversed<float>>.Narrow());
  table.Add(kVop2, 34, "v_mul_f16", Lanewise<Times<float>>.Narrow());
  table.Add(kVop2, 35, "v_mac_f16", mad.With(kAccumulates));
  table.Add(kVop2, 36, "v_madmk_f16", mad.With(kLiteralFactor));
  table.Add(kVop2, 37, "v_madak_f16", mad.With(kLiteralAddend));
  table.Add(kVop2, 45, "v_max_f16", Lanewise<Max<float>>.Narrow());
  table.Add(kVop2, 46, "v_min_f16", Lanewise<Min<float>>.Narrow());
  table.Add(kVop2, 51, "v_ldexp_f16", Lanewise<Ldexp<float>>.Narrow());
  table.Add(kVop3, 0x1ea, "v_mad_legacy_f16", Lanewise<MadF16>.Narrow());
  table.Add(kVop3, 0x1ee, "v_fma_legacy_f16", Lanewise<FmaF16>.Narrow());
  table.Add(kVop3, 0x1f4, "v_min3_f16", WithOpSel(Lanewise<Min3<float>>));
  table.Add(kVop3, 0x1f7, "v_max3_f16", WithOpSel(Lanewise<Max3<float>>));
  table.Add(kVop3, 0x1fa, "v_med3_f16", WithOpSel(Lanewise<Median<float>>));
  table.Add(kVop3, 0x203, "v_mad_f16", WithOpSel(Lanewise<MadF16>));
  table.Add(kVop3, 0x206, "v_fma_f16", WithOpSel(Lanewise<FmaF16>));
}

void AddPackedAndMixed(OpcodeTable& table) {
  const Behaviour mixed = Lanewise<Fma<float>>.With(kMixed);
  const Behaviour mixed_to_half = mixed.Narrow(kResult).With(kKeepsOtherHalf);
  table.Add(kVop2, 60, "v_pk_fmac_f16", Packed(Lanewise<FmaF16>).With(kAccumulates | kGfx908Only));
  table.Add(kVop3p, 14, "v_pk_fma_f16", Packed(Lanewise<FmaF16>));
  table.Add(kVop3p, 15, "v_pk_add_f16", Packed(Lanewise<Plus<float>>));
  table.Add(kVop3p, 16, "v_pk_mul_f16", Packed(Lanewise<Times<float>>));
  table.Add(kVop3p, 17, "v_pk_min_f16", Packed(Lanewise<Min<float>>));
  table.Add(kVop3p, 18, "v_pk_max_f16", Packed(Lanewise<Max<float>>));
  table.Add(kVop3p, 32, "v_fma_mix_f32", mixed);
  table.Add(kVop3p, 33, "v_fma_mixlo_f16", mixed_to_half);
  table.Add(kVop3p, 34, "v_fma_mixhi_f16", mixed_to_half.With(kWritesHighHalf));
}

}  // namespace

void AddVectorFloat(OpcodeTable& table) {
  AddF32(table);
  AddF64(table);
  AddF16(table);
  AddPackedAndMixed(table);
}

}  // namespace isa
