// Tells the encodings apart, and decodes the scalar and memory ones.
#include "decoder.h"

#include "fields.h"
#include "wave.h"

namespace isa {
namespace {

// SOP1's and SOPK's destination is also a source, for the instructions that change it in place.
void DecodeScalar(Target target, Instruction& instruction) {
  const u32 word = instruction.words[0];
  const u32 destination = Bits(word, 22, 16);
  const auto operands = [&](Encoding encoding, u32 number, u32 source0, u32 source1) {
    const Opcode& opcode = LookUp(target, encoding, number, instruction);
    instruction.result = Sgpr(destination, opcode.result);
    instruction.sources[0] = SourceOrLiteral(source0, opcode.sources[0], instruction);
    instruction.sources[1] = SourceOrLiteral(source1, opcode.sources[1], instruction);
  };
  instruction.immediate = i16(word);
  if (Bits(word, 31, 23) == 0x17f) {
    LookUp(target, kSopp, Bits(word, 22, 16), instruction);
  } else if (Bits(word, 31, 23) == 0x17e) {
    operands(kSopc, Bits(word, 22, 16), Bits(word, 7, 0), Bits(word, 15, 8));
  } else if (Bits(word, 31, 23) == 0x17d) {
    operands(kSop1, Bits(word, 15, 8), Bits(word, 7, 0), destination);
  } else if (Bits(word, 31, 28) == 0xb) {
    constexpr u32 kSetregImm32 = 20;
    const u32 number = Bits(word, 27, 23);
    operands(kSopk, number, number == kSetregImm32 ? kLiteralCode : destination, 0);
    const Type type = instruction.opcode->sources[1];
    instruction.sources[1] = Constant(type == Type::kI32 ? i16(word) : u16(word), type);
  } else {
    operands(kSop2, Bits(word, 29, 23), Bits(word, 7, 0), Bits(word, 15, 8));
  }
}

void DecodeSmem(Target target, Instruction& instruction) {
  const auto [first, second] = instruction.words;
  LookUp(target, kSmem, Bits(first, 25, 18), instruction);
  const bool has_immediate = Bit(first, 17), has_soffset = Bit(first, 14);
  instruction.result = Sgpr(Bits(first, 12, 6));
  instruction.sources[kScalarBase] = Sgpr(2 * Bits(first, 5, 0));
  if (has_immediate) instruction.immediate = SignExtend(second, 21);
  if (has_soffset) {
    instruction.sources[kScalarOffset] = Sgpr(Bits(second, 31, 25));
  } else if (!has_immediate) {
    instruction.sources[kScalarOffset] = Sgpr(Bits(second, 6, 0));
  }
}

void DecodeDs(Target target, Instruction& instruction) {
  const auto [first, second] = instruction.words;
  const Opcode& opcode = LookUp(target, kDs, Bits(first, 24, 17), instruction);
  Require(Bit(first, 16) == bool(opcode.traits & kGlobalSync));
  instruction.immediate = Bits(first, 15, 0);
  instruction.sources[kAddress] = Vgpr(Bits(second, 7, 0));
  instruction.sources[kData] = Vgpr(Bits(second, 15, 8));
  instruction.sources[kData2] = Vgpr(Bits(second, 23, 16));
  if (opcode.result != Type::kNone) instruction.result = Vgpr(Bits(second, 31, 24));
}

void SetData(Instruction& instruction, u32 data, u32 destination, bool glc, bool to_lds) {
  const Access& access = instruction.opcode->access;
  instruction.sources[kData] = Vgpr(data);
  instruction.sources[kData2] = Vgpr(data + access.bytes / 4);
  if (access.kind == Access::kLoad || (access.kind == Access::kAtomic && glc)) {
    Require(!(instruction.opcode->traits & kGfx908Only));  // its float atomics return nothing
    instruction.result = Vgpr(to_lds ? kSpareRow : destination);
  }
  instruction.to_lds = to_lds;
  Require(!to_lds ||
          (access.kind == Access::kLoad && access.bytes <= 4 && access.half == Access::kWhole));
}

void DecodeFlat(Target target, Instruction& instruction) {
  const auto [first, second] = instruction.words;
  constexpr u32 kOff = 0x7f;
  const u32 segment = Bits(first, 15, 14), saddr = Bits(second, 22, 16);
  Require(segment < 3);
  const auto encoding = Encoding(kFlat + segment);
  LookUp(target, encoding, Bits(first, 24, 18), instruction);
  instruction.immediate = encoding == kFlat ? Bits(first, 11, 0) : SignExtend(first, 13);
  instruction.sources[kAddress] = Vgpr(Bits(second, 7, 0));
  if (encoding != kFlat && saddr != kOff) instruction.sources[kScalarBase] = Sgpr(saddr);
  SetData(instruction, Bits(second, 15, 8), Bits(second, 31, 24), Bit(first, 16), Bit(first, 13));
}

void DecodeMubuf(Target target, Instruction& instruction) {
  const auto [first, second] = instruction.words;
  LookUp(target, kMubuf, Bits(first, 24, 18), instruction);
  Require(!Bit(first, 13) && !Bit(second, 23));  // IDXEN and TFE
  instruction.immediate = Bits(first, 11, 0);
  instruction.offen = Bit(first, 12);

  instruction.sources[kAddress] = Vgpr(Bits(second, 7, 0));
  instruction.sources[kScalarBase] = Sgpr(4 * Bits(second, 20, 16));
  instruction.sources[kScalarOffset] = Source(Bits(second, 31, 24), Type::kU32);
  SetData(instruction, Bits(second, 15, 8), Bits(second, 15, 8), Bit(first, 14), Bit(first, 16));
}

void DecodeAny(Target target, Instruction& instruction) {
  const u32 word = instruction.words[0];
  if (!Bit(word, 31)) return DecodeVop32(target, instruction);
  if (!Bit(word, 30)) return DecodeScalar(target, instruction);
  instruction.size = 8;
  if (Bits(word, 31, 23) == 0x1a7) return DecodeVop3p(target, instruction);
  switch (Bits(word, 31, 26)) {
    case 0x30:
      return DecodeSmem(target, instruction);
    case 0x34:
      return DecodeVop3(target, instruction);
    case 0x36:
      return DecodeDs(target, instruction);
    case 0x37:
      return DecodeFlat(target, instruction);
    case 0x38:
      return DecodeMubuf(target, instruction);
    default:
      throw NotEmulated();
  }
}

}  // namespace

Instruction Decode(Target target, u32 first, u32 second) {
  Instruction instruction;
  instruction.words[0] = first;
  instruction.words[1] = second;
  try {
    DecodeAny(target, instruction);
  } catch (NotEmulated) {
    instruction.execute = nullptr;
  }
  return instruction;
}

}  // namespace isa
