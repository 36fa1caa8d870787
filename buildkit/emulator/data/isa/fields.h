// What the decoders of all encodings share: opcode look-up and operand fields.
#pragma once

#include "dispatch.h"
#include "instruction.h"

namespace isa {

// Values of a source field.
inline constexpr u32 kSdwaCode = 249, kDppCode = 250, kLiteralCode = 255, kFirstVgprCode = 256;

// Thrown at the first thing in an instruction that is not emulated.
struct NotEmulated {};

inline void Require(bool emulated) {
  if (!emulated) throw NotEmulated();
}

// Sets the instruction's opcode and handler.
const Opcode& LookUp(Target target, Encoding encoding, u32 number, Instruction& instruction);

inline Operand Vgpr(u32 index, Type type = Type::kU32) {
  return {.kind = Operand::kVector, .type = type, .index = u16(index)};
}

inline Operand Sgpr(u32 index, Type type = Type::kU32) {
  return {.kind = Operand::kScalar, .type = type, .index = u16(index)};
}

inline Operand Constant(u64 value, Type type) {
  return {.kind = Operand::kConstant, .type = type, .constant = value};
}

// A register or an inline constant.
Operand Source(u32 code, Type type);
// The same in a 32-bit encoding, which a literal constant may follow.
Operand SourceOrLiteral(u32 code, Type type, Instruction& instruction);

void DecodeVop32(Target target, Instruction& instruction);  // VOP1, VOP2 and VOPC
void DecodeVop3(Target target, Instruction& instruction);
void DecodeVop3p(Target target, Instruction& instruction);

}  // namespace isa
