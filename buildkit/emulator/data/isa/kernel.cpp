// A loaded code object begins on a page with its ELF header, and includes its dynamic symbols.
#include "kernel.h"

#include <elf.h>

#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <stdexcept>

namespace isa {
namespace {

template <class T>
T Read(Memory& memory, u64 array, u64 index = 0) {
  T value;
  std::memcpy(&value, memory.Checked(array + index * sizeof value, sizeof value), sizeof value);
  return value;
}

u64 FindCodeObject(Memory& memory, u64 inside) {
  constexpr u64 kPage = 4096;
  u64 page = inside / kPage * kPage;
  while (std::memcmp(memory.Checked(page, SELFMAG), ELFMAG, SELFMAG)) page -= kPage;
  return page;
}

u64 FindTable(Memory& memory, u64 base, i64 tag) {
  const auto header = Read<Elf64_Ehdr>(memory, base);
  for (int i = 0; i < header.e_phnum; ++i) {
    const auto segment = Read<Elf64_Phdr>(memory, base + header.e_phoff, i);
    if (segment.p_type != PT_DYNAMIC) continue;
    for (u64 j = 0; j < segment.p_memsz / sizeof(Elf64_Dyn); ++j) {
      const auto entry = Read<Elf64_Dyn>(memory, base + segment.p_vaddr, j);
      if (entry.d_tag == tag) return base + entry.d_un.d_ptr;
    }
  }
  throw std::runtime_error("no such table");
}

std::string FindSymbol(Memory& memory, u64 address) {
  const u64 base = FindCodeObject(memory, address);
  const u64 symbols = FindTable(memory, base, DT_SYMTAB);
  const u32 count = Read<u32>(memory, FindTable(memory, base, DT_HASH), 1);
  for (u32 i = 0; i < count; ++i) {
    const auto symbol = Read<Elf64_Sym>(memory, symbols, i);
    if (base + symbol.st_value != address) continue;
    const u64 text = FindTable(memory, base, DT_STRTAB) + symbol.st_name;
    std::string name;
    while (const char letter = Read<char>(memory, text, name.size())) name += letter;
    return name;
  }
  throw std::runtime_error("no such symbol");
}

}  // namespace

std::string KernelName(u64 descriptor, Memory& memory) {
  try {
    const std::string name = FindSymbol(memory, descriptor);
    return name.ends_with(".kd") ? name.substr(0, name.size() - 3) : name;
  } catch (const std::runtime_error&) {
    char text[48];  // the runtime's own copy kernels are in no code object
    std::snprintf(text, sizeof text, "(unnamed, at 0x%" PRIx64 ")", descriptor);
    return text;
  }
}

}  // namespace isa
