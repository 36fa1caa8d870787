// Decodes the vector ALU's encodings, with their modifiers.
#include "cross_lane.h"
#include "fields.h"
#include "lanewise.h"
#include "wave.h"

namespace isa {
namespace {

constexpr int kHighHalves = 3;  // where they begin in Instruction::sources

void SelectHalf(Operand& operand, bool high) {
  operand.shift = high ? 16 : 0;
  operand.width = 16;
}

void SelectSdwa(Operand& operand, u32 selector, bool sign_extend) {
  constexpr u32 kWord0 = 4, kDword = 6;
  Require(selector <= kDword && !Is64Bit(operand.type));
  if (selector < kWord0) {
    operand.shift = 8 * selector;
    operand.width = 8;
  } else if (selector < kDword) {
    SelectHalf(operand, selector != kWord0);
  }
  operand.sign_extend = sign_extend;
}

void SetSign(Operand& operand, bool negate, bool absolute) {
  Require(IsFloat(operand.type) || !(negate || absolute));
  operand.negate = negate;
  operand.absolute = absolute;
}

void SetResult(Instruction& instruction, u32 vdst) {
  const Opcode& opcode = *instruction.opcode;
  if (opcode.result == Type::kNone) return;
  Operand& result = instruction.result;
  if (opcode.traits & kWritesScalar) {
    Require(vdst < kScc);
    result = Sgpr(vdst);
    return;
  }
  result = Vgpr(opcode.traits & kWritesAcc ? kFirstAccVgpr + vdst : vdst, opcode.result);
  if (Is16Bit(opcode.result)) SelectHalf(result, opcode.traits & kWritesHighHalf);
  result.keep_rest = opcode.traits & kKeepsOtherHalf;
  if (opcode.traits & kAccumulates) instruction.sources[2] = Vgpr(vdst, opcode.sources[2]);
}

// A comparison's condition is the low bits of its opcode. It gets them as a third source.
void SetCondition(Instruction& instruction, u32 number) {
  const Type type = instruction.opcode->sources[2];
  if (type != Type::kNone) instruction.sources[2] = Constant(number % 16, type);
}

void AddHighHalves(Instruction& instruction, u32 op_sel_hi, u32 neg_hi) {
  for (int i = 0; i < kHighHalves; ++i) {
    if (!Is16Bit(instruction.sources[i].type)) continue;
    Operand& high = instruction.sources[kHighHalves + i] = instruction.sources[i];
    SelectHalf(high, Bit(op_sel_hi, i));
    SetSign(high, Bit(neg_hi, i), false);
  }
}

// Checks the modifiers against the opcode, and chooses the handler.
void Finish(Instruction& instruction) {
  const Opcode& opcode = *instruction.opcode;
  Require(instruction.sources[0].kind == Operand::kVector || !(opcode.traits & kReadsVector));
  if (opcode.traits & kReadsAcc) instruction.sources[0].index += kFirstAccVgpr;
  for (Operand& source : instruction.sources) {
    if (!Is16Bit(source.type) || source.width == 8) continue;
    source.width = 16;
    source.sign_extend = source.type == Type::kI16;
  }
  if (!opcode.compute) {
    Require(!instruction.clamp && !instruction.omod);
    return;
  }
  instruction.compute = opcode.compute;
  if (instruction.clamp && !IsFloat(opcode.result)) {
    Require(opcode.compute_clamped);
    instruction.compute = opcode.compute_clamped;
    instruction.clamp = false;
  }
  Require(opcode.result == Type::kF32 || !instruction.omod);
  ChooseLanewiseHandler(instruction);
}

void DecodeSdwa(Instruction& instruction, bool is_comparison, u32 vsrc1) {
  const u32 word = instruction.words[1];
  const Opcode& opcode = *instruction.opcode;
  Require(!(opcode.traits & (kAccumulates | kBothHalves)));
  const u32 registers[] = {Bits(word, 7, 0), vsrc1};
  for (int i = 0; i < 2 && opcode.sources[i] != Type::kNone; ++i) {
    const u32 field = word >> (16 + 8 * i);
    Operand& source = instruction.sources[i];
    source = Source(registers[i] + (Bit(field, 7) ? 0 : kFirstVgprCode), opcode.sources[i]);
    SelectSdwa(source, Bits(field, 2, 0), Bit(field, 3));
    SetSign(source, Bit(field, 4), Bit(field, 5));
  }
  if (is_comparison) {
    if (Bit(word, 15)) instruction.mask_result = Bits(word, 14, 8);
    return;
  }
  constexpr u32 kUnusedSext = 1, kUnusedPreserve = 2, kDword = 6;
  const u32 selector = Bits(word, 10, 8), unused = Bits(word, 12, 11);
  Require(unused <= kUnusedPreserve);
  SelectSdwa(instruction.result, selector, selector != kDword && unused == kUnusedSext);
  instruction.result.keep_rest = selector != kDword && unused == kUnusedPreserve;
  instruction.clamp = Bit(word, 13);
  instruction.omod = Bits(word, 15, 14);
}

// The handler moves the first source's lanes into the spare row, and reads them there.
void DecodeDpp(Instruction& instruction) {
  const u32 word = instruction.words[1];
  const Opcode& opcode = *instruction.opcode;
  Require(!Is64Bit(opcode.sources[0]) && !Is64Bit(opcode.result));
  Require(IsDppControl(Bits(word, 16, 8)));
  Mask enabled = 0;
  for (int l = 0; l < kLanes; ++l) {
    enabled |= Mask(Bit(word, 28 + l / 16) && Bit(word, 24 + l / 4 % 4)) << l;
  }
  instruction.dpp = {u8(word), Bit(word, 19), u16(Bits(word, 16, 8)), enabled};
  instruction.sources[0] = Vgpr(kSpareRow, opcode.sources[0]);
  SetSign(instruction.sources[0], Bit(word, 20), Bit(word, 21));
  SetSign(instruction.sources[1], Bit(word, 22), Bit(word, 23));
}

void DecodeMatrix(Instruction& instruction) {
  const auto [first, second] = instruction.words;
  Require(!Bit(first, 15));
  for (int i = 0; i < 3; ++i) {
    Operand& source = instruction.sources[i];
    Require(source.kind == Operand::kVector);
    if (i == 2 || Bit(second, 27 + i)) source.index += kFirstAccVgpr;
  }
  instruction.matrix = {u8(Bits(first, 10, 8)), u8(Bits(first, 14, 11)), u8(Bits(second, 31, 29))};
}

u32 SourceCode(const Instruction& instruction, int i) {
  return Bits(instruction.words[1], 9 * i + 8, 9 * i);
}

}  // namespace

void DecodeVop32(Target target, Instruction& instruction) {
  const u32 word = instruction.words[0];
  const u32 top = Bits(word, 30, 25), vsrc1 = Bits(word, 16, 9), src0 = Bits(word, 8, 0);
  const Encoding encoding = top == 0x3f ? kVop1 : top == 0x3e ? kVopc : kVop2;
  const u32 number = encoding == kVop1 ? vsrc1 : encoding == kVopc ? Bits(word, 24, 17) : top;
  const Opcode& opcode = LookUp(target, encoding, number, instruction);
  const bool has_literal = opcode.traits & (kLiteralFactor | kLiteralAddend);
  Operand* sources = instruction.sources;

  SetResult(instruction, Bits(word, 24, 17));
  instruction.mask_result = kVcc;
  if (encoding != kVop1) sources[1] = Vgpr(vsrc1, opcode.sources[1]);
  if (encoding == kVopc) SetCondition(instruction, number);
  if (opcode.sources[2] == Type::kMask) sources[2] = Sgpr(kVcc, Type::kMask);
  if (has_literal) sources[2] = SourceOrLiteral(kLiteralCode, opcode.sources[2], instruction);
  if (opcode.traits & kLiteralFactor) std::swap(sources[1], sources[2]);

  if (src0 == kSdwaCode || src0 == kDppCode) {
    instruction.size = 8;
    Require(opcode.compute && !has_literal);
  }
  if (src0 == kSdwaCode) {
    DecodeSdwa(instruction, encoding == kVopc, vsrc1);
  } else if (src0 == kDppCode) {
    Require(encoding != kVopc);
    DecodeDpp(instruction);
  } else {
    sources[0] = SourceOrLiteral(src0, opcode.sources[0], instruction);
  }
  if (opcode.traits & kBothHalves) {
    Require(!sources[0].modified() && !sources[1].modified());
    AddHighHalves(instruction, 0b111, 0);
  }
  Finish(instruction);
  if (src0 == kDppCode) instruction.execute = ExecuteDpp;
}

void DecodeVop3(Target target, Instruction& instruction) {
  const auto [first, second] = instruction.words;
  // The opcodes of the 32-bit encodings come first.
  const u32 number = Bits(first, 25, 16);
  const Opcode& opcode = number < 0x100   ? LookUp(target, kVopc, number, instruction)
                         : number < 0x140 ? LookUp(target, kVop2, number - 0x100, instruction)
                         : number < 0x1c0 ? LookUp(target, kVop1, number - 0x140, instruction)
                                          : LookUp(target, kVop3, number, instruction);
  Require(!(opcode.traits & (kLiteralFactor | kLiteralAddend | kBothHalves)));
  const bool is_comparison = number < 0x100;
  const bool is_vop3b = !is_comparison && opcode.traits & kWritesMask;
  const u32 absolute = is_vop3b ? 0 : Bits(first, 10, 8);
  const u32 op_sel = is_vop3b ? 0 : Bits(first, 14, 11);
  Require(!op_sel || opcode.traits & kOpSel);

  for (int i = 0; i < 3; ++i) {
    instruction.sources[i] = Source(SourceCode(instruction, i), opcode.sources[i]);
  }
  instruction.sources[3] = Source(kVcc, opcode.sources[3]);
  SetResult(instruction, Bits(first, 7, 0));
  if (is_comparison) SetCondition(instruction, number);
  if (opcode.traits & kWritesMask) {
    instruction.mask_result = is_vop3b ? Bits(first, 14, 8) : Bits(first, 7, 0);
    Require(instruction.mask_result < kScc);
  }
  for (int i = 0; i < 4; ++i) {
    Operand& operand = i < 3 ? instruction.sources[i] : instruction.result;
    if (i < 3) SetSign(operand, Bit(second, 29 + i), Bit(absolute, i));
    if (!Bit(op_sel, i)) continue;
    Require(Is16Bit(operand.type));
    SelectHalf(operand, true);
  }
  instruction.clamp = Bit(first, 15);
  instruction.omod = Bits(second, 28, 27);
  Finish(instruction);
}

void DecodeVop3p(Target target, Instruction& instruction) {
  const auto [first, second] = instruction.words;
  const Opcode& opcode = LookUp(target, kVop3p, Bits(first, 22, 16), instruction);
  const u32 op_sel = Bits(first, 13, 11), op_sel_hi = Bits(second, 28, 27) | Bit(first, 14) << 2;
  const u32 neg_lo = Bits(second, 31, 29), neg_hi = Bits(first, 10, 8);
  const bool mixed = opcode.traits & kMixed;

  for (int i = 0; i < 3; ++i) {
    const Type type = mixed && Bit(op_sel_hi, i) ? Type::kF16 : opcode.sources[i];
    instruction.sources[i] = Source(SourceCode(instruction, i), type);
  }
  SetResult(instruction, Bits(first, 7, 0));
  if (opcode.traits & kMatrix) return DecodeMatrix(instruction);

  for (int i = 0; i < 3; ++i) {
    Operand& source = instruction.sources[i];
    if (Is16Bit(source.type)) {
      SelectHalf(source, Bit(op_sel, i));
    } else {
      Require(mixed || !Bit(op_sel, i));
    }
    SetSign(source, Bit(neg_lo, i), mixed && Bit(neg_hi, i));
  }
  if (opcode.traits & kBothHalves) {
    AddHighHalves(instruction, op_sel_hi, neg_hi);
  } else {
    Require(mixed || !neg_hi);
  }
  instruction.clamp = Bit(first, 15);
  Finish(instruction);
}

}  // namespace isa
