"""Finding GPU code objects: in libraries, programs, objects, offload bundles and bare files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from buildkit.binaries import amdgpu, compressed, kpack, sections
from buildkit.binaries.region import Region

_PLAIN = b"__CLANG_OFFLOAD_BUNDLE__"
_STATIC_LIBRARY = b"!<arch>\n"
MAGICS = (sections.MAGIC, _PLAIN, compressed.MAGIC, kpack.MAGIC, _STATIC_LIBRARY)
"""Every file that can hold GPU code starts with one of these."""

_SECTION = ".hip_fatbin"
_TARGET_IN_ID = re.compile(r"-amdgcn-.*?-(gfx[0-9a-z:+-]+)$")
_MOST_ENTRIES = 4096
_LONGEST_ID = 1024
_PAGE = 4096


@dataclass(frozen=True)
class CodeObject:
    target: str
    """The full id, such as gfx906:xnack-."""
    offset: int | None
    """Where in the file its bytes lie. None if they are compressed."""
    content: Region = field(repr=False, compare=False)

    @property
    def size(self) -> int:
        """In bytes, unpacked."""
        return self.content.size

    def read(self) -> bytes:
        return self.content.read()

    def image(self) -> sections.Image | None:
        """Its sections. None for code that is not ELF, such as LLVM bitcode."""
        if self.offset is None:  # ELF is read back and forth, which a compressed stream is bad at
            return sections.read(Region.of_bytes(self.read(), self.content.name))
        return sections.read(self.content)


def targets(path: Path) -> set[str]:
    """The ids of the targets that the file has code for. Empty for a file of any other kind."""
    return set().union(*bundle_targets(path))


def bundle_targets(path: Path) -> list[set[str]]:
    """The targets of each bundle. A library has one bundle for each HIP source file."""
    return [{code.target for code in bundle} for bundle in bundles(Region.of_file(path))]


def code_objects(path: Path) -> Iterator[CodeObject]:
    for bundle in bundles(Region.of_file(path)):
        yield from bundle


def bundles(file: Region) -> Iterator[list[CodeObject]]:
    """The non-empty code objects of each bundle. A bare code object counts as a bundle of one."""
    start = file.peek(len(_PLAIN))
    if start.startswith((_PLAIN, compressed.MAGIC)):
        yield from _bundles_in(file)
    elif start.startswith(kpack.MAGIC):
        for binary in kpack.binaries(file):
            yield [CodeObject(*entry) for entry in binary]
    elif start.startswith(_STATIC_LIBRARY):
        for member in _members(file):
            if sections.is_elf(member):
                yield from bundles(member)
    elif image := sections.read(file):
        if image.machine == sections.AMDGPU:
            yield [CodeObject(amdgpu.target(image), file.start, file)]
        for section in image.sections:
            if section.name == _SECTION:
                yield from _bundles_in(section.content)


def _bundles_in(region: Region) -> Iterator[list[CodeObject]]:
    while (region := _after_padding(region)).size:
        if region.peek(len(compressed.MAGIC)) == compressed.MAGIC:
            stream, size = compressed.bundle(region)
            entries, _ = _entries(stream.content())
            # A second reader, not yet started, so that idle code objects hold no memory.
            content = stream.content()
            yield [CodeObject(target, None, content.part(*span)) for target, span in entries]
        else:
            entries, size = _entries(region)
            parts = [(target, region.part(*span)) for target, span in entries]
            yield [CodeObject(target, part.start, part) for target, part in parts]
        region = region.part(size)


def _after_padding(region: Region) -> Region:
    while page := region.peek(_PAGE):
        rest = page.lstrip(b"\0")
        region = region.part(len(page) - len(rest))
        if rest:
            break
    return region


def _entries(bundle: Region) -> tuple[list[tuple[str, tuple[int, int]]], int]:
    """The target, offset and size of each code object in a plain bundle, and where that ends."""
    magic, count = bundle.unpack(f"<{len(_PLAIN)}sQ")
    if magic != _PLAIN or count > _MOST_ENTRIES:
        raise bundle.damaged("its GPU code is not in an offload bundle")
    entries, position, end = [], len(_PLAIN) + 8, 0
    for _ in range(count):
        offset, size, id_size = bundle.unpack("<QQQ", position)
        if id_size > _LONGEST_ID:
            raise bundle.damaged("the index of an offload bundle makes no sense")
        target = _TARGET_IN_ID.search(bundle.read(position + 24, id_size).decode("latin-1"))
        position += 24 + id_size
        if size:
            end = max(end, offset + size)
            if target:
                entries.append((target[1], (offset, size)))
    return entries, bundle.part(0, max(position, end)).size


def _members(library: Region) -> Iterator[Region]:
    """The files in an `ar` archive."""
    position = len(_STATIC_LIBRARY)
    while position < library.size:
        (digits,) = library.unpack("48x10s2x", position)
        if not digits.strip().isdigit():
            raise library.damaged("one of its members has no size")
        member = library.part(position + 60, int(digits))
        yield member
        position += 60 + member.size + member.size % 2
