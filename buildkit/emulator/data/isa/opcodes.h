// The table of what each opcode means. Each instruction family adds its own rows.
#pragma once

#include <string_view>

#include "lanes.h"

namespace isa {

struct Instruction;
struct Wave;

enum Encoding : u8 {
  kSop1,
  kSop2,
  kSopc,
  kSopk,
  kSopp,
  kSmem,
  kVop1,
  kVop2,
  kVopc,
  kVop3,
  kVop3p,
  kDs,
  kFlat,
  kScratch,
  kGlobal,
  kMubuf,
};

// Lane functions see 16-bit values widened to 32 bits, f16 as float. Raw floats take a float's
// constants and modifiers, but are neither widened nor flushed.
enum class Type : u8 {
  kNone,
  kMask,
  kU16,
  kI16,
  kU32,
  kI32,
  kU64,
  kI64,
  kF16,
  kF32,
  kF64,
  kRawF16,
  kRawF32,
};

constexpr bool Is16Bit(Type type) {
  return type == Type::kU16 || type == Type::kI16 || type == Type::kF16 || type == Type::kRawF16;
}
constexpr bool Is64Bit(Type type) {
  return type == Type::kU64 || type == Type::kI64 || type == Type::kF64;
}
constexpr bool IsFloat(Type type) { return type >= Type::kF16; }

enum Trait : u32 {
  kGfx908Only = 1 << 0,
  kNeverFallsThrough = 1 << 1,
  kWritesMask = 1 << 2,     // a bit for each lane, to VCC or a pair of SGPRs
  kWritesExec = 1 << 3,     // that mask to EXEC too
  kAccumulates = 1 << 4,    // the destination is the third source
  kLiteralFactor = 1 << 5,  // v_madmk
  kLiteralAddend = 1 << 6,  // v_madak
  kOpSel = 1 << 7,          // VOP3's op_sel chooses halves of registers
  kKeepsOtherHalf = 1 << 8,
  kBothHalves = 1 << 9,  // the high halves of the sources follow as sources 3 to 5
  kPacked = 1 << 10,     // computed once for each half
  kMixed = 1 << 11,      // op_sel_hi says which sources are f16
  kWritesHighHalf = 1 << 12,
  kReadsAcc = 1 << 13,
  kWritesAcc = 1 << 14,
  kMatrix = 1 << 15,
  kWritesScalar = 1 << 16,
  kReadsVector = 1 << 17,  // the first source can only be a VGPR
  kGlobalSync = 1 << 18,   // of the DS instructions, the only ones for the global data share
};

// What a memory instruction moves for each lane.
struct Access {
  enum Kind : u8 { kNone, kLoad, kStore, kAtomic };
  enum Half : u8 { kWhole, kLow, kHigh };  // of the register, for the d16 forms
  using Update = u64 (*)(u64 old, u64 data, u64 data2);

  Kind kind = kNone;
  u8 bytes = 0;
  bool is_signed = false;
  Half half = kWhole;
  Update update = nullptr;
};

inline constexpr int kMaxSources = 6;

using Handler = void (*)(Wave&, const Instruction&);
// Computes all lanes. The result takes rows 0 and 1, and a mask's bits take kMaskRow.
using LaneFunction = void (*)(Row* result, const Row* const* sources);
inline constexpr int kMaskRow = 2;

// Sets of operands, for Behaviour::Narrow.
inline constexpr unsigned kResult = 1, kSource0 = 2, kSource1 = 4, kSources = 0x7e;

// Either a handler, or a lane function for the handlers in lanewise.cpp.
struct Behaviour {
  Handler execute = nullptr;
  Type result = Type::kNone;
  Type sources[kMaxSources] = {};
  u32 traits = 0;
  LaneFunction compute = nullptr;
  LaneFunction compute_clamped = nullptr;  // for an integer result with the clamp modifier
  Access access = {};

  Behaviour With(u32 more_traits) const;
  // The same computation on 16-bit operands.
  Behaviour Narrow(unsigned operands = kResult | kSources) const;
};

struct Opcode : Behaviour {
  char name[40];
};

class OpcodeTable {
 public:
  static const OpcodeTable& Get();

  void Add(Encoding encoding, u32 number, std::string_view name, const Behaviour& behaviour);
  const Opcode* Find(Encoding encoding, u32 number) const { return rows_[encoding][number]; }

 private:
  const Opcode* rows_[kMubuf + 1][1024] = {};
};

void AddScalarAlu(OpcodeTable& table);
void AddScalarControl(OpcodeTable& table);
void AddScalarMemory(OpcodeTable& table);
void AddVectorInteger(OpcodeTable& table);
void AddVectorFloat(OpcodeTable& table);
void AddVectorDivide(OpcodeTable& table);
void AddVectorConvert(OpcodeTable& table);
void AddVectorCompare(OpcodeTable& table);
void AddDotProducts(OpcodeTable& table);
void AddCrossLane(OpcodeTable& table);
void AddMatrix(OpcodeTable& table);
void AddDataShare(OpcodeTable& table);
void AddVectorMemory(OpcodeTable& table);

}  // namespace isa
