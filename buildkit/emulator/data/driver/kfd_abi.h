// The requests that /dev/kfd serves here, laid out as in the kernel's kfd_ioctl.h at version 1.14.
// A toolchain's copy of that header may be older, or missing.
#pragma once

#include <cstdint>

namespace driver::kfd {

inline constexpr uint32_t kMajorVersion = 1;
// The first with event ages. Later ones would promise shared buffers and virtual memory handles.
inline constexpr uint32_t kMinorVersion = 14;

enum Request : unsigned {
  kGetVersion = 0x01,
  kCreateQueue = 0x02,
  kDestroyQueue = 0x03,
  kSetMemoryPolicy = 0x04,
  kGetClockCounters = 0x05,
  kUpdateQueue = 0x07,
  kCreateEvent = 0x08,
  kDestroyEvent = 0x09,
  kSetEvent = 0x0a,
  kResetEvent = 0x0b,
  kWaitEvents = 0x0c,
  kSetScratchBacking = 0x11,
  kGetTileConfig = 0x12,
  kSetTrapHandler = 0x13,
  kGetApertures = 0x14,
  kAcquireVm = 0x15,
  kAllocateMemory = 0x16,
  kFreeMemory = 0x17,
  kMapMemory = 0x18,
  kUnmapMemory = 0x19,
  kSetCuMask = 0x1a,
  kAllocateQueueGws = 0x1e,
  kSharedMemory = 0x20,
  kSetXnackMode = 0x21,
  kAvailableMemory = 0x23,
  kRuntimeEnable = 0x25,
};

struct Version {
  uint32_t major, minor;
};

struct ClockCounters {
  uint64_t gpu, cpu, system, system_frequency;
};

struct TileConfig {
  uint64_t tiles, macro_tiles;
  uint32_t tile_count, macro_tile_count, gpu_id, address_configuration, banks, ranks;
};

struct Aperture {
  uint64_t lds_base, lds_limit, scratch_base, scratch_limit, memory_base, memory_limit;
  uint32_t gpu_id, padding;
};

struct Apertures {
  Aperture* apertures;
  uint32_t count;
};

struct XnackMode {
  int32_t enabled;  // negative to ask
};

struct RuntimeEnable {
  uint64_t debugger_data;
  uint32_t mode, capabilities;
};

// Queues

enum QueueType : uint32_t { kPm4 = 0, kSdma = 1, kAql = 2, kSdmaOverXgmi = 3 };

struct CreateQueue {
  uint64_t ring, write_pointer, read_pointer, doorbell_offset;
  uint32_t ring_bytes, gpu_id;
  QueueType type;
  uint32_t percentage, priority, queue_id;
};

struct UpdateQueue {
  uint64_t ring;
  uint32_t queue_id, ring_bytes, percentage, priority;
};

struct QueueId {
  uint32_t queue_id;
};

struct QueueGws {
  uint32_t queue_id, count, first;
};

// Events

inline constexpr uint32_t kSignalEvent = 0;
inline constexpr uint32_t kDebugEvent = 5;
inline constexpr uint32_t kSignalEventLimit = 4096;
inline constexpr uint32_t kWaitForever = UINT32_MAX;

struct CreateEvent {
  uint64_t page_offset;
  uint32_t trigger_data, type, auto_reset, node_id, event_id, slot;
};

struct EventId {
  uint32_t event_id;
};

struct EventData {
  uint64_t last_age;  // of a signal event; zero if the caller keeps no ages
  uint64_t exception_data[3];
  uint64_t extension;
  uint32_t event_id, padding;
};
static_assert(sizeof(EventData) == 48);

enum WaitResult : uint32_t { kComplete = 0, kTimedOut = 1, kFailed = 2 };

struct WaitEvents {
  EventData* events;
  uint32_t count, wait_for_all, milliseconds;
  WaitResult result;
};

// Memory

inline constexpr uint32_t kVideoMemory = 1 << 0;
inline constexpr uint32_t kUserPointer = 1 << 2;

struct AllocateMemory {
  uint64_t address, size, handle;
  uint64_t mmap_offset;  // for kUserPointer, the caller's address of the pages
  uint32_t gpu_id, flags;
};

struct FreeMemory {
  uint64_t handle;
};

struct MapMemory {
  uint64_t handle;
  const uint32_t* gpu_ids;
  uint32_t count, done;
};

struct AvailableMemory {
  uint64_t bytes;
  uint32_t gpu_id;
};

enum SharedOperation : uint32_t { kSetAttributes = 0, kGetAttributes = 1 };
enum AttributeType : uint32_t { kAccess = 2, kAccessInPlace = 3, kNoAccess = 4 };

struct Attribute {
  AttributeType type;
  uint32_t value;
};

// The kernel calls this SVM: ordinary memory of the process, which a card uses at its own address.
struct SharedMemory {
  uint64_t address, size;
  SharedOperation operation;
  uint32_t attribute_count;  // that many follow this structure
};

}  // namespace driver::kfd
