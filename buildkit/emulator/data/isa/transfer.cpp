#include "transfer.h"

#include <atomic>
#include <cinttypes>

#include "arithmetic.h"

namespace isa {
namespace {

template <class Visit>
void ForEachPlace(const Places& places, Visit visit) {
  const auto visit_lane = [&](int l) { visit(l, reinterpret_cast<u8*>(places.addresses[l])); };
  if (places.lanes != kAllLanes) return ForEach(places.lanes, visit_lane);
#pragma clang loop vectorize(disable) unroll_count(8)  // gathers and scatters are no faster
  for (int l = 0; l < kLanes; ++l) visit_lane(l);
}

// These cards have ECC, with which a d16 load clears the other half of its register.
template <class T>
void LoadSmall(const Places& places, Access::Half half, Row& to, Mask active) {
  Row loaded = {};
  ForEachPlace(places, [&](int l, const u8* from) {
    T value;
    std::memcpy(&value, from, sizeof value);
    loaded[l] = value;
  });
  if (half != Access::kWhole) {
    for (u32& lane : loaded.lanes) lane = half == Access::kHigh ? lane << 16 : lane & 0xffff;
  }
  Assign(to, loaded, active);
}

template <int kDwords>
void LoadDwords(const Places& places, Row* to, Mask active) {
  alignas(64) u32 loaded[kLanes][kDwords];
  if (places.lanes != kAllLanes) std::memset(loaded, 0, sizeof loaded);
  ForEachPlace(places, [&](int l, const u8* from) { std::memcpy(loaded[l], from, 4 * kDwords); });
  Row rows[kDwords];
  for (int l = 0; l < kLanes; ++l) {
    for (int i = 0; i < kDwords; ++i) rows[i][l] = loaded[l][i];
  }
  for (int i = 0; i < kDwords; ++i) Assign(to[i], rows[i], active);
}

template <int kBytes>
void StoreSmall(const Places& places, Access::Half half, const Row& from) {
  const int shift = half == Access::kHigh ? 16 : 0;
  ForEachPlace(places, [&](int l, u8* to) {
    const u32 value = from[l] >> shift;
    std::memcpy(to, &value, kBytes);
  });
}

template <int kDwords>
void StoreDwords(const Places& places, const Row* from) {
  alignas(64) u32 values[kLanes][kDwords];
  for (int l = 0; l < kLanes; ++l) {
    for (int i = 0; i < kDwords; ++i) values[l][i] = from[i][l];
  }
  ForEachPlace(places, [&](int l, u8* to) { std::memcpy(to, values[l], 4 * kDwords); });
}

// Calls `move` with the places of each dword of an interleaved access.
template <class Move>
void ForEachDword(const Access& access, Places places, Move move) {
  for (int i = 0; i < access.bytes / 4; ++i) {
    move(places, i);
    for (u64& address : places.addresses) address += kScratchDwordStride;
  }
}

template <class T>
void Update(Wave& wave, const Instruction& instruction, const Places& places) {
  const Row* data = &wave.vgpr[instruction.sources[kData].index];
  const Row* data2 = &wave.vgpr[instruction.sources[kData2].index];
  const Access::Update update = instruction.opcode->access.update;
  Row before[2] = {};
  ForEach(places.lanes, [&](int l) {
    const u64 address = places.addresses[l];
    if (address % sizeof(T)) Stop("the atomic operation at 0x%" PRIx64 " is not aligned", address);
    const std::atomic_ref cell(*reinterpret_cast<T*>(address));
    T old = cell.load();
    while (
        !cell.compare_exchange_weak(old, update(old, GetLane<T>(data, l), GetLane<T>(data2, l)))) {
    }
    PutLane(before, l, old);
  });
  if (instruction.result.kind != Operand::kVector) return;
  for (size_t i = 0; i < sizeof(T) / 4; ++i) {
    Assign(wave.vgpr[instruction.result.index + i], before[i], wave.exec());
  }
}

// A load to LDS has gone to the spare row. Each lane gets a dword, from M0 on.
void ForwardToLds(Wave& wave, const Instruction& instruction) {
  Row addresses;
  for (int l = 0; l < kLanes; ++l) addresses[l] = u16(wave.sgpr[kM0]) + 4 * l;
  StoreDwords<1>(InLds(wave, addresses, instruction.immediate, 4), &wave.vgpr[kSpareRow]);
}

}  // namespace

void Load(const Access& access, const Places& places, Row* to, Mask active) {
  if (places.interleaved && access.bytes > 4) {
    return ForEachDword(access, places,
                        [&](const Places& dword, int i) { LoadDwords<1>(dword, to + i, active); });
  }
  switch (access.bytes) {
    case 1:
      return (access.is_signed ? LoadSmall<i8> : LoadSmall<u8>)(places, access.half, *to, active);
    case 2:
      return (access.is_signed ? LoadSmall<i16> : LoadSmall<u16>)(places, access.half, *to, active);
    case 4:
      return LoadDwords<1>(places, to, active);
    case 8:
      return LoadDwords<2>(places, to, active);
    case 12:
      return LoadDwords<3>(places, to, active);
    default:
      return LoadDwords<4>(places, to, active);
  }
}

void Store(const Access& access, const Places& places, const Row* from) {
  if (places.interleaved && access.bytes > 4) {
    return ForEachDword(access, places,
                        [&](const Places& dword, int i) { StoreDwords<1>(dword, from + i); });
  }
  switch (access.bytes) {
    case 1:
      return StoreSmall<1>(places, access.half, *from);
    case 2:
      return StoreSmall<2>(places, access.half, *from);
    case 4:
      return StoreDwords<1>(places, from);
    case 8:
      return StoreDwords<2>(places, from);
    case 12:
      return StoreDwords<3>(places, from);
    default:
      return StoreDwords<4>(places, from);
  }
}

void Transfer(Wave& wave, const Instruction& instruction, const Places& places) {
  const Access& access = instruction.opcode->access;
  if (access.kind == Access::kLoad) {
    Load(access, places, &wave.vgpr[instruction.result.index], wave.exec());
    if (instruction.to_lds) ForwardToLds(wave, instruction);
  } else if (access.kind == Access::kStore) {
    Store(access, places, &wave.vgpr[instruction.sources[kData].index]);
  } else {
    (access.bytes == 4 ? Update<u32> : Update<u64>)(wave, instruction, places);
  }
}

void TransferBytewise(Wave& wave, const Instruction& instruction,
                      const std::function<u8*(int lane, int byte)>& locate) {
  const Access& access = instruction.opcode->access;
  u8 staged[kLanes][16] = {};
  Places places;
  places.lanes = 0;
  ForEach(wave.exec(), [&](int l) {
    const u8* place = access.kind == Access::kAtomic ? locate(l, 0) : staged[l];
    places.addresses[l] = reinterpret_cast<u64>(place);
    places.lanes |= Mask(place != nullptr) << l;
  });
  const auto for_each_byte = [&](auto copy) {
    ForEach(places.lanes, [&](int l) {
      for (int i = 0; i < access.bytes; ++i) {
        if (u8* byte = locate(l, i)) copy(*byte, staged[l][i]);
      }
    });
  };
  if (access.kind == Access::kLoad) for_each_byte([](u8& memory, u8& copy) { copy = memory; });
  Transfer(wave, instruction, places);
  if (access.kind == Access::kStore) for_each_byte([](u8& memory, u8& copy) { memory = copy; });
}

// Going past the workgroup's LDS is no fault on the hardware, and rocBLAS's prefetching does it.
Places InLds(const Wave& wave, const Row& addresses, u32 offset, u32 bytes) {
  const u64 base = reinterpret_cast<u64>(wave.lds);
  const u32 limit = wave.lds_size < bytes ? 0 : wave.lds_size - bytes + 1;
  Places places;
  u32 highest = 0;
  for (int l = 0; l < kLanes; ++l) highest = Max(highest, addresses[l] + offset);
  for (int l = 0; l < kLanes; ++l) places.addresses[l] = base + (addresses[l] + offset);
  places.lanes = wave.exec();
  if (highest >= limit) {
    Row inside;
    for (int l = 0; l < kLanes; ++l) inside[l] = addresses[l] + offset < limit;
    places.lanes &= Pack(inside);
  }
  return places;
}

}  // namespace isa
