// The four ways in which vector memory instructions find their addresses.
#pragma once

#include "instruction.h"

namespace isa {

void AccessFlat(Wave& wave, const Instruction& instruction);
void AccessGlobal(Wave& wave, const Instruction& instruction);
void AccessScratch(Wave& wave, const Instruction& instruction);
void AccessBuffer(Wave& wave, const Instruction& instruction);

}  // namespace isa
