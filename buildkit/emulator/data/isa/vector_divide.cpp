// The steps of a division. v_div_scale brings the operands into a range where Newton's iteration
// is safe, v_div_fmas scales the quotient back, and v_div_fixup answers the special cases.
#include <cmath>

#include "lanewise.h"

namespace isa {
namespace {

template <class T>
struct Format;

template <>
struct Format<float> {
  using Wider = double;
  static constexpr float kScale = 0x1p64f;
  static constexpr int kHugeQuotient = 96, kTinyNumerator = 23, kVanishingQuotient = -150;
  static int Exponent(float a) { return std::bit_cast<u32>(a) >> 23 & 0xff; }
};

template <>
struct Format<double> {
  using Wider = long double;
  static constexpr double kScale = 0x1p128;
  static constexpr int kHugeQuotient = 768, kTinyNumerator = 53, kVanishingQuotient = -1075;
  static int Exponent(double a) { return std::bit_cast<u64>(a) >> 52 & 0x7ff; }
};

template <class T>
bool IsTiny(T a) {
  return std::abs(a) < std::numeric_limits<T>::min();
}

// `value` is one of the other two. The flag says that only one of them is scaled.
template <class T>
Flagged<T> Scale(T value, T denominator, T numerator) {
  using F = Format<T>;
  const T up = value * F::kScale, down = value / F::kScale;
  const bool tiny_reciprocal = IsTiny(1 / denominator);
  const bool tiny_quotient = IsTiny(numerator / denominator);
  if (numerator == 0 || denominator == 0) return {std::numeric_limits<T>::quiet_NaN(), false};
  if (F::Exponent(numerator) - F::Exponent(denominator) >= F::kHugeQuotient) {
    return {value == denominator ? up : value, true};
  }
  if (IsTiny(denominator)) return {up, false};
  if (tiny_reciprocal && tiny_quotient) return {value == denominator ? down : value, true};
  if (tiny_reciprocal) return {down, false};
  if (tiny_quotient) return {value == numerator ? up : value, true};
  return {F::Exponent(numerator) <= F::kTinyNumerator ? up : value, false};
}

// `quotient` is the estimate so far, whose size tells which way it was scaled.
template <class T>
T FmaAndScale(T a, T b, T quotient, bool scaled) {
  using Wider = typename Format<T>::Wider;
  if (!scaled) return std::fma(a, b, quotient);
  const Wider sum = Wider(a) * b + quotient;
  return std::abs(quotient) >= 2 ? sum * Format<T>::kScale : sum / Format<T>::kScale;
}

template <class T>
T FixUp(T quotient, T denominator, T numerator) {
  using F = Format<T>;
  const auto is_special = [](T a) { return a == 0 || !std::isfinite(a); };
  const T sign = std::copysign(T(1), numerator) * std::copysign(T(1), denominator);
  if (is_special(numerator) || is_special(denominator)) return numerator / denominator;
  if (F::Exponent(numerator) - F::Exponent(denominator) < F::kVanishingQuotient) return sign * 0;
  return sign * (std::isfinite(quotient) ? std::abs(quotient) : std::numeric_limits<T>::infinity());
}

}  // namespace

void AddVectorDivide(OpcodeTable& table) {
  table.Add(kVop3, 0x1de, "v_div_fixup_f32", Lanewise<FixUp<float>>);
  table.Add(kVop3, 0x1df, "v_div_fixup_f64", Lanewise<FixUp<double>>);
  table.Add(kVop3, 0x1e0, "v_div_scale_f32", Lanewise<Scale<float>>);
  table.Add(kVop3, 0x1e1, "v_div_scale_f64", Lanewise<Scale<double>>);
  table.Add(kVop3, 0x1e2, "v_div_fmas_f32", Lanewise<FmaAndScale<float>>);
  table.Add(kVop3, 0x1e3, "v_div_fmas_f64", Lanewise<FmaAndScale<double>>);
  table.Add(kVop3, 0x1ef, "v_div_fixup_legacy_f16", Lanewise<FixUp<float>>.Narrow());
  table.Add(kVop3, 0x207, "v_div_fixup_f16", WithOpSel(Lanewise<FixUp<float>>));
}

}  // namespace isa
