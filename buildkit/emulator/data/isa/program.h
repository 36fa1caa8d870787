// A kernel's code, decoded once, as far as waves have come.
#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "instruction.h"
#include "memory.h"

namespace isa {

class Program {
 public:
  // The same program for every launch, until other code is loaded in its place.
  static std::shared_ptr<Program> Of(Target target, u64 entry, Memory& memory);

  explicit Program(Target target) : target_(target) {}

  // The instructions that it can fall through to lie behind it.
  const Instruction* At(u64 address, Memory& memory);

 private:
  // Instructions up to one that never falls through, and the words that they were made from.
  struct Run {
    std::vector<Instruction> instructions;
    std::vector<u32> words;
  };

  Run DecodeRun(u64 address, Memory& memory) const;
  bool IsCurrent(Memory& memory);

  const Target target_;
  std::mutex mutex_;
  std::vector<Run> runs_;
  std::unordered_map<u64, const Instruction*> by_address_;
};

}  // namespace isa
