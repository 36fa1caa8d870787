// gfx908's matrix instructions (MFMA): D = A * B + C for one or more blocks, where A is N x K, B is
// K x N, and C and D are N x N. They ignore EXEC.
#include <type_traits>

#include "operands.h"

namespace isa {
namespace {

// Each input format tells how many values a lane holds, and how to read one as a float. The sums
// of int8 products are small enough to be exact there too.
struct F32 {
  static constexpr int kPerLane = 1;
  static float Read(const Row* rows, int lane, int) { return GetLane<float>(rows, lane); }
};

struct F16 {
  static constexpr int kPerLane = 4;
  static float Read(const Row* rows, int lane, int i) {
    return HalfToFloat(rows[i / 2][lane] >> 16 * (i % 2));
  }
};

struct Bf16 {
  static constexpr int kPerLane = 2;
  static float Read(const Row* rows, int lane, int i) {
    return std::bit_cast<float>(rows[0][lane] >> 16 * i << 16);
  }
};

struct I8 {
  static constexpr int kPerLane = 4;
  static float Read(const Row* rows, int lane, int i) {
    return SignExtend(rows[0][lane] >> 8 * i, 8);
  }
};

template <class Format>
struct Input {
  Input(const Wave& wave, const Operand& operand) {
#pragma unroll
    for (int i = 0; i < Format::kPerLane; ++i) {
      for (int l = 0; l < kLanes; ++l) values[i][l] = Format::Read(&wave.vgpr[operand.index], l, i);
    }
  }

  template <class SourceOf>
  void Rearrange(SourceOf source_of) {
    const Input old = *this;
    for (int i = 0; i < Format::kPerLane; ++i) {
      for (int l = 0; l < kLanes; ++l) values[i][l] = old.values[i][source_of(l)];
    }
  }

  alignas(64) float values[Format::kPerLane][kLanes];
};

// BLGP: B's lanes as they are, one half for both, rotated by 16, or one quarter for all.
int PatternLane(int blgp, int lane) {
  if (blgp <= 2) return lane % 32 + 32 * (blgp - 1);
  return blgp == 3 ? (lane + 16) % kLanes : lane % 16 + 16 * (blgp - 4);
}

// A lane holds one row of A and one column of B. Lanes count through the rows, then the blocks,
// then K. D's rows come in groups of four, which fill four registers from lane 0 to lane 63
// before the next four.
template <class Format, int N, int K>
void Multiply(Wave& wave, const Instruction& instruction) {
  constexpr int kPerLane = Format::kPerLane, kBlocks = kLanes * kPerLane / (N * K);
  constexpr int kRegisters = kBlocks * N * N / kLanes, kGroupsAbreast = kLanes / N;
  constexpr bool kInteger = std::is_same_v<Format, I8>;
  using Floats = float __attribute__((vector_size(4 * N)));

  Input<Format> a(wave, instruction.sources[0]), b(wave, instruction.sources[1]);
  // CBSZ and ABID: one block of A stands for its 2^CBSZ neighbours.
  if (const auto [cbsz, abid, blgp] = instruction.matrix; cbsz) {
    if (1 << cbsz > kBlocks || abid >> cbsz) Stop("cbsz and abid name no block");
    a.Rearrange(
        [size = 1 << cbsz, chosen = abid](int l) { return l + N * (chosen - l / N % size); });
  }
  if (const int blgp = instruction.matrix.blgp) {
    b.Rearrange([=](int l) { return PatternLane(blgp, l); });
  }

  Row d[kRegisters];
  std::memcpy(d, &wave.vgpr[instruction.sources[2].index], sizeof d);
  for (int group = 0; group < kBlocks * N / 4; ++group) {
    const int block = group / (N / 4), first_row = 4 * (group % (N / 4));
    Floats sums[4] = {};
#pragma unroll
    for (int k = 0; k < K; ++k) {
      const int lane = N * (block + kBlocks * (k / kPerLane));
      Floats b_row;
      std::memcpy(&b_row, &b.values[k % kPerLane][lane], sizeof b_row);
      for (int i = 0; i < 4; ++i) sums[i] += a.values[k % kPerLane][lane + first_row + i] * b_row;
    }
    for (int i = 0; i < 4; ++i) {
      u32* row = &d[4 * (group / kGroupsAbreast) + i][N * (group % kGroupsAbreast)];
      if constexpr (kInteger) {
        for (int j = 0; j < N; ++j) row[j] += i32(sums[i][j]);
      } else {
        for (int j = 0; j < N; ++j) {
          row[j] = std::bit_cast<u32>(std::bit_cast<float>(row[j]) + sums[i][j]);
        }
      }
    }
  }
  std::memcpy(&wave.vgpr[instruction.result.index], d, sizeof d);
}

template <class Format, int N, int K>
constexpr Behaviour Mfma = {Multiply<Format, N, K>,
                            Type::kU32,
                            {Type::kU32, Type::kU32, Type::kU32},
                            kMatrix | kWritesAcc | kGfx908Only};

}  // namespace

void AddMatrix(OpcodeTable& table) {
  table.Add(kVop3p, 64, "v_mfma_f32_32x32x1f32", Mfma<F32, 32, 1>);
  table.Add(kVop3p, 65, "v_mfma_f32_16x16x1f32", Mfma<F32, 16, 1>);
  table.Add(kVop3p, 66, "v_mfma_f32_4x4x1f32", Mfma<F32, 4, 1>);
  table.Add(kVop3p, 68, "v_mfma_f32_32x32x2f32", Mfma<F32, 32, 2>);
  table.Add(kVop3p, 69, "v_mfma_f32_16x16x4f32", Mfma<F32, 16, 4>);
  table.Add(kVop3p, 72, "v_mfma_f32_32x32x4f16", Mfma<F16, 32, 4>);
  table.Add(kVop3p, 73, "v_mfma_f32_16x16x4f16", Mfma<F16, 16, 4>);
  table.Add(kVop3p, 74, "v_mfma_f32_4x4x4f16", Mfma<F16, 4, 4>);
  table.Add(kVop3p, 76, "v_mfma_f32_32x32x8f16", Mfma<F16, 32, 8>);
  table.Add(kVop3p, 77, "v_mfma_f32_16x16x16f16", Mfma<F16, 16, 16>);
  table.Add(kVop3p, 80, "v_mfma_i32_32x32x4i8", Mfma<I8, 32, 4>);
  table.Add(kVop3p, 81, "v_mfma_i32_16x16x4i8", Mfma<I8, 16, 4>);
  table.Add(kVop3p, 82, "v_mfma_i32_4x4x4i8", Mfma<I8, 4, 4>);
  table.Add(kVop3p, 84, "v_mfma_i32_32x32x8i8", Mfma<I8, 32, 8>);
  table.Add(kVop3p, 85, "v_mfma_i32_16x16x16i8", Mfma<I8, 16, 16>);
  table.Add(kVop3p, 104, "v_mfma_f32_32x32x2bf16", Mfma<Bf16, 32, 2>);
  table.Add(kVop3p, 105, "v_mfma_f32_16x16x2bf16", Mfma<Bf16, 16, 2>);
  table.Add(kVop3p, 107, "v_mfma_f32_4x4x2bf16", Mfma<Bf16, 4, 2>);
  table.Add(kVop3p, 108, "v_mfma_f32_32x32x4bf16", Mfma<Bf16, 32, 4>);
  table.Add(kVop3p, 109, "v_mfma_f32_16x16x8bf16", Mfma<Bf16, 16, 8>);
}

}  // namespace isa
