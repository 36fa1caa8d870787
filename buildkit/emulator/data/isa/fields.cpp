#include "fields.h"

#include "wave.h"

namespace isa {
namespace {

u64 InlineFloat(u32 code, Type type) {
  // The last is 1/(2 pi), whose double the hardware rounds down.
  constexpr double kValues[] = {0.5, -0.5, 1, -1, 2, -2, 4, -4, 0x1.45f306dc9c882p-3};
  const double value = kValues[code - 240];
  if (Is64Bit(type)) return std::bit_cast<u64>(value);
  if (IsFloat(type) && Is16Bit(type)) return FloatToHalf(value);
  return std::bit_cast<u32>(float(value));
}

}  // namespace

const Opcode& LookUp(Target target, Encoding encoding, u32 number, Instruction& instruction) {
  const Opcode* opcode = OpcodeTable::Get().Find(encoding, number);
  Require(opcode && (target == Target::kGfx908 || !(opcode->traits & kGfx908Only)));
  instruction.opcode = opcode;
  instruction.execute = opcode->execute;
  return *opcode;
}

Operand Source(u32 code, Type type) {
  if (type == Type::kNone) return {};
  if (code >= kFirstVgprCode) {
    Require(type != Type::kMask);
    return Vgpr(code - kFirstVgprCode, type);
  }
  if (code < 128) return Sgpr(code, type);
  if (code <= 192) return Constant(code - 128, type);
  if (code <= 208) return Constant(192 - i64(code), type);
  if (code == 235) return Constant(kLdsAperture, type);
  if (code == 237) return Constant(kScratchAperture, type);
  if (code >= 240 && code <= 248) return Constant(InlineFloat(code, type), type);
  Require(code == 253 && !Is64Bit(type) && type != Type::kMask);
  return Sgpr(kScc, type);
}

Operand SourceOrLiteral(u32 code, Type type, Instruction& instruction) {
  if (code != kLiteralCode || type == Type::kNone) return Source(code, type);
  instruction.size = 8;
  const u32 literal = instruction.words[1];
  if (type == Type::kF64) return Constant(u64(literal) << 32, type);
  return Constant(type == Type::kI64 ? u64(i32(literal)) : literal, type);
}

}  // namespace isa
