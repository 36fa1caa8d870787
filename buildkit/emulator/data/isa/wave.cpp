#include "wave.h"

#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <stdexcept>

#include "instruction.h"

namespace isa {
namespace {

// With s_set_gpr_idx_on, M0 is added to the numbers of a vector instruction's VGPRs.
void ExecuteIndexed(Wave& wave, const Instruction& instruction) {
  if (!instruction.compute) return instruction.execute(wave, instruction);
  Instruction indexed = instruction;
  for (int i = 0; i < 4; ++i) {
    Operand& operand = i < 3 ? indexed.sources[i] : indexed.result;
    if (operand.kind != Operand::kVector || !Bit(wave.sgpr[kM0], 12 + i)) continue;
    if (instruction.opcode->traits & kBothHalves) Stop("indexing packed operands is not emulated");
    operand.index += u8(wave.sgpr[kM0]);
    if (operand.index >= kFirstAccVgpr) Stop("M0 points past the VGPRs");
  }
  indexed.execute(wave, indexed);
}

}  // namespace

void Stop(const char* format, ...) {
  char reason[256];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(reason, sizeof reason, format, arguments);
  va_end(arguments);
  throw std::runtime_error(reason);
}

void Wave::Run(u64 entry) {
  constexpr int kJumpsPerTurn = 1000;
  state = State::kRunning;
  jumps_left = kJumpsPerTurn;
  const Instruction* instruction = next;
  try {
    while (state == State::kRunning) {
      instruction = next++;
      if (indexing) [[unlikely]] {
        ExecuteIndexed(*this, *instruction);
      } else {
        instruction->execute(*this, *instruction);
      }
    }
  } catch (const std::runtime_error& fault) {
    const i64 offset = instruction->address - entry;
    if (!instruction->opcode) Stop("%s (at offset %" PRId64 ")", fault.what(), offset);
    Stop("%s (%s at offset %" PRId64 ")", fault.what(), instruction->opcode->name, offset);
  }
}

}  // namespace isa
