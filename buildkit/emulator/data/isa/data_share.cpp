// Loads, stores and atomic operations in a workgroup's local data share (LDS): DS.
#include <string>

#include "atomics.h"
#include "transfer.h"

namespace isa {
namespace {

const Row& Addresses(const Wave& wave, const Instruction& instruction) {
  return wave.vgpr[instruction.sources[kAddress].index];
}

void AccessOne(Wave& wave, const Instruction& instruction) {
  const u32 bytes = instruction.opcode->access.bytes;
  Transfer(wave, instruction,
           InLds(wave, Addresses(wave, instruction), instruction.immediate, bytes));
}

// Each byte of the offset counts elements, or runs of 64 of them.
template <int kStride>
void AccessTwo(Wave& wave, const Instruction& instruction) {
  const Access& access = instruction.opcode->access;
  const auto element = [&](u8 index) {
    return InLds(wave, Addresses(wave, instruction), index * kStride * access.bytes, access.bytes);
  };
  const Places first = element(instruction.immediate), second = element(instruction.immediate >> 8);
  if (access.kind == Access::kLoad) {
    Row* to = &wave.vgpr[instruction.result.index];
    Load(access, first, to, wave.exec());
    Load(access, second, to + access.bytes / 4, wave.exec());
  } else {
    Store(access, first, &wave.vgpr[instruction.sources[kData].index]);
    Store(access, second, &wave.vgpr[instruction.sources[kData2].index]);
  }
}

Behaviour Read(u8 bytes, bool is_signed = false, Access::Half half = Access::kWhole) {
  return {.execute = AccessOne,
          .result = Type::kU32,
          .access = {Access::kLoad, bytes, is_signed, half}};
}

Behaviour Write(u8 bytes, Access::Half half = Access::kWhole) {
  return {.execute = AccessOne, .access = {Access::kStore, bytes, false, half}};
}

template <int kStride>
Behaviour Two(Behaviour one) {
  one.execute = AccessTwo<kStride>;
  return one;
}

void AddAtomic(OpcodeTable& table, u32 number, const std::string& operation,
               const std::string& type, const Access& access) {
  table.Add(kDs, number, "ds_" + operation + "_" + type, {.execute = AccessOne, .access = access});
  table.Add(kDs, number + 32, "ds_" + operation + "_rtn_" + type,
            {.execute = AccessOne, .result = Type::kU32, .access = access});
}

// clang-format off
template <class T> T MaskOr(T old, T mask, T bits) { return (old & ~mask) | bits; }
template <class T> T CompareStore(T old, T expected, T data) { return old == expected ? data : old; }
// clang-format on

// The 64-bit forms are 64 opcodes after the 32-bit ones.
template <class T, class Float>
void AddWords(OpcodeTable& table, u32 first) {
  using Signed = std::make_signed_t<T>;
  const std::string bits = std::to_string(kBitsOf<T>);
  AddAtomic(table, first + 0, "add", "u" + bits, Atomic<Plus<T>>);
  AddAtomic(table, first + 1, "sub", "u" + bits, Atomic<Minus<T>>);
  AddAtomic(table, first + 2, "rsub", "u" + bits, Atomic<MinusReversed<T>>);
  AddAtomic(table, first + 3, "inc", "u" + bits, Atomic<Increment<T>>);
  AddAtomic(table, first + 4, "dec", "u" + bits, Atomic<Decrement<T>>);
  AddAtomic(table, first + 5, "min", "i" + bits, Atomic<Min<Signed>>);
  AddAtomic(table, first + 6, "max", "i" + bits, Atomic<Max<Signed>>);
  AddAtomic(table, first + 7, "min", "u" + bits, Atomic<Min<T>>);
  AddAtomic(table, first + 8, "max", "u" + bits, Atomic<Max<T>>);
  AddAtomic(table, first + 9, "and", "b" + bits, Atomic<And<T>>);
  AddAtomic(table, first + 10, "or", "b" + bits, Atomic<Or<T>>);
  AddAtomic(table, first + 11, "xor", "b" + bits, Atomic<Xor<T>>);
  AddAtomic(table, first + 12, "mskor", "b" + bits, Atomic<MaskOr<T>>);
  AddAtomic(table, first + 16, "cmpst", "b" + bits, Atomic<CompareStore<T>>);
  AddAtomic(table, first + 18, "min", "f" + bits, Atomic<Min<Float>>);
  AddAtomic(table, first + 19, "max", "f" + bits, Atomic<Max<Float>>);
  table.Add(kDs, first + 45, "ds_wrxchg_rtn_b" + bits,
            {.execute = AccessOne, .result = Type::kU32, .access = Atomic<Exchange<T>>});
  table.Add(kDs, first + 13, "ds_write_b" + bits, Write(sizeof(T)));
  table.Add(kDs, first + 14, "ds_write2_b" + bits, Two<1>(Write(sizeof(T))));
  table.Add(kDs, first + 15, "ds_write2st64_b" + bits, Two<64>(Write(sizeof(T))));
  table.Add(kDs, first + 54, "ds_read_b" + bits, Read(sizeof(T)));
  table.Add(kDs, first + 55, "ds_read2_b" + bits, Two<1>(Read(sizeof(T))));
  table.Add(kDs, first + 56, "ds_read2st64_b" + bits, Two<64>(Read(sizeof(T))));
}

}  // namespace

void AddDataShare(OpcodeTable& table) {
  constexpr bool kSigned = true, kUnsigned = false;
  AddWords<u32, float>(table, 0);
  AddWords<u64, double>(table, 64);
  AddAtomic(table, 21, "add", "f32", Atomic<Plus<float>>);
  table.Add(kDs, 30, "ds_write_b8", Write(1));
  table.Add(kDs, 31, "ds_write_b16", Write(2));
  table.Add(kDs, 57, "ds_read_i8", Read(1, kSigned));
  table.Add(kDs, 58, "ds_read_u8", Read(1));
  table.Add(kDs, 59, "ds_read_i16", Read(2, kSigned));
  table.Add(kDs, 60, "ds_read_u16", Read(2));
  table.Add(kDs, 84, "ds_write_b8_d16_hi", Write(1, Access::kHigh));
  table.Add(kDs, 85, "ds_write_b16_d16_hi", Write(2, Access::kHigh));
  table.Add(kDs, 86, "ds_read_u8_d16", Read(1, kUnsigned, Access::kLow));
  table.Add(kDs, 87, "ds_read_u8_d16_hi", Read(1, kUnsigned, Access::kHigh));
  table.Add(kDs, 88, "ds_read_i8_d16", Read(1, kSigned, Access::kLow));
  table.Add(kDs, 89, "ds_read_i8_d16_hi", Read(1, kSigned, Access::kHigh));
  table.Add(kDs, 90, "ds_read_u16_d16", Read(2, kUnsigned, Access::kLow));
  table.Add(kDs, 91, "ds_read_u16_d16_hi", Read(2, kUnsigned, Access::kHigh));
  table.Add(kDs, 222, "ds_write_b96", Write(12));
  table.Add(kDs, 223, "ds_write_b128", Write(16));
  table.Add(kDs, 254, "ds_read_b96", Read(12));
  table.Add(kDs, 255, "ds_read_b128", Read(16));
}

}  // namespace isa
