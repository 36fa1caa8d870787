// Moves data between registers and memory, once an instruction has worked out its addresses.
#pragma once

#include <functional>

#include "instruction.h"
#include "wave.h"

namespace isa {

// Scratch memory interleaves the lanes' dwords.
inline constexpr int kScratchDwordStride = 4 * kLanes;

// Where each lane's bytes lie in this process.
struct alignas(64) Places {
  u64 addresses[kLanes];
  Mask lanes;  // the other active lanes are out of range: they load zero and store nothing
  bool interleaved = false;
};

void Load(const Access& access, const Places& places, Row* to, Mask active);
void Store(const Access& access, const Places& places, const Row* from);

// The instruction's load, store or atomic operation.
void Transfer(Wave& wave, const Instruction& instruction, const Places& places);

// The slow way, where a lane's bytes may not lie together. `locate` gives null if out of range.
void TransferBytewise(Wave& wave, const Instruction& instruction,
                      const std::function<u8*(int lane, int byte)>& locate);

// The places of `bytes` bytes at each lane's address plus `offset` in the workgroup's LDS.
Places InLds(const Wave& wave, const Row& addresses, u32 offset, u32 bytes);

}  // namespace isa
