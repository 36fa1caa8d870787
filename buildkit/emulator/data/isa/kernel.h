// What a dispatch packet and its kernel descriptor say, as the HSA and AMDGPU ABIs lay them out.
#pragma once

#include <string>

#include "lanes.h"
#include "memory.h"

namespace isa {

struct DispatchPacket {
  u16 header;
  u16 setup;
  u16 workgroup_size[3];
  u16 reserved0;
  u32 grid_size[3];  // in work-items
  u32 private_segment_size;
  u32 group_segment_size;
  u64 kernel_object;  // the address of the descriptor
  u64 kernarg_address;
  u64 reserved1;
  u64 completion_signal;
};
static_assert(sizeof(DispatchPacket) == 64);

struct KernelDescriptor {
  u32 group_segment_fixed_size;
  u32 private_segment_fixed_size;
  u32 kernarg_size;
  u32 reserved0;
  i64 kernel_code_entry_byte_offset;
  u32 reserved1[6];
  u32 compute_pgm_rsrc1;
  u32 compute_pgm_rsrc2;
  u16 kernel_code_properties;
  u16 reserved2[3];
};
static_assert(sizeof(KernelDescriptor) == 64);

// The symbol of the descriptor at this address, or the address itself if it has none.
std::string KernelName(u64 descriptor, Memory& memory);

}  // namespace isa
