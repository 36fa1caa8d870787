// Turns machine code into instructions.
#pragma once

#include "dispatch.h"
#include "instruction.h"

namespace isa {

// `second` is the word behind `first`, whether or not the instruction is that long. The result has
// no handler if the target lacks the instruction, or if anything in it is not emulated.
Instruction Decode(Target target, u32 first, u32 second);

}  // namespace isa
