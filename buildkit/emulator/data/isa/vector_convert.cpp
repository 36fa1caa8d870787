// Conversions between the vector ALU's types.
#include <cmath>

#include "lanewise.h"

namespace isa {
namespace {

template <class To, class From>
To Convert(From a) {
  return a;
}

// Rounds toward zero and saturates to Range. A NaN gives 0.
template <class To, class From, class Range = To>
To ToInteger(From a) {
  using Limits = std::numeric_limits<Range>;
  if (a != a) return 0;
  if (a <= From(Limits::min())) return Limits::min();
  return a >= From(Limits::max()) ? Limits::max() : To(a);
}

template <int kIndex>
float FromByte(u32 a) {
  return i32(a >> 8 * kIndex & 0xff);
}

u32 ToHalfTowardZero(float a) {
  const u32 nearest = FloatToHalf(a);
  return nearest - (std::abs(HalfToFloat(nearest)) > std::abs(a));
}

u32 Pair(u32 low, u32 high) { return (low & 0xffff) | high << 16; }

template <class Range, class T>
u32 SaturatedPair(T a, T b) {
  return Pair(Saturate<Range>(a), Saturate<Range>(b));
}

}  // namespace

void AddVectorConvert(OpcodeTable& table) {
  table.Add(kVop1, 3, "v_cvt_i32_f64", Lanewise<ToInteger<i32, double>>);
  table.Add(kVop1, 4, "v_cvt_f64_i32", Lanewise<Convert<double, i32>>);
  table.Add(kVop1, 5, "v_cvt_f32_i32", Lanewise<Convert<float, i32>>);
  table.Add(kVop1, 6, "v_cvt_f32_u32", Lanewise<Convert<float, u32>>);
  table.Add(kVop1, 7, "v_cvt_u32_f32", Lanewise<ToInteger<u32, float>>);
  table.Add(kVop1, 8, "v_cvt_i32_f32", Lanewise<ToInteger<i32, float>>);
  table.Add(kVop1, 10, "v_cvt_f16_f32", Lanewise<Same<float>>.Narrow(kResult));
  table.Add(kVop1, 11, "v_cvt_f32_f16", Lanewise<Same<float>>.Narrow(kSources));
  table.Add(kVop1, 12, "v_cvt_rpi_i32_f32",
            Lanewise<[](float a) { return ToInteger<i32>(std::floor(a + 0.5)); }>);
  table.Add(kVop1, 13, "v_cvt_flr_i32_f32",
            Lanewise<[](float a) { return ToInteger<i32>(std::floor(a)); }>);
  table.Add(kVop1, 14, "v_cvt_off_f32_i4", Lanewise<[](u32 a) { return SignExtend(a, 4) / 16.f; }>);
  table.Add(kVop1, 15, "v_cvt_f32_f64", Lanewise<Convert<float, double>>);
  table.Add(kVop1, 16, "v_cvt_f64_f32", Lanewise<Convert<double, float>>);
  table.Add(kVop1, 17, "v_cvt_f32_ubyte0", Lanewise<FromByte<0>>);
  table.Add(kVop1, 18, "v_cvt_f32_ubyte1", Lanewise<FromByte<1>>);
  table.Add(kVop1, 19, "v_cvt_f32_ubyte2", Lanewise<FromByte<2>>);
  table.Add(kVop1, 20, "v_cvt_f32_ubyte3", Lanewise<FromByte<3>>);
  table.Add(kVop1, 21, "v_cvt_u32_f64", Lanewise<ToInteger<u32, double>>);
  table.Add(kVop1, 22, "v_cvt_f64_u32", Lanewise<Convert<double, u32>>);
  table.Add(kVop1, 57, "v_cvt_f16_u16", Lanewise<Convert<float, u32>>.Narrow());
  table.Add(kVop1, 58, "v_cvt_f16_i16", Lanewise<Convert<float, i32>>.Narrow());
  table.Add(kVop1, 59, "v_cvt_u16_f16", Lanewise<ToInteger<u32, float, u16>>.Narrow());
  table.Add(kVop1, 60, "v_cvt_i16_f16", Lanewise<ToInteger<i32, float, i16>>.Narrow());
  table.Add(
      kVop3, 0x296, "v_cvt_pkrtz_f16_f32",
      Lanewise<[](float a, float b) { return Pair(ToHalfTowardZero(a), ToHalfTowardZero(b)); }>);
  table.Add(kVop3, 0x297, "v_cvt_pk_u16_u32", Lanewise<SaturatedPair<u16, u32>>);
  table.Add(kVop3, 0x298, "v_cvt_pk_i16_i32", Lanewise<SaturatedPair<i16, i32>>);
  table.Add(kVop3, 0x2a0, "v_pack_b32_f16",
            Lanewise<[](RawF16 a, RawF16 b) { return Pair(u32(a), u32(b)); }>.With(kOpSel));
}

}  // namespace isa
