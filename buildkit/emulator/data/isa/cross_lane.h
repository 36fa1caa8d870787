// Data-parallel primitives (DPP), which let an instruction read another lane's value.
#pragma once

#include "lanes.h"

namespace isa {

bool IsDppControl(u32 control);

// Returns the lanes that found an active lane to read. The others get zero.
Mask MoveDpp(u32 control, const Row& from, Mask active, Row& to);

}  // namespace isa
