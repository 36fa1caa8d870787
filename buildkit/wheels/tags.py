"""The platform that a wheel's files really need."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from buildkit.artifact import layout
from buildkit.binaries import elf

ANY = "any"
NO_PROMISE = "linux_x86_64"
"""For a wheel that needs libraries which not every distribution has."""

_ON_EVERY_HOST = {*layout.GLIBC_LIBRARIES, "libgcc_s.so.1", "libstdc++.so.6", "libz.so.1"}
# The newest symbol version that every distribution with some glibc has, by auditwheel's policies.
_COMPILER_LIBRARIES = {
    (2, 17): {"GLIBCXX": (3, 4, 19), "CXXABI": (1, 3, 7), "GCC": (4, 8, 0)},
    (2, 28): {"GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)},
    (2, 31): {"GLIBCXX": (3, 4, 28), "CXXABI": (1, 3, 12), "GCC": (7, 0, 0)},
    (2, 34): {"GLIBCXX": (3, 4, 29), "CXXABI": (1, 3, 13), "GCC": (7, 0, 0)},
    (2, 35): {"GLIBCXX": (3, 4, 30), "CXXABI": (1, 3, 13), "GCC": (12, 0, 0)},
    (2, 39): {"GLIBCXX": (3, 4, 33), "CXXABI": (1, 3, 15), "GCC": (14, 0, 0)},
}


def platform(paths: Iterable[Path], provided: Collection[str] = ()) -> str:
    """The tag for these files. `provided` has patterns for libraries that other wheels bring."""
    # A bundled glibc is for programs that start it themselves, and asks nothing of the host.
    candidates = (path for path in paths if path.name not in layout.GLIBC_LIBRARIES)
    binaries = {path: file for path in candidates if (file := elf.read(path)) and file.is_host}
    if not binaries:
        return ANY
    own = {path.name for path in binaries}

    def from_host(library: str) -> bool:
        return library not in own and not any(fnmatchcase(library, name) for name in provided)

    wanted = {library for file in binaries.values() for library in file.needed}
    if any(from_host(library) for library in wanted - _ON_EVERY_HOST):
        return NO_PROMISE
    symbol_versions = {
        version
        for file in binaries.values()
        for library, versions in file.versions_needed.items()
        if from_host(library)
        for version in versions
    }
    for_compiler_libraries = _oldest_with(symbol_versions)
    if not for_compiler_libraries:
        return NO_PROMISE
    major, minor = max(for_compiler_libraries, _numbers(elf.glibc_floor(binaries) or ""))[:2]
    return f"manylinux_{major}_{minor}_x86_64"


def _oldest_with(symbol_versions: Collection[str]) -> tuple[int, ...] | None:
    needed = [version.partition("_") for version in symbol_versions]
    for glibc, newest in _COMPILER_LIBRARIES.items():
        if all(_numbers(number) <= newest[kind] for kind, _, number in needed if kind in newest):
            return glibc
    return None


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".") if part.isdigit())
