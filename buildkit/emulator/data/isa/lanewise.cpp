// The handlers that feed lane functions.
#include "lanewise.h"

#include "cross_lane.h"
#include "operands.h"

namespace isa {
namespace {

bool ModeDiffersFromHost(const Wave& wave, const Instruction& instruction, u32 ignored = 0) {
  return (wave.mode ^ mode::kLikeHost) & instruction.mode_mask & ~ignored;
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
  if (traits & kWritesMask) {
    const Mask mask = Pack(result[kMaskRow]) & lanes;
    wave.Set(instruction.mask_result, mask);
    if (traits & kWritesExec) wave.Set(kExec, mask);
  }
}

void ExecuteAny(Wave& wave, const Instruction& instruction) {
  ExecuteOn(wave, instruction, wave.exec());
}

// The short way, for most instructions: no modifier, no mask. kScalars has a bit for each source
// that is an SGPR or a constant.
template <unsigned kScalars>
void ExecutePlain(Wave& wave, const Instruction& instruction) {
  if (ModeDiffersFromHost(wave, instruction)) return ExecuteAny(wave, instruction);
  Row buffers[3], result[2];
  const Row* sources[3];
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    const Operand& source = instruction.sources[i];
    if (Bit(kScalars, i)) Broadcast(buffers[i], ReadScalar<u32>(wave, source));
    sources[i] = Bit(kScalars, i) ? &buffers[i] : &wave.vgpr[source.index];
  }
  if (wave.exec() == kAllLanes) {
    instruction.compute(&wave.vgpr[instruction.result.index], sources);
  } else {
    instruction.compute(result, sources);
    WriteVector(wave, instruction.result, result, wave.exec());
  }
}

u32 ModeMask(Type type) {
  if (type == Type::kF32) return mode::kRound32 | mode::kDenormals32;
  if (type == Type::kF64) return mode::kRound16And64 | mode::kDenormals16And64;
  return type == Type::kF16 ? ModeMask(Type::kF64) | mode::kFp16Overflow : 0;
}

}  // namespace

void ChooseLanewiseHandler(Instruction& instruction) {
  constexpr Handler kPlain[] = {ExecutePlain<0>, ExecutePlain<1>, ExecutePlain<2>, ExecutePlain<3>,
                                ExecutePlain<4>, ExecutePlain<5>, ExecutePlain<6>, ExecutePlain<7>};
  bool plain = !instruction.result.modified() && !instruction.clamp && !instruction.omod &&
               !(instruction.opcode->traits & kWritesMask);
  unsigned scalars = 0;
  instruction.mode_mask = ModeMask(instruction.result.type);
  for (int i = 0; i < kMaxSources; ++i) {
    const Operand& source = instruction.sources[i];
    instruction.mode_mask |= ModeMask(source.type);
    plain &= !source.modified();
    if (source.kind == Operand::kScalar || source.kind == Operand::kConstant) {
      plain &= source.type != Type::kMask && !Is64Bit(source.type);
      scalars |= 1 << i;
    }
  }
  instruction.execute = plain ? kPlain[scalars] : ExecuteAny;
}

void ExecuteDpp(Wave& wave, const Instruction& instruction) {
  const auto& dpp = instruction.dpp;
  const Mask found = MoveDpp(dpp.control, wave.vgpr[dpp.source], wave.exec(), wave.vgpr[kSpareRow]);
  ExecuteOn(wave, instruction, wave.exec() & dpp.enabled & (dpp.bound_ctrl ? kAllLanes : found));
}

}  // namespace isa
