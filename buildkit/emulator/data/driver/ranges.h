// A set of addresses, kept as ranges that neither overlap nor touch.
#pragma once

#include <cstdint>
#include <map>

#include "../isa/dispatch.h"

namespace driver {

class Ranges {
 public:
  void Add(isa::Region added);
  void Remove(isa::Region removed);
  // The range that holds the address, or an empty one.
  isa::Region At(uint64_t address) const;

 private:
  std::map<uint64_t, uint64_t> ends_;  // by beginning
};

}  // namespace driver
