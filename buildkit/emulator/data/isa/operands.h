// Reads and writes operands, with their modifiers.
#pragma once

#include "instruction.h"
#include "wave.h"

namespace isa {

// An absent operand reads as zero.
template <class T>
T ReadScalar(const Wave& wave, const Operand& operand) {
  return operand.kind == Operand::kScalar ? wave.Get<T>(operand.index) : T(operand.constant);
}

// Gives each lane a scalar operand's value, or its own bit of a mask.
[[gnu::always_inline]] inline void Spread(const Wave& wave, const Operand& operand,
                                          Row (&rows)[2]) {
  if (operand.type == Type::kMask) {
    rows[0] = Expand(ReadScalar<Mask>(wave, operand));
    return;
  }
  Broadcast(rows[0], ReadScalar<u32>(wave, operand));
  if (Is64Bit(operand.type)) Broadcast(rows[1], ReadScalar<u64>(wave, operand) >> 32);
}

// The rows that a lane function sees: the register's own if they need no change, else `buffer`.
const Row* ReadVector(const Wave& wave, const Operand& operand, Row (&buffer)[2]);

// Applies omod and clamp to a lane function's float result, and turns it into its type's bits.
void FinishFloat(const Wave& wave, const Instruction& instruction, Row* result);

// Writes whole registers.
inline void WriteWhole(Wave& wave, const Operand& operand, const Row* result, Mask lanes) {
  Assign(wave.vgpr[operand.index], result[0], lanes);
  if (Is64Bit(operand.type)) Assign(wave.vgpr[operand.index + 1], result[1], lanes);
}

// Writes the part of a register that the operand selects.
void WriteVector(Wave& wave, const Operand& operand, const Row* result, Mask lanes);

}  // namespace isa
