// Lets the tests call the interpreter through ctypes, with no driver or runtime around it.
#include <cstdio>
#include <span>

#include "decoder.h"

#define EXPORT extern "C" [[gnu::visibility("default")]]

// Writes the fault, if there is one.
EXPORT void dispatch(isa::Target target, const void* packet, const isa::Region* regions, int count,
                     int milliseconds, unsigned threads, char* fault, int size) {
  const auto region_at = [=](uint64_t address) {
    for (const isa::Region& region : std::span(regions, count)) {
      if (region.begin <= address && address < region.end) return region;
    }
    return isa::Region{};
  };
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(milliseconds);
  if (const auto found =
          isa::Dispatch({target, packet, 0x5100, 77, region_at, deadline, threads})) {
    std::snprintf(fault, size, "%s: %s", found->kernel.c_str(), found->reason.c_str());
  }
}

// The instruction's name, or null if it is not emulated.
EXPORT const char* decode(isa::Target target, uint32_t first, uint32_t second, int* size) {
  const isa::Instruction instruction = isa::Decode(target, first, second);
  *size = instruction.size;
  return instruction.execute ? instruction.opcode->name : nullptr;
}
