// The loads, stores and atomic operations of FLAT, GLOBAL, SCRATCH and MUBUF, which number them
// alike.
#include <string>

#include "addressing.h"
#include "atomics.h"

namespace isa {
namespace {

struct Family {
  void Add(u32 number, const std::string& name, const Access& access, u32 traits = 0) const {
    table.Add(encoding, number, prefix + name,
              {.execute = handler, .traits = traits, .access = access});
  }

  OpcodeTable& table;
  Encoding encoding;
  const char* prefix;
  Handler handler;
};

void AddLoadsAndStores(const Family& family) {
  using enum Access::Kind;
  using enum Access::Half;
  constexpr bool kSigned = true, kUnsigned = false;
  family.Add(16, "load_ubyte", {kLoad, 1});
  family.Add(17, "load_sbyte", {kLoad, 1, kSigned});
  family.Add(18, "load_ushort", {kLoad, 2});
  family.Add(19, "load_sshort", {kLoad, 2, kSigned});
  family.Add(20, "load_dword", {kLoad, 4});
  family.Add(21, "load_dwordx2", {kLoad, 8});
  family.Add(22, "load_dwordx3", {kLoad, 12});
  family.Add(23, "load_dwordx4", {kLoad, 16});
  family.Add(24, "store_byte", {kStore, 1});
  family.Add(25, "store_byte_d16_hi", {kStore, 1, kUnsigned, kHigh});
  family.Add(26, "store_short", {kStore, 2});
  family.Add(27, "store_short_d16_hi", {kStore, 2, kUnsigned, kHigh});
  family.Add(28, "store_dword", {kStore, 4});
  family.Add(29, "store_dwordx2", {kStore, 8});
  family.Add(30, "store_dwordx3", {kStore, 12});
  family.Add(31, "store_dwordx4", {kStore, 16});
  family.Add(32, "load_ubyte_d16", {kLoad, 1, kUnsigned, kLow});
  family.Add(33, "load_ubyte_d16_hi", {kLoad, 1, kUnsigned, kHigh});
  family.Add(34, "load_sbyte_d16", {kLoad, 1, kSigned, kLow});
  family.Add(35, "load_sbyte_d16_hi", {kLoad, 1, kSigned, kHigh});
  family.Add(36, "load_short_d16", {kLoad, 2, kUnsigned, kLow});
  family.Add(37, "load_short_d16_hi", {kLoad, 2, kUnsigned, kHigh});
}

template <class T>
T CompareSwap(T old, T data, T expected) {
  return old == expected ? data : old;
}

template <class T>
void AddAtomics(const Family& family, u32 first, const std::string& suffix) {
  using Signed = std::make_signed_t<T>;
  family.Add(first + 0, "atomic_swap" + suffix, Atomic<Exchange<T>>);
  family.Add(first + 1, "atomic_cmpswap" + suffix, Atomic<CompareSwap<T>>);
  family.Add(first + 2, "atomic_add" + suffix, Atomic<Plus<T>>);
  family.Add(first + 3, "atomic_sub" + suffix, Atomic<Minus<T>>);
  family.Add(first + 4, "atomic_smin" + suffix, Atomic<Min<Signed>>);
  family.Add(first + 5, "atomic_umin" + suffix, Atomic<Min<T>>);
  family.Add(first + 6, "atomic_smax" + suffix, Atomic<Max<Signed>>);
  family.Add(first + 7, "atomic_umax" + suffix, Atomic<Max<T>>);
  family.Add(first + 8, "atomic_and" + suffix, Atomic<And<T>>);
  family.Add(first + 9, "atomic_or" + suffix, Atomic<Or<T>>);
  family.Add(first + 10, "atomic_xor" + suffix, Atomic<Xor<T>>);
  family.Add(first + 11, "atomic_inc" + suffix, Atomic<Increment<T>>);
  family.Add(first + 12, "atomic_dec" + suffix, Atomic<Decrement<T>>);
}

// It knows no denormals, whatever the mode.
float AddF32(float old, float data) { return Flush(Flush(old) + Flush(data)); }

u32 AddPackedF16(u32 old, u32 data) {
  const auto sum = [](u32 a, u32 b) { return FloatToHalf(HalfToFloat(a) + HalfToFloat(b)); };
  return sum(old, data) | sum(old >> 16, data >> 16) << 16;
}

}  // namespace

void AddVectorMemory(OpcodeTable& table) {
  const Family flat{table, kFlat, "flat_", AccessFlat};
  const Family global{table, kGlobal, "global_", AccessGlobal};
  const Family scratch{table, kScratch, "scratch_", AccessScratch};
  const Family buffer{table, kMubuf, "buffer_", AccessBuffer};
  for (const Family& family : {flat, global, scratch, buffer}) AddLoadsAndStores(family);
  for (const Family& family : {flat, global, buffer}) {
    AddAtomics<u32>(family, 64, "");
    AddAtomics<u64>(family, 96, "_x2");
  }
  for (const Family& family : {global, buffer}) {
    family.Add(77, "atomic_add_f32", Atomic<AddF32>, kGfx908Only);
    family.Add(78, "atomic_pk_add_f16", Atomic<AddPackedF16>, kGfx908Only);
  }
}

}  // namespace isa
