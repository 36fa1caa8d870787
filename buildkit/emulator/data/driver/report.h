// What the virtual card tells the user.
#pragma once

#include <cstdint>
#include <string>

namespace driver {

// Ends the process, as a fault on a real card would.
[[noreturn]] void Stop(const std::string& reason);

// Says, once for each text, that a request is not served. Returns the driver's error for it.
int Refuse(const std::string& request);

std::string Hex(uint64_t number);

}  // namespace driver
