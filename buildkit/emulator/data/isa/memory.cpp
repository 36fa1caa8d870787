#include "memory.h"

#include <cinttypes>

#include "wave.h"

namespace isa {

Region Memory::RegionAt(u64 address) {
  for (const Region& region : known_) {
    if (address - region.begin < region.end - region.begin) return region;
  }
  return known_[learned_++ % kRemembered] = launch_.region_at(address);
}

bool Memory::Contains(u64 address, u64 bytes) {
  // Allocations may adjoin.
  for (u64 reached = address; reached - address < bytes;) {
    const Region region = RegionAt(reached);
    if (region.end <= reached) return false;
    reached = region.end;
  }
  return true;
}

u8* Memory::Checked(u64 address, u64 bytes) {
  if (!Contains(address, bytes)) {
    Stop("an access to %" PRIu64 " bytes at 0x%" PRIx64 " is outside the program's memory", bytes,
         address);
  }
  return reinterpret_cast<u8*>(address);
}

}  // namespace isa
