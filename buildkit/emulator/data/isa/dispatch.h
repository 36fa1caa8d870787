// Runs gfx906 and gfx908 machine code on the CPU. This is all that the queues need of it.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace isa {

enum class Target { kGfx906, kGfx908 };

// Flat addresses in these 4 GiB windows mean a workgroup's LDS and a work-item's scratch memory.
// The driver must report the same apertures to the runtime.
inline constexpr uint64_t kLdsAperture = 1ull << 48;
inline constexpr uint64_t kScratchAperture = 2ull << 48;

// The addresses from begin up to, but without, end.
struct Region {
  uint64_t begin = 0;
  uint64_t end = 0;
};

struct Launch {
  Target target;
  const void* packet;  // the 64 bytes of an hsa_kernel_dispatch_packet_t, in the queue's ring
  uint64_t queue;      // the address of its amd_queue_t
  uint64_t dispatch_id;
  // The allocation that holds an address, or an empty region if the GPU may not touch it. Several
  // threads call this at once, and remember its answers until the launch ends.
  std::function<Region(uint64_t address)> region_at;
  std::chrono::steady_clock::time_point deadline;
  unsigned threads;  // the most that may run workgroups, the caller's included
};

struct Fault {
  std::string kernel;  // its mangled name
  std::string reason;  // such as "unknown instruction 0xd3c00000 at offset 0x40"
};

// Runs every workgroup of the launch, or stops at the first fault. Queues may call this at once.
std::optional<Fault> Dispatch(const Launch& launch);

}  // namespace isa
