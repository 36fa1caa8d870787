// A queue of the copy engine. Its packets are those that the ROCm runtime builds for gfx9.

#include <algorithm>
#include <cstring>

#include "process.h"
#include "report.h"

namespace driver {
namespace {

enum Operation : uint8_t {
  kNop = 0,
  kCopy = 1,
  kFence = 5,
  kTrap = 6,
  kPoll = 8,
  kAtomic = 10,
  kFill = 11,
  kTimestamp = 13,
};
enum CopyKind : uint8_t { kLinear = 0, kRectangle = 4 };

constexpr uint32_t kPollForEqual = 3;
constexpr uint32_t kAtomicAdd64 = 47;
constexpr uint32_t kFillWithWords = 2;

// One packet. Each method that runs one returns its length in words.
class Packet {
 public:
  Packet(const Queue& queue, const uint32_t* words) : queue_(queue), words_(words) {}

  unsigned Run() const {
    switch (Bits(0, 0, 8)) {
      case kNop:
        return 1 + Bits(0, 16, 14);
      case kCopy:
        if (Bits(0, 8, 8) == kLinear) return CopyLinear();
        if (Bits(0, 8, 8) == kRectangle) return CopyRectangle();
        break;
      case kFence:
        Word<uint32_t>(Wide(1)) = words_[3];
        queue_.process.activity.Notify();
        return 4;
      case kTrap:
        queue_.process.events.Set({Bits(1, 0, 28)});
        return 2;
      case kPoll:
        if (!Bits(0, 31, 1)) return 6;  // on a register: this flushes a cache, and we have none
        if (Bits(0, 28, 3) == kPollForEqual) return Poll();
        break;
      case kAtomic:
        if (Bits(0, 25, 7) != kAtomicAdd64) break;
        Word<uint64_t>(Wide(1)) += Wide(3);
        queue_.process.activity.Notify();
        return 8;
      case kFill:
        if (Bits(0, 30, 2) == kFillWithWords) return Fill();
        break;
      case kTimestamp:
        Word<uint64_t>(Wide(1)) = Ticks();
        return 3;
    }
    Stop("unknown packet " + Hex(words_[0]) + " in a copy queue");
  }

 private:
  // One side of a copy of a rectangle, in elements.
  struct Surface {
    uint64_t address, first, pitch, slice_pitch;
  };

  uint32_t Bits(int word, int lowest, int count) const {
    return words_[word] >> lowest & ((1u << count) - 1);
  }

  uint64_t Wide(int word) const { return words_[word] | uint64_t{words_[word + 1]} << 32; }

  void* Reach(uint64_t address, uint64_t size) const {
    if (address + size > queue_.process.memory.RegionAt(queue_.card.gpu_id, address).end) {
      Stop("a copy of " + std::to_string(size) + " bytes at " + Hex(address) +
           " goes outside the program's memory");
    }
    return reinterpret_cast<void*>(address);
  }

  template <typename Integer>
  std::atomic_ref<Integer> Word(uint64_t address) const {
    return std::atomic_ref(*static_cast<Integer*>(Reach(address, sizeof(Integer))));
  }

  void Copy(uint64_t to, uint64_t from, uint64_t size) const {
    std::memmove(Reach(to, size), Reach(from, size), size);
  }

  unsigned CopyLinear() const {
    Copy(Wide(5), Wide(3), Bits(1, 0, 30) + 1);
    return 7;
  }

  Surface SurfaceAt(int word) const {
    const uint64_t pitch = Bits(word + 3, 13, 19) + 1;
    const uint64_t slice_pitch = Bits(word + 4, 0, 28) + 1;
    const uint64_t first = Bits(word + 2, 0, 14) + Bits(word + 2, 16, 14) * pitch +
                           Bits(word + 3, 0, 11) * slice_pitch;
    return {Wide(word), first, pitch, slice_pitch};
  }

  unsigned CopyRectangle() const {
    const uint64_t element_bytes = 1u << Bits(0, 29, 3);
    const Surface from = SurfaceAt(1), to = SurfaceAt(6);
    for (uint32_t z = 0; z <= Bits(12, 0, 11); ++z) {
      for (uint32_t y = 0; y <= Bits(11, 16, 14); ++y) {
        const auto row = [&](const Surface& side) {
          return side.address +
                 (side.first + y * side.pitch + z * side.slice_pitch) * element_bytes;
        };
        Copy(row(to), row(from), (Bits(11, 0, 14) + 1) * element_bytes);
      }
    }
    return 13;
  }

  unsigned Poll() const {
    const auto watched = Word<uint32_t>(Wide(1));
    queue_.Await([&] { return (watched & words_[4]) == words_[3]; });
    return 6;
  }

  unsigned Fill() const {
    const uint64_t count = Bits(4, 0, 22) / sizeof(uint32_t) + 1;
    std::fill_n(static_cast<uint32_t*>(Reach(Wide(1), count * sizeof(uint32_t))), count, words_[3]);
    return 5;
  }

  const Queue& queue_;
  const uint32_t* words_;
};

}  // namespace

// Positions count bytes and never wrap. The runtime pads the ring's end, so no packet does either.
void ServeSdma(const Queue& queue) {
  for (uint64_t position = queue.position(); queue.AwaitPacket(position);) {
    const uint64_t address = queue.layout.ring + position % queue.layout.ring_bytes;
    position += Packet(queue, reinterpret_cast<const uint32_t*>(address)).Run() * sizeof(uint32_t);
    queue.AdvanceTo(position);
  }
}

}  // namespace driver
