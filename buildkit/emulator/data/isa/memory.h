// Keeps a kernel inside the program's memory.
#pragma once

#include "dispatch.h"
#include "lanes.h"

namespace isa {

// One thread's view of it, during one launch.
class Memory {
 public:
  explicit Memory(const Launch& launch) : launch_(launch) {}

  // Empty if the address is not the program's.
  Region RegionAt(u64 address);
  bool Contains(u64 address, u64 bytes);
  // Stops the launch unless all the bytes are the program's.
  u8* Checked(u64 address, u64 bytes);

 private:
  static constexpr int kRemembered = 16;

  const Launch& launch_;
  Region known_[kRemembered];
  unsigned learned_ = 0;
};

}  // namespace isa
