// Runs one workgroup after another, on one thread.
#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "kernel.h"
#include "program.h"
#include "wave.h"

namespace isa {

inline constexpr u32 kMaxWorkgroupSize = 1024;
inline constexpr u32 kMaxLdsSize = 64 * 1024;
inline constexpr u32 kMaxPrivateSize = 128 * 1024;  // of scratch memory, for a work-item

// What all workgroups of a launch share.
struct Grid {
  u64 entry() const { return packet.kernel_object + descriptor.kernel_code_entry_byte_offset; }
  u64 Workgroups(int axis) const {
    return (u64{packet.grid_size[axis]} + packet.workgroup_size[axis] - 1) /
           packet.workgroup_size[axis];
  }

  const Launch& launch;
  DispatchPacket packet;
  KernelDescriptor descriptor = {};
  std::shared_ptr<Program> program = nullptr;
  u64 workgroups = 0;
  std::atomic<bool> stopped = false;
};

class ComputeUnit {
 public:
  // Workgroups are numbered along x first.
  void Start(const Grid& grid, u64 workgroup, Memory& memory);
  // Returns true if the workgroup waits at a barrier of the whole grid, which the next call passes.
  bool Run(const Grid& grid, Memory& memory);

 private:
  std::span<Wave> waves_;
  Wave slots_[kMaxWorkgroupSize / kLanes];
  alignas(64) u8 lds_[kMaxLdsSize];
  std::vector<u8> scratch_;
};

}  // namespace isa
