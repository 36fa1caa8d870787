// Standing in for functions of other libraries. Nothing else in this library is exported.
#pragma once

#include <dlfcn.h>

// Exports `function`, which has C linkage, under the name of another library's function. Going by
// an alias avoids a clash with that library's declaration, which differs between its versions.
#define EXPORT_AS(name, function)          \
  extern "C" [[gnu::visibility("default"), \
               gnu::alias(#function)]] decltype(function) exported_##name __asm__(#name)

// The function that `name` would have been without this library.
#define NEXT(name, ...)                                                              \
  ([] {                                                                              \
    static const auto next = reinterpret_cast<__VA_ARGS__>(dlsym(RTLD_NEXT, #name)); \
    return next;                                                                     \
  }())
