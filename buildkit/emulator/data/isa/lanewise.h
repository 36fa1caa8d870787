// Makes a vector instruction out of a function of one lane's values.
#pragma once

#include <utility>

#include "arithmetic.h"
#include "instruction.h"

namespace isa {

// What a function returns that gives both a value and a bit of a mask, such as a carry.
template <class T>
struct Flagged {
  T value;
  bool flag;
};

namespace lanewise {

// clang-format off
template <class R> struct ValueOf { using type = R; };
template <class R> struct ValueOf<Flagged<R>> { using type = R; };
template <> struct ValueOf<bool> { using type = void; };
// clang-format on

template <class T>
T Argument(const Row* rows, int lane) {
  if constexpr (std::is_same_v<T, bool>) {
    return rows[0][lane];
  } else {
    return GetLane<T>(rows, lane);
  }
}

// Computes into rows of its own, since the result may be one of the sources.
template <auto F, class R, class... A, size_t... I>
[[gnu::flatten]] void Compute(Row* result, const Row* const* sources, std::index_sequence<I...>) {
  using Value = typename ValueOf<R>::type;
  Row values[2], flags;
  for (int l = 0; l < kLanes; ++l) {
    const R answer = F(Argument<A>(sources[I], l)...);
    if constexpr (std::is_void_v<Value>) {
      flags[l] = answer;
    } else if constexpr (std::is_same_v<Value, R>) {
      PutLane(values, l, answer);
    } else {
      PutLane(values, l, answer.value);
      flags[l] = answer.flag;
    }
  }
  if constexpr (!std::is_void_v<Value>) result[0] = values[0];
  if constexpr (Is64Bit(kTypeOf<Value>)) result[1] = values[1];
  if constexpr (!std::is_same_v<Value, R>) result[kMaskRow] = flags;
}

template <auto F, class R, class... A>
constexpr Behaviour Describe(R (*)(A...)) {
  using Value = typename ValueOf<R>::type;
  return {.result = kTypeOf<Value>,
          .sources = {kTypeOf<A>...},
          .traits = std::is_same_v<Value, R> ? 0u : kWritesMask,
          .compute = [](Row* result, const Row* const* sources) {
            Compute<F, R, A...>(result, sources, std::index_sequence_for<A...>());
          }};
}

// clang-format off
template <class R, auto F, class... A> R Wrapped(A... a) { return F(a...); }
template <class R, class Range, auto F, class... A> R Clamped(A... a) {
  return Saturate<Range>(F(a...));
}
// clang-format on

template <class Range, auto F, class... A>
constexpr Behaviour DescribeClampable(i64 (*)(A...)) {
  using R = std::conditional_t<std::is_signed_v<Range>, i32, u32>;
  constexpr R (*kWrapped)(A...) = Wrapped<R, F, A...>;
  constexpr R (*kClamped)(A...) = Clamped<R, Range, F, A...>;
  Behaviour behaviour = Describe<kWrapped>(kWrapped);
  behaviour.compute_clamped = Describe<kClamped>(kClamped).compute;
  return behaviour;
}

}  // namespace lanewise

// F's signature gives the operands' types. A bool is a lane's bit of a mask.
template <auto F>
inline constexpr Behaviour Lanewise = lanewise::Describe<F>(+F);

// F returns an exact i64, which wraps around or, with the clamp modifier, saturates to Range.
template <class Range, auto F>
inline constexpr Behaviour Clampable = lanewise::DescribeClampable<Range, F>(+F);

// The v_pk_ form of an instruction.
inline Behaviour Packed(const Behaviour& behaviour) {
  return behaviour.Narrow().With(kPacked | kBothHalves);
}

// The 16-bit instructions that gfx9 added to VOP3.
inline Behaviour WithOpSel(const Behaviour& behaviour) {
  return behaviour.Narrow().With(kOpSel | kKeepsOtherHalf);
}

void ChooseLanewiseHandler(Instruction& instruction);
void ExecuteDpp(Wave& wave, const Instruction& instruction);

}  // namespace isa
