// The state of one wave.
#pragma once

#include <cstring>

#include "lanes.h"

namespace isa {

class Memory;
class Program;
struct Instruction;

// Scalar registers with a name, by their number in an operand field. SCC is kept behind them.
inline constexpr int kFlatScratch = 102;
inline constexpr int kVcc = 106;
inline constexpr int kM0 = 124;
inline constexpr int kExec = 126;
inline constexpr int kScc = 128;

// The AccVGPRs follow the VGPRs. The spare row is the emulator's own.
inline constexpr int kFirstAccVgpr = 256;
inline constexpr int kSpareRow = 512;

// Fields of the MODE register.
namespace mode {
inline constexpr u32 kRound32 = 3;
inline constexpr u32 kRound16And64 = 3 << 2;
inline constexpr u32 kDenormalSources32 = 1 << 4;
inline constexpr u32 kDenormalResults32 = 1 << 5;
inline constexpr u32 kDenormals32 = kDenormalSources32 | kDenormalResults32;
inline constexpr u32 kDenormals16And64 = 3 << 6;
inline constexpr u32 kDx10Clamp = 1 << 8;
inline constexpr u32 kIeee = 1 << 9;
inline constexpr u32 kFp16Overflow = 1 << 23;
// How the CPU computes: to the nearest, with denormals.
inline constexpr u32 kLikeHost = kDenormals32 | kDenormals16And64;
}  // namespace mode

// Ends the launch with a fault.
[[noreturn, gnu::format(printf, 1, 2)]] void Stop(const char* format, ...);

struct Wave {
  enum class State : u8 { kRunning, kYielded, kAtBarrier, kAtGridBarrier, kEnded };

  template <class T>
  T Get(int index) const {
    T value;
    std::memcpy(&value, &sgpr[index], sizeof value);
    return value;
  }

  template <class T>
  void Set(int index, T value) {
    std::memcpy(&sgpr[index], &value, sizeof value);
  }

  Mask exec() const { return Get<Mask>(kExec); }

  // Until it yields, meets a barrier or ends. A fault tells its place as an offset from `entry`.
  void Run(u64 entry);

  const Instruction* next;
  State state;
  bool indexing;   // between s_set_gpr_idx_on and s_set_gpr_idx_off
  int jumps_left;  // until it yields, so that a loop starves no other wave and meets the deadline
  u32 mode;
  u64 workgroups;  // in the grid

  Program* program;
  Memory* memory;
  u8* lds;
  u32 lds_size;
  u8* scratch;
  u64 scratch_size;

  // Both files are padded, so that the widest operand fits behind any register number.
  u32 sgpr[kScc + 16];
  Row vgpr[kSpareRow + 32];
};

}  // namespace isa
