// The requests that libdrm makes of a card's render node. It learns the card's name by them.
#pragma once

#include <cstdint>

#include "machine.h"

namespace driver {

// GB_ADDR_CONFIG, the layout of image tiles, as Vega has it. The runtime reads it at its start.
inline constexpr uint32_t kAddressConfiguration = 0x2a114042;

// Returns 0 or a negated errno.
int ServeDrm(const Card& card, unsigned request, void* arguments);

}  // namespace driver
