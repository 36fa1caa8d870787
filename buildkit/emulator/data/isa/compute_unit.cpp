#include "compute_unit.h"

#include <algorithm>
#include <array>

namespace isa {
namespace {

using Triple = std::array<u32, 3>;

constexpr u64 RoundUp(u64 value, u64 granule) { return (value + granule - 1) / granule * granule; }

u32 InitialMode(u32 rsrc1) {
  return Bits(rsrc1, 19, 12) | (Bit(rsrc1, 21) ? mode::kDx10Clamp : 0) |
         (Bit(rsrc1, 23) ? mode::kIeee : 0) | (Bit(rsrc1, 26) ? mode::kFp16Overflow : 0);
}

// Each wave gets a descriptor of its own scratch memory, and so an offset of zero.
std::array<u32, 4> ScratchDescriptor(u64 base) {
  constexpr u32 kSwizzle = 1u << 31, kIndexStride64 = 3 << 21, kAddLane = 1 << 23;
  return {u32(base), u32(base >> 32) | kSwizzle, ~0u, kIndexStride64 | kAddLane};
}

// The kernel's descriptor says which of these values it wants. They lie in this order.
void SetInitialSgprs(Wave& wave, const Grid& grid, const Triple& id, int index, int waves) {
  const u32 wanted = grid.descriptor.kernel_code_properties;
  const u32 rsrc2 = grid.descriptor.compute_pgm_rsrc2;
  const u64 scratch = reinterpret_cast<u64>(wave.scratch);
  int next = 0;
  const auto add = [&](bool enabled, auto value) {
    if (!enabled) return;
    wave.Set(next, value);
    next += sizeof value / 4;
  };
  add(Bit(wanted, 0), ScratchDescriptor(scratch));
  add(Bit(wanted, 1), grid.launch.packet);
  add(Bit(wanted, 2), grid.launch.queue);
  add(Bit(wanted, 3), grid.packet.kernarg_address);
  add(Bit(wanted, 4), grid.launch.dispatch_id);
  add(Bit(wanted, 5), scratch);
  add(Bit(wanted, 6), u32(wave.scratch_size / kLanes));
  next = Bits(rsrc2, 5, 1);
  for (int axis = 0; axis < 3; ++axis) add(Bit(rsrc2, 7 + axis), id[axis]);
  add(Bit(rsrc2, 10), u32(index == 0) << 31 | waves);
  add(Bit(rsrc2, 0), u32{0});
}

void SetWorkItemIds(Wave& wave, const Triple& size, u32 first) {
  u32 x = first % size[0], y = first / size[0] % size[1], z = first / size[0] / size[1];
  for (int l = 0; l < kLanes; ++l) {
    wave.vgpr[0][l] = x;
    wave.vgpr[1][l] = y;
    wave.vgpr[2][l] = z;
    if (++x < size[0]) continue;
    x = 0;
    if (++y < size[1]) continue;
    y = 0;
    ++z;
  }
}

}  // namespace

void ComputeUnit::Start(const Grid& grid, u64 workgroup, Memory& memory) {
  const DispatchPacket& packet = grid.packet;
  Triple id, size;
  for (int axis = 0; axis < 3; ++axis) {
    const u32 full = packet.workgroup_size[axis];
    id[axis] = workgroup % grid.Workgroups(axis);
    size[axis] = std::min(full, packet.grid_size[axis] - id[axis] * full);
    workgroup /= grid.Workgroups(axis);
  }
  const int items = size[0] * size[1] * size[2], waves = (items + kLanes - 1) / kLanes;
  // The hardware hands out both kinds of memory in granules.
  const u32 lds_size = RoundUp(packet.group_segment_size, 512);
  const u64 scratch_size = RoundUp(u64{packet.private_segment_size} * kLanes, 1024);
  scratch_.resize(std::max(scratch_.size(), waves * scratch_size));
  const Instruction* entry = grid.program->At(grid.entry(), memory);

  waves_ = std::span(slots_, waves);
  for (int i = 0; i < waves; ++i) {
    Wave& wave = waves_[i];
    wave.next = entry;
    wave.state = Wave::State::kYielded;
    wave.indexing = false;
    wave.mode = InitialMode(grid.descriptor.compute_pgm_rsrc1);
    wave.program = grid.program.get();
    wave.workgroups = grid.workgroups;
    wave.lds = lds_;
    wave.lds_size = lds_size;
    wave.scratch = scratch_.data() + i * scratch_size;
    wave.scratch_size = scratch_size;
    wave.sgpr[kScc] = 0;
    wave.Set(kExec, kAllLanes >> (kLanes - std::min(kLanes, items - i * kLanes)));
    SetInitialSgprs(wave, grid, id, i, waves);
    SetWorkItemIds(wave, size, i * kLanes);
  }
}

bool ComputeUnit::Run(const Grid& grid, Memory& memory) {
  using enum Wave::State;
  const auto any = [&](Wave::State state) {
    return std::ranges::any_of(waves_, [=](const Wave& wave) { return wave.state == state; });
  };
  for (Wave& wave : waves_) {
    wave.memory = &memory;
    if (wave.state == kAtGridBarrier) wave.state = kYielded;
  }
  while (!grid.stopped) {
    if (std::chrono::steady_clock::now() > grid.launch.deadline) {
      Stop("it was still running at the time limit");
    }
    // A barrier opens once every wave has reached it or ended.
    const Wave::State ready = any(kYielded) ? kYielded : kAtBarrier;
    if (ready == kAtBarrier && any(kAtGridBarrier)) return true;
    if (!any(ready)) break;
    for (Wave& wave : waves_) {
      if (wave.state == ready) wave.Run(grid.entry());
    }
  }
  return false;
}

}  // namespace isa
