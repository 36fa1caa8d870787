// Instructions that move values between lanes, or depend on a lane's number.
#include "cross_lane.h"

#include "operands.h"

namespace isa {
namespace {

constexpr int kNoLane = -1;

enum DppControl : u32 {
  kRowShiftLeft = 0x100,
  kRowShiftRight = 0x110,
  kRowRotateRight = 0x120,
  kWaveShiftLeft = 0x130,
  kWaveRotateLeft = 0x134,
  kWaveShiftRight = 0x138,
  kWaveRotateRight = 0x13c,
  kRowMirror = 0x140,
  kRowHalfMirror = 0x141,
  kRowBroadcast15 = 0x142,
  kRowBroadcast31 = 0x143,
};

constexpr int QuadLane(u32 selectors, int lane) {
  return (lane & ~3) | (selectors >> 2 * (lane & 3) & 3);
}

constexpr int DppLane(u32 control, int lane) {
  const int column = lane % 16, row = lane - column, count = control % 16;
  if (control < kRowShiftLeft) return QuadLane(control, lane);
  if (control < kRowShiftRight) return column + count < 16 ? lane + count : kNoLane;
  if (control < kRowRotateRight) return column >= count ? lane - count : kNoLane;
  if (control < kWaveShiftLeft) return row + (column + 16 - count) % 16;
  if (control == kWaveShiftLeft) return lane + 1 < kLanes ? lane + 1 : kNoLane;
  if (control == kWaveRotateLeft) return (lane + 1) % kLanes;
  if (control == kWaveShiftRight) return lane > 0 ? lane - 1 : kNoLane;
  if (control == kWaveRotateRight) return (lane + kLanes - 1) % kLanes;
  if (control == kRowMirror) return lane ^ 15;
  if (control == kRowHalfMirror) return lane ^ 7;
  if (control == kRowBroadcast15) return row > 0 ? row - 1 : kNoLane;
  return lane >= 32 ? 31 : kNoLane;
}

struct DppTable {
  DppTable() {
    for (u32 control = 0; control <= kRowBroadcast31; ++control) {
      for (int l = 0; l < kLanes; ++l) lanes[control][l] = DppLane(control, l);
    }
  }
  i8 lanes[kRowBroadcast31 + 1][kLanes];
};

// Each lane reads the lane that `source_of` names, or zero if that one is not active.
template <class SourceOf>
void Gather(Wave& wave, const Instruction& instruction, MemoryOperand data, SourceOf source_of) {
  Row values = {}, sources, result;
  Assign(values, wave.vgpr[instruction.sources[data].index], wave.exec());
  for (int l = 0; l < kLanes; ++l) sources[l] = source_of(l);
  for (int l = 0; l < kLanes; ++l) result[l] = values[sources[l]];
  Assign(wave.vgpr[instruction.result.index], result, wave.exec());
}

void Swizzle(Wave& wave, const Instruction& instruction) {
  const u32 pattern = instruction.immediate;
  if (Bits(pattern, 15, 14) == 3) Stop("the swizzle pattern %#x is not emulated", pattern);
  Gather(wave, instruction, kAddress, [=](int lane) -> int {
    if (Bit(pattern, 15)) return QuadLane(pattern, lane);
    return (lane & 32) |
           (((lane & Bits(pattern, 4, 0)) | Bits(pattern, 9, 5)) ^ Bits(pattern, 14, 10));
  });
}

u32 AddressedLane(const Wave& wave, const Instruction& instruction, int lane) {
  const u32 address = wave.vgpr[instruction.sources[kAddress].index][lane] + instruction.immediate;
  return address / 4 % kLanes;
}

void BackwardPermute(Wave& wave, const Instruction& instruction) {
  Gather(wave, instruction, kData, [&](int l) { return AddressedLane(wave, instruction, l); });
}

void ForwardPermute(Wave& wave, const Instruction& instruction) {
  const Row& data = wave.vgpr[instruction.sources[kData].index];
  Row result = {};
  ForEach(wave.exec(), [&](int l) { result[AddressedLane(wave, instruction, l)] = data[l]; });
  Assign(wave.vgpr[instruction.result.index], result, wave.exec());
}

void ReadFirstLane(Wave& wave, const Instruction& instruction) {
  const int lane = std::countr_zero(wave.exec()) % kLanes;
  wave.sgpr[instruction.result.index] = wave.vgpr[instruction.sources[0].index][lane];
}

void ReadLane(Wave& wave, const Instruction& instruction) {
  const int lane = ReadScalar<u32>(wave, instruction.sources[1]) % kLanes;
  wave.sgpr[instruction.result.index] = wave.vgpr[instruction.sources[0].index][lane];
}

void WriteLane(Wave& wave, const Instruction& instruction) {
  const int lane = ReadScalar<u32>(wave, instruction.sources[1]) % kLanes;
  wave.vgpr[instruction.result.index][lane] = ReadScalar<u32>(wave, instruction.sources[0]);
}

void Swap(Wave& wave, const Instruction& instruction) {
  Row& first = wave.vgpr[instruction.result.index];
  Row& second = wave.vgpr[instruction.sources[0].index];
  const Row old_first = first, old_second = second;
  Assign(first, old_second, wave.exec());
  Assign(second, old_first, wave.exec());
}

// Counts the bits of one half of a mask that belong to lower lanes.
template <int kFirstLane>
void CountLowerLanes(Row* result, const Row* const* sources) {
  Row counts;
  for (int l = 0; l < kLanes; ++l) {
    const u32 lower = ((Mask{1} << l) - 1) >> kFirstLane;
    counts[l] = std::popcount((*sources[0])[l] & lower) + (*sources[1])[l];
  }
  *result = counts;
}

}  // namespace

bool IsDppControl(u32 control) {
  if (control < kRowShiftLeft) return true;
  if (control < kWaveShiftLeft) return control % 16 != 0;
  return control < kRowMirror ? control % 4 == 0 : control <= kRowBroadcast31;
}

Mask MoveDpp(u32 control, const Row& from, Mask active, Row& to) {
  static const DppTable table;
  const i8* sources = table.lanes[control];
  Row found, moved;
  for (int l = 0; l < kLanes; ++l) found[l] = sources[l] >= 0 && Bit(active, sources[l] & 63);
  for (int l = 0; l < kLanes; ++l) moved[l] = from[sources[l] & 63] & -found[l];
  to = moved;
  return Pack(found);
}

void AddCrossLane(OpcodeTable& table) {
  using enum Type;
  constexpr u32 kToScalar = kReadsVector | kWritesScalar;
  table.Add(kVop1, 2, "v_readfirstlane_b32", {ReadFirstLane, kU32, {kU32}, kToScalar});
  table.Add(kVop1, 81, "v_swap_b32", {Swap, kU32, {kU32}, kReadsVector});
  table.Add(kVop3, 0x289, "v_readlane_b32", {ReadLane, kU32, {kU32, kU32}, kToScalar});
  table.Add(kVop3, 0x28a, "v_writelane_b32", {WriteLane, kU32, {kU32, kU32}});
  table.Add(kVop3, 0x28c, "v_mbcnt_lo_u32_b32",
            {.result = kU32, .sources = {kU32, kU32}, .compute = CountLowerLanes<0>});
  table.Add(kVop3, 0x28d, "v_mbcnt_hi_u32_b32",
            {.result = kU32, .sources = {kU32, kU32}, .compute = CountLowerLanes<32>});
  table.Add(kDs, 61, "ds_swizzle_b32", {Swizzle, kU32});
  table.Add(kDs, 62, "ds_permute_b32", {ForwardPermute, kU32});
  table.Add(kDs, 63, "ds_bpermute_b32", {BackwardPermute, kU32});
}

}  // namespace isa
