#include "addressing.h"

#include "arithmetic.h"
#include "memory.h"
#include "operands.h"
#include "transfer.h"

namespace isa {
namespace {

u32 Bytes(const Instruction& instruction) { return instruction.opcode->access.bytes; }

// The lowest and the highest address of the lanes that take part.
Region Extent(const Places& places) {
  const Row chosen = Expand(places.lanes);
  u64 lowest = ~u64{0}, highest = 0;
  for (int l = 0; l < kLanes; ++l) {
    const u64 all_or_none = i64(i32(chosen[l]));
    lowest = Min(lowest, places.addresses[l] | ~all_or_none);
    highest = Max(highest, places.addresses[l] & all_or_none);
  }
  return {lowest, highest};
}

void TransferGlobal(Wave& wave, const Instruction& instruction, const Places& places) {
  const u32 bytes = Bytes(instruction);
  if (places.lanes) {
    const auto [lowest, highest] = Extent(places);
    const u64 end = wave.memory->RegionAt(lowest).end;
    if (highest >= end || end - highest < bytes) {
      ForEach(places.lanes, [&](int l) { wave.memory->Checked(places.addresses[l], bytes); });
    }
  }
  Transfer(wave, instruction, places);
}

u64 ScratchAddress(u64 base, int lane, u32 offset) {
  return base + u64(offset / 4) * kScratchDwordStride + 4 * lane + offset % 4;
}

bool InScratch(const Wave& wave, u64 address) {
  return address - reinterpret_cast<u64>(wave.scratch) < wave.scratch_size;
}

u8* ScratchByte(const Wave& wave, const Instruction& instruction, u64 address) {
  if (instruction.opcode->access.kind == Access::kAtomic) Stop("scratch memory has no atomics");
  if (!InScratch(wave, address)) Stop("an access is outside the work-item's scratch memory");
  return reinterpret_cast<u8*>(address);
}

void TransferScratch(Wave& wave, const Instruction& instruction, u64 base, const Row& offsets) {
  const Access& access = instruction.opcode->access;
  const u32 alignment = Min<u32>(access.bytes, 4);
  Places places;
  places.lanes = wave.exec();
  places.interleaved = true;
  const Row active = Expand(places.lanes);
  u32 low_bits = 0;
  for (int l = 0; l < kLanes; ++l) {
    places.addresses[l] = ScratchAddress(base, l, offsets[l]);
    low_bits |= offsets[l] & active[l];
  }
  const auto [lowest, highest] = Extent(places);
  if (access.kind != Access::kAtomic && low_bits % alignment == 0 && InScratch(wave, lowest) &&
      InScratch(wave, highest + (access.bytes - 1) / 4 * kScratchDwordStride)) {
    return Transfer(wave, instruction, places);
  }
  TransferBytewise(wave, instruction, [&](int lane, int byte) {
    return ScratchByte(wave, instruction, ScratchAddress(base, lane, offsets[lane] + byte));
  });
}

Places FullAddresses(const Wave& wave, const Instruction& instruction) {
  const Row* rows = &wave.vgpr[instruction.sources[kAddress].index];
  const i64 offset = instruction.immediate;
  Places places;
  places.lanes = wave.exec();
  for (int l = 0; l < kLanes; ++l) places.addresses[l] = GetLane<u64>(rows, l) + offset;
  return places;
}

bool InAperture(u64 address, u64 aperture) { return address >> 32 == aperture >> 32; }

// The four SGPRs that describe a buffer.
struct Buffer {
  explicit Buffer(const u32* words)
      : base(words[0] | u64(Bits(words[1], 15, 0)) << 32),
        stride(Bits(words[1], 29, 16)),
        records(words[2]),
        swizzled(Bit(words[1], 31)),
        index_stride(8 << Bits(words[3], 22, 21)),
        adds_lane(Bit(words[3], 23)) {}

  bool IsScratch() const { return swizzled && adds_lane && stride == 0 && index_stride == kLanes; }
  bool IsRaw() const { return !swizzled && !adds_lane && stride == 0; }

