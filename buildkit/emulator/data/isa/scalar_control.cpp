// Branches, calls, barriers and hardware registers.
#include <atomic>

#include "operands.h"
#include "program.h"

namespace isa {
namespace {

// Every instruction has finished before the next begins, and there are no caches.
void Nothing(Wave&, const Instruction&) {}

void Jump(Wave& wave, const Instruction* target) {
  wave.next = target;
  if (--wave.jumps_left == 0) wave.state = Wave::State::kYielded;
}

u64 Following(const Instruction& instruction) { return instruction.address + instruction.size; }

void Branch(Wave& wave, const Instruction& instruction) {
  const std::atomic_ref remembered(instruction.target);
  const Instruction* target = remembered.load(std::memory_order_acquire);
  if (!target) {
    target = wave.program->At(Following(instruction) + 4 * instruction.immediate, *wave.memory);
    remembered.store(target, std::memory_order_release);
  }
  Jump(wave, target);
}

template <class T, int kRegister, bool kIfSet>
void BranchOn(Wave& wave, const Instruction& instruction) {
  if ((wave.Get<T>(kRegister) != 0) == kIfSet) Branch(wave, instruction);
}

void GetPc(Wave& wave, const Instruction& instruction) {
  wave.Set(instruction.result.index, Following(instruction));
}

void SetPc(Wave& wave, const Instruction& instruction) {
  Jump(wave, wave.program->At(ReadScalar<u64>(wave, instruction.sources[0]), *wave.memory));
}

void SwapPc(Wave& wave, const Instruction& instruction) {
  SetPc(wave, instruction);
  GetPc(wave, instruction);
}

void Call(Wave& wave, const Instruction& instruction) {
  Branch(wave, instruction);
  GetPc(wave, instruction);
}

template <Wave::State kState>
void Enter(Wave& wave, const Instruction&) {
  wave.state = kState;
}

// What a cooperative launch's grid sync comes to: one wave of each workgroup arrives here, and
// says for how many others it waits. ds_gws_init would only say the same beforehand.
void GridBarrier(Wave& wave, const Instruction& instruction) {
  const int lane = std::countr_zero(wave.exec()) % kLanes;
  const u64 others = wave.vgpr[instruction.sources[kAddress].index][lane];
  if (others + 1 != wave.workgroups) Stop("a barrier for a part of the grid is not emulated");
  wave.state = Wave::State::kAtGridBarrier;
}

void Trap(Wave&, const Instruction&) { Stop("the kernel aborted"); }

void SendMessage(Wave&, const Instruction&) {
  Stop("the kernel called the host, as printf and a failed assert do, which is not emulated");
}

// The bits of a hardware register that s_getreg or s_setreg names.
struct HardwareField {
  enum Register { kMode = 1, kHwId = 4, kShMemBases = 15 };

  explicit HardwareField(u32 simm16)
      : id(Bits(simm16, 5, 0)),
        offset(Bits(simm16, 10, 6)),
        mask(~0u >> (31 - Bits(simm16, 15, 11)) << offset) {}

