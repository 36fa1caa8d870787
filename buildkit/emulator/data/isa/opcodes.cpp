#include "opcodes.h"

#include <cassert>

namespace isa {
namespace {

Type Narrowed(Type type) {
  if (type == Type::kU32) return Type::kU16;
  if (type == Type::kI32) return Type::kI16;
  return type == Type::kF32 ? Type::kF16 : type;
}

}  // namespace

Behaviour Behaviour::With(u32 more_traits) const {
  Behaviour changed = *this;
  changed.traits |= more_traits;
  return changed;
}

Behaviour Behaviour::Narrow(unsigned operands) const {
  Behaviour changed = *this;
  if (operands & kResult) changed.result = Narrowed(result);
  for (int i = 0; i < kMaxSources; ++i) {
    if (operands & kSource0 << i) changed.sources[i] = Narrowed(sources[i]);
  }
  return changed;
}

// Never destroyed, since a queue may still run while the program exits.
const OpcodeTable& OpcodeTable::Get() {
  static const OpcodeTable* const table = [] {
    auto* made = new OpcodeTable;
    for (auto add : {AddScalarAlu, AddScalarControl, AddScalarMemory, AddVectorInteger,
                     AddVectorFloat, AddVectorDivide, AddVectorConvert, AddVectorCompare,
                     AddDotProducts, AddCrossLane, AddMatrix, AddDataShare, AddVectorMemory}) {
      add(*made);
    }
    return made;
  }();
  return *table;
}

void OpcodeTable::Add(Encoding encoding, u32 number, std::string_view name,
                      const Behaviour& behaviour) {
  assert(!rows_[encoding][number]);
  auto* opcode = new Opcode{behaviour, {}};
  name.copy(opcode->name, sizeof opcode->name - 1);
  rows_[encoding][number] = opcode;
}

}  // namespace isa