  u64 base;
  u32 stride, records;
  bool swizzled;
  u32 index_stride;
  bool adds_lane;
};

// Each dword is in or out of range by itself. Offsets do not wrap around.
void TransferRawBuffer(Wave& wave, const Instruction& instruction, const Buffer& buffer,
                       const Row& offsets, u64 common_offset) {
  const u32 last_dword = (Bytes(instruction) - 1) / 4 * 4;
  const auto limit = [&](u32 dword) {
    return u32(Max<i64>(buffer.records - i64(common_offset + dword), 0));
  };
  const u32 first_limit = limit(0), last_limit = limit(last_dword);
  Places places;
  Row begins_inside, ends_inside;
  for (int l = 0; l < kLanes; ++l) {
    places.addresses[l] = buffer.base + common_offset + offsets[l];
    begins_inside[l] = offsets[l] < first_limit;
    ends_inside[l] = offsets[l] < last_limit;
  }
  places.lanes = wave.exec() & Pack(begins_inside);
  if (!(places.lanes & ~Pack(ends_inside))) return TransferGlobal(wave, instruction, places);
  TransferBytewise(wave, instruction, [&](int lane, int byte) -> u8* {
    if (offsets[lane] >= limit(byte / 4 * 4)) return nullptr;
    return wave.memory->Checked(places.addresses[lane] + byte, 1);
  });
}

}  // namespace

void AccessGlobal(Wave& wave, const Instruction& instruction) {
  const Operand& scalar_base = instruction.sources[kScalarBase];
  if (scalar_base.kind == Operand::kAbsent) {
    return TransferGlobal(wave, instruction, FullAddresses(wave, instruction));
  }
  const u64 base = wave.Get<u64>(scalar_base.index) + instruction.immediate;
  const Row& offsets = wave.vgpr[instruction.sources[kAddress].index];
  Places places;
  places.lanes = wave.exec();
  for (int l = 0; l < kLanes; ++l) places.addresses[l] = base + offsets[l];
  TransferGlobal(wave, instruction, places);
}

void AccessScratch(Wave& wave, const Instruction& instruction) {
  const Operand& scalar_base = instruction.sources[kScalarBase];
  Row offsets = wave.vgpr[instruction.sources[kAddress].index];
  if (scalar_base.kind == Operand::kScalar) Broadcast(offsets, wave.sgpr[scalar_base.index]);
  for (u32& offset : offsets.lanes) offset += instruction.immediate;
  TransferScratch(wave, instruction, wave.Get<u64>(kFlatScratch), offsets);
}

void AccessFlat(Wave& wave, const Instruction& instruction) {
  const Places places = FullAddresses(wave, instruction);
  const auto [lowest, highest] = Extent(places);
  if (highest < Min(kLdsAperture, kScratchAperture)) {
    return TransferGlobal(wave, instruction, places);
  }
  const u64 scratch_base = wave.Get<u64>(kFlatScratch);
  Row offsets;
  for (int l = 0; l < kLanes; ++l) offsets[l] = places.addresses[l];
  if (InAperture(lowest, kLdsAperture) && InAperture(highest, kLdsAperture)) {
    return Transfer(wave, instruction, InLds(wave, offsets, 0, Bytes(instruction)));
  }
  if (InAperture(lowest, kScratchAperture) && InAperture(highest, kScratchAperture)) {
    return TransferScratch(wave, instruction, scratch_base, offsets);
  }
  TransferBytewise(wave, instruction, [&](int lane, int byte) -> u8* {
    const u64 address = places.addresses[lane] + byte;
    if (InAperture(address, kLdsAperture)) {
      return u32(address) < wave.lds_size ? wave.lds + u32(address) : nullptr;
    }
    if (InAperture(address, kScratchAperture)) {
      return ScratchByte(wave, instruction, ScratchAddress(scratch_base, lane, address));
    }
    return wave.memory->Checked(address, 1);
  });
}

void AccessBuffer(Wave& wave, const Instruction& instruction) {
  const Buffer buffer(&wave.sgpr[instruction.sources[kScalarBase].index]);
  const u64 scalar_offset = ReadScalar<u32>(wave, instruction.sources[kScalarOffset]);
  Row offsets = instruction.offen ? wave.vgpr[instruction.sources[kAddress].index] : Row{};
  if (buffer.IsRaw()) {
    TransferRawBuffer(wave, instruction, buffer, offsets, scalar_offset + instruction.immediate);
  } else if (buffer.IsScratch()) {
    for (u32& offset : offsets.lanes) offset += instruction.immediate;
    TransferScratch(wave, instruction, buffer.base + scalar_offset, offsets);
  } else {
    Stop("structured buffers are not emulated");
  }
}

}  // namespace isa
