// The handlers that feed lane functions.
#include "lanewise.h"

#include "cross_lane.h"
#include "operands.h"

namespace isa {
namespace {

bool ModeDiffersFromHost(const Wave& wave, const Instruction& instruction, u32 ignored = 0) {
  return (wave.mode ^ mode::kLikeHost) & instruction.mode_mask & ~ignored;
}

void WriteMask(Wave& wave, const Instruction& instruction, const Row& flags, Mask lanes) {
  const Mask mask = Pack(flags) & lanes;
  wave.Set(instruction.mask_result, mask);
  if (instruction.opcode->traits & kWritesExec) wave.Set(kExec, mask);
}

void ExecuteOn(Wave& wave, const Instruction& instruction, Mask lanes) {
  if (ModeDiffersFromHost(wave, instruction, mode::kDenormals32)) {
    Stop("the floating-point mode %#x is not emulated", wave.mode);
  }
  const u32 traits = instruction.opcode->traits;
  Row buffers[kMaxSources][2], result[kMaskRow + 1];
  const Row* sources[kMaxSources];
  for (int i = 0; i < kMaxSources; ++i) {
    const Operand& source = instruction.sources[i];
    if (source.kind != Operand::kAbsent) sources[i] = ReadVector(wave, source, buffers[i]);
  }
  const auto compute = [&](Row* into, const Row* const* from) {
    instruction.compute(into, from);
    if (IsFloat(instruction.result.type)) FinishFloat(wave, instruction, into);
  };

  compute(result, sources);
  if (traits & kPacked) {
    compute(result + 1, sources + kMaxSources / 2);
    for (int l = 0; l < kLanes; ++l) result[0][l] = (result[0][l] & 0xffff) | result[1][l] << 16;
    Assign(wave.vgpr[instruction.result.index], result[0], lanes);
  } else if (instruction.result.kind == Operand::kVector) {
    WriteVector(wave, instruction.result, result, lanes);
  }
  if (traits & kWritesMask) WriteMask(wave, instruction, result[kMaskRow], lanes);
}

void ExecuteAny(Wave& wave, const Instruction& instruction) {
  ExecuteOn(wave, instruction, wave.exec());
}

// The short way, for the many instructions without a modifier. kScalars has a bit for each source
// that is an SGPR or a constant.
template <unsigned kScalars, bool kMasks>
void ExecutePlain(Wave& wave, const Instruction& instruction) {
  if (ModeDiffersFromHost(wave, instruction)) return ExecuteAny(wave, instruction);
  Row buffers[3][2], result[kMaskRow + 1];
  const Row* sources[3];
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    const Operand& source = instruction.sources[i];
    if (Bit(kScalars, i)) Spread(wave, source, buffers[i]);
    sources[i] = Bit(kScalars, i) ? buffers[i] : &wave.vgpr[source.index];
  }
  const Mask lanes = wave.exec();
  if (!kMasks && lanes == kAllLanes) {
    return instruction.compute(&wave.vgpr[instruction.result.index], sources);
  }
  instruction.compute(result, sources);
  if (instruction.result.kind == Operand::kVector) {
    WriteWhole(wave, instruction.result, result, lanes);
  }
  if (kMasks) WriteMask(wave, instruction, result[kMaskRow], lanes);
}

template <bool kMasks>
constexpr Handler kPlain[] = {ExecutePlain<0, kMasks>, ExecutePlain<1, kMasks>,
                              ExecutePlain<2, kMasks>, ExecutePlain<3, kMasks>,
                              ExecutePlain<4, kMasks>, ExecutePlain<5, kMasks>,
                              ExecutePlain<6, kMasks>, ExecutePlain<7, kMasks>};

u32 ModeMask(Type type) {
  if (type == Type::kF32) return mode::kRound32 | mode::kDenormals32;
  if (type == Type::kF64) return mode::kRound16And64 | mode::kDenormals16And64;
  return type == Type::kF16 ? ModeMask(Type::kF64) | mode::kFp16Overflow : 0;
}

}  // namespace

void ChooseLanewiseHandler(Instruction& instruction) {
  bool plain = !instruction.result.modified() && !instruction.clamp && !instruction.omod &&
               instruction.sources[3].kind == Operand::kAbsent;
  unsigned scalars = 0;
  instruction.mode_mask = ModeMask(instruction.result.type);
  for (int i = 0; i < kMaxSources; ++i) {
    const Operand& source = instruction.sources[i];
    instruction.mode_mask |= ModeMask(source.type);
    plain &= !source.modified();
    if (source.kind == Operand::kScalar || source.kind == Operand::kConstant) scalars |= 1 << i;
  }
  const Handler* handlers = instruction.opcode->traits & kWritesMask ? kPlain<true> : kPlain<false>;
  instruction.execute = plain ? handlers[scalars] : ExecuteAny;
}

void ExecuteDpp(Wave& wave, const Instruction& instruction) {
  const auto& dpp = instruction.dpp;
  const Mask found = MoveDpp(dpp.control, wave.vgpr[dpp.source], wave.exec(), wave.vgpr[kSpareRow]);
  ExecuteOn(wave, instruction, wave.exec() & dpp.enabled & (dpp.bound_ctrl ? kAllLanes : found));
}

}  // namespace isa
