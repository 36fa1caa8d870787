"""A library without other targets' GPU code. Every other byte, and its place, stays as it was."""

import hashlib
import math
import struct
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import zstandard

from buildkit.binaries import compressed, offload, sections
from buildkit.binaries.region import Region

_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
_ROW = struct.Struct("<QQQ")
_COMPRESSED_HEADER = struct.Struct("<4sHHQQ8s")
_COMPRESSED_VERSION = 3
_PAGE = 4096
_CHUNK = 1 << 20


@dataclass(frozen=True)
class _Row:
    """Of a bundle's index."""

    id: bytes
    offset: int
    size: int


def has_others(library: Path, processors: Collection[str]) -> bool:
    return not all(_serves(target, processors) for target in offload.targets(library))


def write(library: Path, slimmed: Path, processors: Collection[str]) -> None:
    """Each bundle shrinks where it lies, since the library's code points at it. Zeros follow."""
    file = Region.of_file(library)
    image = sections.read(file)
    parts = [s.content for s in (image.sections if image else ()) if s.name == ".hip_fatbin"]
    with slimmed.open("wb") as out:
        out.truncate(file.size)
        for part in parts:
            out.writelines(_chunks(file.part(out.tell(), part.start - out.tell())))
            for bundle in _bundles(part):
                out.seek(bundle.start)
                out.writelines(_slimmed(bundle, processors))
            out.seek(part.start + part.size)
        out.writelines(_chunks(file.part(out.tell())))


def _serves(target: str, processors: Collection[str]) -> bool:
    return target.partition(":")[0] in processors or "generic" in target


def _bundles(section: Region) -> Iterator[Region]:
    while page := section.peek(_PAGE):
        if not (size := len(page) - len(page.lstrip(b"\0"))):
            if page.startswith(compressed.MAGIC):
                _, size = compressed.bundle(section)
            else:
                rows = _index(section)
                size = max([_index_size(rows), *(r.offset + r.size for r in rows if r.size)])
            yield section.part(0, size)
        section = section.part(size)


def _slimmed(bundle: Region, processors: Collection[str]) -> Iterator[bytes]:
    if bundle.peek(len(compressed.MAGIC)) != compressed.MAGIC:
        return _plain(bundle, processors)
    if bundle.unpack("<4xH") == (_COMPRESSED_VERSION,):  # a runtime may read only its own
        smaller = _compressed(_plain(compressed.bundle(bundle)[0].content(), processors))
        if len(smaller) <= bundle.size:
            return iter([smaller])
    return _chunks(bundle)


def _plain(bundle: Region, processors: Collection[str]) -> Iterator[bytes]:
    rows = sorted(_index(bundle), key=lambda row: row.offset)
    alignment = math.gcd(_PAGE, *(row.offset for row in rows))
    kept = [
        row
        for row in rows
        if b"--gfx" not in row.id or _serves(row.id.partition(b"--")[2].decode(), processors)
    ]
    yield _MAGIC + struct.pack("<Q", len(kept))
    position, gaps = _index_size(kept), []
    for row in kept:
        gaps.append(-position % alignment)
        yield _ROW.pack(position + gaps[-1], row.size, len(row.id)) + row.id
        position += gaps[-1] + row.size
    for row, gap in zip(kept, gaps, strict=True):
        yield bytes(gap)
        if row.size:
            yield from _chunks(bundle.part(row.offset, row.size))


def _compressed(plain: Iterator[bytes]) -> bytes:
    content = b"".join(plain)
    packed = zstandard.compress(content)
    sizes = _COMPRESSED_HEADER.size + len(packed), len(content)
    digest = hashlib.md5(content, usedforsecurity=False).digest()
    kind = compressed.MAGIC, _COMPRESSED_VERSION, compressed.ZSTD
    return _COMPRESSED_HEADER.pack(*kind, *sizes, digest) + packed


def _index(bundle: Region) -> list[_Row]:
    magic, count = bundle.unpack(f"<{len(_MAGIC)}sQ")
    if magic != _MAGIC:
        raise bundle.damaged("its GPU code is not in an offload bundle")
    rows: list[_Row] = []
    for _ in range(count):
        position = _index_size(rows)
        offset, size, id_size = bundle.unpack(_ROW.format, position)
        rows.append(_Row(bundle.read(position + _ROW.size, id_size), offset, size))
    return rows


def _index_size(rows: list[_Row]) -> int:
    return len(_MAGIC) + 8 + sum(_ROW.size + len(row.id) for row in rows)


def _chunks(region: Region) -> Iterator[bytes]:
    return (region.peek(_CHUNK, offset) for offset in range(0, region.size, _CHUNK))
