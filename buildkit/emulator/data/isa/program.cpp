#include "program.h"

#include <cinttypes>
#include <map>

#include "decoder.h"
#include "wave.h"

namespace isa {
namespace {

// An unknown instruction is a fault only for a wave that reaches it.
void StopAtUnknown(Wave&, const Instruction& instruction) {
  const char* what = instruction.opcode ? "unknown operand or modifier in" : "unknown instruction";
  if (instruction.size == 4) Stop("%s 0x%08x", what, instruction.words[0]);
  Stop("%s 0x%08x 0x%08x", what, instruction.words[0], instruction.words[1]);
}

void StopOutside(Wave&, const Instruction& instruction) {
  Stop("the code at 0x%" PRIx64 " is outside the program's memory", instruction.address);
}

u32 WordAt(u64 address, Memory& memory) {
  u32 word = 0;
  if (memory.Contains(address, 4)) std::memcpy(&word, reinterpret_cast<void*>(address), 4);
  return word;
}

}  // namespace

std::shared_ptr<Program> Program::Of(Target target, u64 entry, Memory& memory) {
  // Never destroyed, since a queue may still run while the program exits.
  static auto& programs = *new std::map<std::pair<Target, u64>, std::shared_ptr<Program>>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  std::shared_ptr<Program>& program = programs[{target, entry}];
  if (!program || !program->IsCurrent(memory)) program = std::make_shared<Program>(target);
  return program;
}

const Instruction* Program::At(u64 address, Memory& memory) {
  const std::lock_guard lock(mutex_);
  if (!by_address_.contains(address)) {
    for (const Instruction& decoded : runs_.emplace_back(DecodeRun(address, memory)).instructions) {
      by_address_.emplace(decoded.address, &decoded);
    }
  }
  return by_address_[address];
}

Program::Run Program::DecodeRun(u64 address, Memory& memory) const {
  Run run;
  while (true) {
    Instruction& instruction = run.instructions.emplace_back(
        Decode(target_, WordAt(address, memory), WordAt(address + 4, memory)));
    instruction.address = address;
    if (!memory.Contains(address, instruction.size)) {
      instruction = {};
      instruction.execute = StopOutside;
      instruction.address = address;
      return run;
    }
    run.words.insert(run.words.end(), instruction.words, instruction.words + instruction.size / 4);
    if (!instruction.execute) {
      instruction.execute = StopAtUnknown;
      return run;
    }
    if (instruction.opcode->traits & kNeverFallsThrough) return run;
    address += instruction.size;
  }
}

bool Program::IsCurrent(Memory& memory) {
  const std::lock_guard lock(mutex_);
  for (const Run& run : runs_) {
    const u64 address = run.instructions.front().address, bytes = 4 * run.words.size();
    if (run.instructions.back().execute == StopOutside || !memory.Contains(address, bytes) ||
        std::memcmp(reinterpret_cast<void*>(address), run.words.data(), bytes)) {
      return false;
    }
  }
  return true;
}

}  // namespace isa
