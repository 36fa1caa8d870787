// A compute queue. Its packets are those of the HSA specification, and two of AMD's own.
// They run strictly one after another, which every setting of their barrier bit allows.

#include <cxxabi.h>
#include <sched.h>

#include <algorithm>
#include <cstddef>

#include "../isa/dispatch.h"
#include "process.h"
#include "report.h"
#include "signals.h"

namespace driver {
namespace {

enum Type : uint8_t { kVendor = 0, kInvalid = 1, kDispatch = 2, kBarrierAnd = 3, kBarrierOr = 5 };
enum VendorFormat : uint8_t { kPm4Commands = 1, kBarrierValue = 2 };

constexpr uint64_t kWritePointerInQueue = 56;  // amd_queue_t::write_dispatch_id
constexpr uint8_t kPm4AcquireMemory = 0x58;

struct Barrier {
  const Signal* dependencies[5];
};

struct BarrierValue {
  const Signal* signal;
  int64_t reference, mask;
  Condition condition;
};

struct Pm4Jump {
  uint32_t address_low, address_high, control;  // the jump's header comes just before
};

struct Packet {
  std::atomic<Type> type;  // the runtime writes this last
  uint8_t fences;
  VendorFormat vendor_format;
  uint8_t rest_of_header[5];
  union {
    Barrier barrier;
    BarrierValue barrier_value;
    Pm4Jump jump;
    uint8_t body[48];
  };
  Signal* completion;
};
static_assert(sizeof(Packet) == 64 && offsetof(Packet, completion) == 56);

isa::Target TargetOf(const Card& card) {
  if (card.target_version == 90006) return isa::Target::kGfx906;
  if (card.target_version == 90008) return isa::Target::kGfx908;
  Stop("a kernel was sent to a GPU that is only listed. Only gfx906 and gfx908 run code");
}

unsigned UsableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

std::string Demangled(const std::string& name) {
  const char* plain = abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr);
  return plain ? plain : name;  // the process is about to end, so nothing is freed
}

void Dispatch(const Queue& queue, const Packet& packet, uint64_t id) {
  const isa::Launch launch{
      .target = TargetOf(queue.card),
      .packet = &packet,
      .queue = queue.layout.write_pointer - kWritePointerInQueue,
      .dispatch_id = id,
      .region_at =
          [&](uint64_t address) {
            return queue.process.memory.RegionAt(queue.card.gpu_id, address);
          },
      .deadline = Clock::now() + Machine::Get().time_limit(),
      .threads = UsableCores(),
  };
  if (const auto fault = isa::Dispatch(launch)) {
    Stop(fault->reason + ", in kernel " + Demangled(fault->kernel));
  }
}

// The runtime sends such commands to flush caches after it has loaded code, and we have none.
void CheckPm4(const Pm4Jump& jump) {
  const uint64_t address = jump.address_low | uint64_t{jump.address_high} << 32;
  const uint8_t opcode = *reinterpret_cast<const uint32_t*>(address) >> 8;
  if (opcode != kPm4AcquireMemory) Stop("unknown PM4 command " + Hex(opcode));
}

// False if the queue was destroyed while the packet waited.
bool Run(const Queue& queue, const Packet& packet, uint64_t id) {
  const auto& dependencies = packet.barrier.dependencies;
  const auto is_done = [](const Signal* signal) { return signal && signal->value == 0; };
  switch (const Type type = packet.type) {
    case kDispatch:
      Dispatch(queue, packet, id);
      return true;
    case kBarrierAnd:
      return std::ranges::all_of(dependencies, [&](const Signal* signal) {
        return !signal || queue.Await([&] { return is_done(signal); });
      });
    case kBarrierOr:
      return queue.Await([&] { return std::ranges::any_of(dependencies, is_done); });
    case kVendor:
      if (packet.vendor_format == kPm4Commands) {
        CheckPm4(packet.jump);
        return true;
      }
      if (packet.vendor_format == kBarrierValue) {
        const BarrierValue& wanted = packet.barrier_value;
        return !wanted.signal || queue.Await([&] {
          return Holds(wanted.signal->value & wanted.mask, wanted.condition, wanted.reference);
        });
      }
      Stop("unknown vendor packet " + Hex(packet.vendor_format) + " in a compute queue");
    default:
      Stop("unknown packet " + Hex(type) + " in a compute queue");
  }
}

void Complete(Process& process, Signal& signal, uint64_t started) {
  signal.started = started;
  signal.ended = Ticks();
  // Read first: once the value has changed, the host may reuse the signal.
  const bool interrupts = signal.mailbox != 0;
  const kfd::EventId event{signal.event_id};
  --signal.value;
  if (interrupts) {
    process.events.Set(event);
  } else {
    process.activity.Notify();
  }
}

}  // namespace

void ServeAql(const Queue& queue) {
  auto* const ring = reinterpret_cast<Packet*>(queue.layout.ring);
  const uint64_t slots = queue.layout.ring_bytes / sizeof(Packet);
  for (uint64_t id = queue.position(); queue.AwaitPacket(id); ++id) {
    Packet& packet = ring[id % slots];
    if (!queue.Await([&] { return packet.type != kInvalid; })) return;
    const uint64_t started = Ticks();
    if (!Run(queue, packet, id)) return;
    Signal* const completion = packet.completion;
    packet.type = kInvalid;
    queue.AdvanceTo(id + 1);
    if (completion) Complete(queue.process, *completion, started);
  }
}

}  // namespace driver
