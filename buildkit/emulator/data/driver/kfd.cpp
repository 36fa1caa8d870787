#include "kfd.h"

#include <algorithm>
#include <cerrno>

#include "../isa/dispatch.h"
#include "clock.h"
#include "drm.h"
#include "kfd_abi.h"
#include "machine.h"
#include "process.h"
#include "report.h"

namespace driver {
namespace {

// Converts to whichever request's arguments the callee takes.
struct Arguments {
  void* pointer;

  template <typename Request>
  operator Request&() const {
    return *static_cast<Request*>(pointer);
  }
};

int GetVersion(kfd::Version& version) {
  version = {kfd::kMajorVersion, kfd::kMinorVersion};
  return 0;
}

int GetClockCounters(kfd::ClockCounters& counters) {
  const uint64_t now = Ticks();
  counters = {.gpu = now, .cpu = now, .system = now, .system_frequency = kTicksPerSecond};
  return 0;
}

int GetTileConfig(kfd::TileConfig& config) {
  config.tile_count = config.macro_tile_count = 0;  // only chips before Vega have such tables
  config.address_configuration = kAddressConfiguration;
  config.banks = config.ranks = 0;
  return 0;
}

int GetApertures(kfd::Apertures& request) {
  const auto& cards = Machine::Get().cards();
  const uint32_t room = request.count;  // zero asks only for the number
  request.count = room ? std::min<size_t>(room, cards.size()) : cards.size();
  for (uint32_t i = 0; i < std::min(room, request.count); ++i) {
    request.apertures[i] = {
        .lds_base = isa::kLdsAperture,
        .lds_limit = isa::kLdsAperture + UINT32_MAX,
        .scratch_base = isa::kScratchAperture,
        .scratch_limit = isa::kScratchAperture + UINT32_MAX,
        .memory_base = 1 << 16,
        .memory_limit = (1ull << 47) - 1,
        .gpu_id = cards[i].gpu_id,
        .padding = 0,
    };
  }
  return 0;
}

// The interpreter cannot retry an access after a page fault.
int SetXnackMode(kfd::XnackMode& mode) {
  if (mode.enabled > 0) return -EPERM;
  mode.enabled = 0;
  return 0;
}

int EnableRuntime(kfd::RuntimeEnable& request) {
  request.capabilities = 0;
  return 0;
}

int AllocateGws(kfd::QueueGws& request) {
  request.first = 0;
  return 0;
}

}  // namespace

int ServeKfd(unsigned request, void* pointer) {
  const Arguments arguments{pointer};
  Process& process = Process::Get();
  // clang-format off
  switch (request) {
    case kfd::kGetVersion:       return GetVersion(arguments);
    case kfd::kGetClockCounters: return GetClockCounters(arguments);
    case kfd::kGetTileConfig:    return GetTileConfig(arguments);
    case kfd::kGetApertures:     return GetApertures(arguments);
    case kfd::kSetXnackMode:     return SetXnackMode(arguments);
    case kfd::kRuntimeEnable:    return EnableRuntime(arguments);

    case kfd::kAllocateMemory:   return process.memory.Allocate(arguments);
    case kfd::kFreeMemory:       return process.memory.Free(arguments);
    case kfd::kMapMemory:        return process.memory.Map(arguments, true);
    case kfd::kUnmapMemory:      return process.memory.Map(arguments, false);
    case kfd::kSharedMemory:     return process.memory.Share(arguments);
    case kfd::kAvailableMemory:  return process.memory.Available(arguments);

    case kfd::kCreateEvent:      return process.events.Create(arguments);
    case kfd::kDestroyEvent:     return process.events.Destroy(arguments);
    case kfd::kSetEvent:         return process.events.Set(arguments);
    case kfd::kResetEvent:       return process.events.Reset(arguments);
    case kfd::kWaitEvents:       return process.events.Wait(arguments);

    case kfd::kCreateQueue:      return process.queues.Create(arguments);
    case kfd::kUpdateQueue:      return process.queues.Update(arguments);
    case kfd::kDestroyQueue:     return process.queues.Destroy(arguments);
    case kfd::kAllocateQueueGws: return AllocateGws(arguments);

    // These set up what an interpreter does without: page tables, caches, compute units, a
    // handler for traps, and the hardware's scratch memory.
    case kfd::kAcquireVm:
    case kfd::kSetMemoryPolicy:
    case kfd::kSetCuMask:
    case kfd::kSetTrapHandler:
    case kfd::kSetScratchBacking: return 0;
  }
  // clang-format on
  return Refuse("KFD request " + Hex(request));
}

}  // namespace driver
