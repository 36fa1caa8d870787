"""What a program or library asks of the dynamic loader, and what it offers."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from buildkit.binaries import sections
from buildkit.binaries.region import Region
from buildkit.binaries.sections import Image, string_at
from buildkit.errors import InputError

_ET_EXEC = 2
_PT_DYNAMIC, _PT_INTERP = 2, 3
_DT_NEEDED, _DT_SONAME, _DT_RPATH, _DT_RUNPATH, _DT_FLAGS_1 = 1, 14, 15, 29, 0x6FFFFFFB
_DF_1_PIE = 0x08000000
_STB_LOCAL, _STB_WEAK = 0, 2
_VER_FLG_BASE = 1

_GLIBC_RELEASE = re.compile(r"GLIBC_([0-9]+(?:\.[0-9]+)+)")
# Versions that mark a feature of the loader, and the first release to define each.
_GLIBC_FEATURES = {
    "GLIBC_ABI_DT_RELR": "2.36",
    "GLIBC_ABI_DT_X86_64_PLT": "2.43",
    "GLIBC_ABI_GNU2_TLS": "2.43",
    "GLIBC_ABI_GNU_TLS": "2.43",
}


@dataclass(frozen=True)
class Elf:
    is_host: bool = False
    """For x86-64, as against a GPU or another machine."""
    is_program: bool = False
    """Made to be run. A library that can also be run, as libc can, is not one."""
    soname: str | None = None
    needed: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()
    """The folders of DT_RUNPATH, or else of DT_RPATH, as written."""
    versions_needed: dict[str, set[str]] = field(default_factory=dict)
    """Symbol versions, by the library that must define them."""
    versions_defined: set[str] = field(default_factory=set)


def read(path: Path) -> Elf | None:
    """None if the file is not ELF."""
    image = _image(path)
    if image is None:
        return Elf() if sections.is_elf(Region.of_file(path)) else None
    entries = list(_dynamic_entries(image))
    dynamic = image.first(sections.DYNAMIC)

    def texts(wanted: int) -> list[str]:
        offsets = (value for tag, value in entries if tag == wanted)
        return [string_at(image.strings_of(dynamic), at) for at in offsets] if dynamic else []

    soname = next(iter(texts(_DT_SONAME)), None)
    search_paths = texts(_DT_RUNPATH) or texts(_DT_RPATH)
    return Elf(
        is_host=image.machine == sections.X86_64,
        is_program=image.kind == _ET_EXEC
        or any(tag == _DT_FLAGS_1 and value & _DF_1_PIE for tag, value in entries)
        or (_PT_INTERP in image.segment_kinds and soname is None),
        soname=soname,
        needed=tuple(texts(_DT_NEEDED)),
        runpath=tuple(folder for text in search_paths if text for folder in text.split(":")),
        versions_needed=_versions_needed(image),
        versions_defined=_versions_defined(image),
    )


def undefined_symbols(path: Path) -> set[str]:
    """The symbols that some other file must define. Weak ones may stay missing: not those."""
    symbols = _symbols(path)
    return {name for name, binding, defined in symbols if not defined and binding != _STB_WEAK}


def defined_symbols(path: Path) -> set[str]:
    """The symbols that the file offers to others, without their versions."""
    return {name for name, _, defined in _symbols(path) if defined}


def glibc_floor(paths: Iterable[Path]) -> str | None:
    """The oldest glibc, such as "2.38", that loads all of these. Other files are passed over."""
    releases = {
        release
        for path in paths
        if (elf := read(path)) and elf.is_host
        for version in set().union(*elf.versions_needed.values())
        if (release := _glibc_release(version))
    }
    return max(releases, key=lambda release: [*map(int, release.split("."))], default=None)


def _glibc_release(version: str) -> str | None:
    numbered = _GLIBC_RELEASE.fullmatch(version)
    if numbered:
        return numbered[1]
    if version.startswith("GLIBC_ABI_"):  # one that we do not know is no older than those we do
        return _GLIBC_FEATURES.get(version, max(_GLIBC_FEATURES.values()))
    return None


def _image(path: Path) -> Image | None:
    image = sections.read(Region.of_file(path))
    if image and _PT_DYNAMIC in image.segment_kinds and not image.sections:
        raise InputError(
            f"{path} has no section headers, so buildkit cannot tell what it needs.",
            "Use a copy that has not been through sstrip or a packer.",
        )
    return image


def _dynamic_entries(image: Image) -> Iterator[tuple[int, int]]:
    if section := image.first(sections.DYNAMIC):
        for tag, value in section.content.records("<QQ"):
            if tag == 0:
                return
            yield tag, value


def _chain(table: Region, offset: int, layout: str) -> Iterator[tuple[int, list[int]]]:
    """The offset and fields of each record in a list whose last field leads to the next."""
    while True:
        *fields, step = table.unpack(layout, offset)
        yield offset, fields
        if not step:
            return
        offset += step


def _versions_needed(image: Image) -> dict[str, set[str]]:
    needed: dict[str, set[str]] = {}
    if (section := image.first(sections.VERNEED)) and section.info:
        strings = image.strings_of(section)
        for offset, (library, first) in _chain(section.content, 0, "<4xIII"):
            versions = _chain(section.content, offset + first, "<8xII")
            names = {string_at(strings, name) for _, (name,) in versions}
            needed.setdefault(string_at(strings, library), set()).update(names)
    return needed


def _versions_defined(image: Image) -> set[str]:
    section = image.first(sections.VERDEF)
    if not (section and section.info):
        return set()
    return {
        string_at(image.strings_of(section), section.content.unpack("<I", offset + first)[0])
        for offset, (flags, first) in _chain(section.content, 0, "<2xH8xII")
        if not flags & _VER_FLG_BASE  # that entry only repeats the library's name
    }


def _symbols(path: Path) -> Iterator[tuple[str, int, bool]]:
    """The name and binding of each symbol that is not local, and whether it is defined here."""
    image = _image(path)
    table = image and (image.first(sections.DYNSYM) or image.first(sections.SYMTAB))
    if image and table:
        strings = Region.of_bytes(image.strings_of(table).read(), str(path))
        for name, info, section_index in table.content.records("<IBxH16x"):
            if info >> 4 != _STB_LOCAL:
                yield string_at(strings, name), info >> 4, section_index != 0
