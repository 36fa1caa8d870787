// A decoded instruction.
#pragma once

#include "opcodes.h"

namespace isa {

struct Operand {
  enum Kind : u8 { kAbsent, kVector, kScalar, kConstant };

  Kind kind = kAbsent;
  Type type = Type::kNone;
  u16 index = 0;  // into Wave::vgpr or Wave::sgpr
  // The part of the register that SDWA, op_sel or a 16-bit type selects.
  u8 shift = 0;
  u8 width = 32;
  bool sign_extend : 1 = false;
  bool absolute : 1 = false;
  bool negate : 1 = false;
  bool keep_rest : 1 = false;  // of a destination
  u64 constant = 0;

  bool modified() const { return width != 32 || absolute || negate; }
};

// The places in Instruction::sources of a memory instruction's operands.
enum MemoryOperand { kAddress, kData, kData2, kScalarBase, kScalarOffset };

struct Instruction {
  Handler execute = nullptr;
  LaneFunction compute = nullptr;
  u32 mode_mask = 0;  // the bits of MODE that its result depends on
  i32 immediate = 0;  // SIMM16, or the offset of a memory instruction
  Operand result;
  Operand sources[kMaxSources];
  const Opcode* opcode = nullptr;

  u8 mask_result = 0;  // the first of two SGPRs
  bool clamp = false;
  u8 omod = 0;
  bool offen = false;
  bool to_lds = false;
  struct {
    u8 source;
    bool bound_ctrl;
    u16 control;
    Mask enabled;  // by row_mask and bank_mask
  } dpp = {};
  struct {
    u8 cbsz, abid, blgp;
  } matrix = {};

  u8 size = 4;
  u32 words[2] = {};
  u64 address = 0;
  mutable const Instruction* target = nullptr;  // of a branch, once it has been taken
};

}  // namespace isa