  u32 id, offset, mask;
};

u32 ReadHardwareRegister(const Wave& wave, u32 id) {
  if (id == HardwareField::kMode) return wave.mode;
  if (id == HardwareField::kHwId) return 0;  // the first slot of the first compute unit
  if (id == HardwareField::kShMemBases) return kLdsAperture >> 32 | kScratchAperture >> 48;
  Stop("reading hardware register %u is not emulated", id);
}

void GetRegister(Wave& wave, const Instruction& instruction) {
  const HardwareField field(instruction.immediate);
  const u32 value = ReadHardwareRegister(wave, field.id);
  wave.sgpr[instruction.result.index] = (value & field.mask) >> field.offset;
}

void SetRegister(Wave& wave, const Instruction& instruction) {
  const HardwareField field(instruction.immediate);
  if (field.id != HardwareField::kMode)
    Stop("writing hardware register %u is not emulated", field.id);
  const u32 value = ReadScalar<u32>(wave, instruction.sources[0]) << field.offset;
  wave.mode = (wave.mode & ~field.mask) | (value & field.mask);
}

// M0 holds the index in bits 7:0, and in bits 15:12 the operands that it applies to.
void SetIndex(Wave& wave, const Instruction& instruction) {
  wave.sgpr[kM0] = (wave.sgpr[kM0] & ~0xff) | u8(ReadScalar<u32>(wave, instruction.sources[0]));
}

void StartIndexing(Wave& wave, const Instruction& instruction) {
  SetIndex(wave, instruction);
  wave.sgpr[kM0] = (wave.sgpr[kM0] & ~0xf000) | Bits(instruction.immediate, 11, 8) << 12;
  wave.indexing = true;
}

void StopIndexing(Wave& wave, const Instruction&) { wave.indexing = false; }

}  // namespace

void AddScalarControl(OpcodeTable& table) {
  using enum Type;
  using enum Wave::State;
  table.Add(kSopp, 0, "s_nop", {Nothing});
  table.Add(kSopp, 1, "s_endpgm", {.execute = Enter<kEnded>, .traits = kNeverFallsThrough});
  table.Add(kSopp, 2, "s_branch", {.execute = Branch, .traits = kNeverFallsThrough});
  table.Add(kSopp, 3, "s_wakeup", {Nothing});
  table.Add(kSopp, 4, "s_cbranch_scc0", {BranchOn<u32, kScc, false>});
  table.Add(kSopp, 5, "s_cbranch_scc1", {BranchOn<u32, kScc, true>});
  table.Add(kSopp, 6, "s_cbranch_vccz", {BranchOn<Mask, kVcc, false>});
  table.Add(kSopp, 7, "s_cbranch_vccnz", {BranchOn<Mask, kVcc, true>});
  table.Add(kSopp, 8, "s_cbranch_execz", {BranchOn<Mask, kExec, false>});
  table.Add(kSopp, 9, "s_cbranch_execnz", {BranchOn<Mask, kExec, true>});
  table.Add(kSopp, 10, "s_barrier", {Enter<kAtBarrier>});
  table.Add(kSopp, 12, "s_waitcnt", {Nothing});
  table.Add(kSopp, 14, "s_sleep", {Enter<kYielded>});
  table.Add(kSopp, 15, "s_setprio", {Nothing});
  table.Add(kSopp, 16, "s_sendmsg", {SendMessage});
  table.Add(kSopp, 18, "s_trap", {Trap});
  table.Add(kSopp, 19, "s_icache_inv", {Nothing});
  table.Add(kSopp, 28, "s_set_gpr_idx_off", {StopIndexing});
  table.Add(kSop1, 28, "s_getpc_b64", {GetPc, kU64});
  table.Add(kSop1, 29, "s_setpc_b64", {SetPc, kNone, {kU64}, kNeverFallsThrough});
  table.Add(kSop1, 30, "s_swappc_b64", {SwapPc, kU64, {kU64}});
  table.Add(kSop1, 50, "s_set_gpr_idx_idx", {SetIndex, kNone, {kU32}});
  table.Add(kSopc, 17, "s_set_gpr_idx_on", {StartIndexing, kNone, {kU32}});
  table.Add(kSopk, 17, "s_getreg_b32", {GetRegister, kU32});
  table.Add(kSopk, 18, "s_setreg_b32", {SetRegister, kNone, {kU32}});
  table.Add(kSopk, 20, "s_setreg_imm32_b32", {SetRegister, kNone, {kU32}});
  table.Add(kSopk, 21, "s_call_b64", {Call, kU64});
  table.Add(kDs, 153, "ds_gws_init", {.execute = Nothing, .traits = kGlobalSync});
  table.Add(kDs, 157, "ds_gws_barrier", {.execute = GridBarrier, .traits = kGlobalSync});
  table.Add(kVop1, 0, "v_nop", {Nothing});
  table.Add(kSmem, 32, "s_dcache_inv", {Nothing});
  table.Add(kSmem, 33, "s_dcache_wb", {Nothing});
  table.Add(kSmem, 34, "s_dcache_inv_vol", {Nothing});
  table.Add(kSmem, 35, "s_dcache_wb_vol", {Nothing});
  table.Add(kMubuf, 62, "buffer_wbinvl1", {Nothing});
  table.Add(kMubuf, 63, "buffer_wbinvl1_vol", {Nothing});
}

}  // namespace isa
