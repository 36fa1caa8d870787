// Scalar loads and the clocks: SMEM.
#include "memory.h"
#include "operands.h"

namespace isa {
namespace {

template <int kDwords>
void Load(Wave& wave, const Instruction& instruction) {
  const u64 base = wave.Get<u64>(instruction.sources[kScalarBase].index);
  const u32 offset = ReadScalar<u32>(wave, instruction.sources[kScalarOffset]);
  const u64 address = (base + offset + instruction.immediate) & ~u64{3};
  std::memcpy(&wave.sgpr[instruction.result.index], wave.memory->Checked(address, 4 * kDwords),
              4 * kDwords);
}

// The shader's clock and the real-time one, which ticks at 25 MHz on these cards.
template <int kMegahertz>
void ReadClock(Wave& wave, const Instruction& instruction) {
  using Ticks = std::chrono::duration<u64, std::ratio<1, kMegahertz * 1'000'000>>;
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  wave.Set(instruction.result.index, std::chrono::duration_cast<Ticks>(now).count());
}

}  // namespace

void AddScalarMemory(OpcodeTable& table) {
  table.Add(kSmem, 0, "s_load_dword", {Load<1>});
  table.Add(kSmem, 1, "s_load_dwordx2", {Load<2>});
  table.Add(kSmem, 2, "s_load_dwordx4", {Load<4>});
  table.Add(kSmem, 3, "s_load_dwordx8", {Load<8>});
  table.Add(kSmem, 4, "s_load_dwordx16", {Load<16>});
  table.Add(kSmem, 36, "s_memtime", {ReadClock<1000>});
  table.Add(kSmem, 37, "s_memrealtime", {ReadClock<25>});
}

}  // namespace isa
