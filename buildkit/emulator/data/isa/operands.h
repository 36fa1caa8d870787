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

// The rows that a lane function sees: the register's own if they need no change, else `buffer`.
const Row* ReadVector(const Wave& wave, const Operand& operand, Row (&buffer)[2]);

// Applies omod and clamp to a lane function's float result, and turns it into its type's bits.
void FinishFloat(const Wave& wave, const Instruction& instruction, Row* result);

void WriteVector(Wave& wave, const Operand& operand, const Row* result, Mask lanes);

}  // namespace isa
