"""Compressed offload bundles (CCOB), unpacked only as far as they are read."""

import struct
import zlib
from collections.abc import Generator, Iterator

from buildkit.artifact.region import Region
from buildkit.errors import InputError

MAGIC = b"CCOB"
LARGEST_GB = 16

_ZLIB, _ZSTD = 0, 1
# After the magic, version and method: the size in the file (not in version 1), the size
# unpacked, and a hash.
_HEADERS = {1: "<8xI8x", 2: "<8xII8x", 3: "<8xQQ8x"}
# zstd cannot be told to stop early, but this much input never gives more than 16 MB.
_BYTES_A_STEP = 512
_BYTES_A_READ = 1 << 16


class Bundle:
    """The compressed bundle at the start of a region."""

    def __init__(self, region: Region) -> None:
        version, self._method = region.unpack("<4xHH")
        if version not in _HEADERS or self._method not in (_ZLIB, _ZSTD):
            raise InputError(
                f"{region.name} holds a kind of compressed bundle that buildkit does not know "
                f"(version {version}, method {self._method}).",
                "Upgrade buildkit.",
            )
        *stated_size, self._unpacked_size = region.unpack(_HEADERS[version])
        if self._unpacked_size > LARGEST_GB * 10**9:
            raise region.damaged(f"a bundle unpacks to more than the limit of {LARGEST_GB} GB")
        header_size = struct.calcsize(_HEADERS[version])
        self._packed = region.part(0, *stated_size).part(header_size)
        self.size: int = stated_size[0] if stated_size else header_size + self._measure()
        """How many bytes of the file it takes up."""

    def content(self) -> Region:
        """The plain bundle inside. Reading forwards is cheap; going back starts again."""
        pieces: Iterator[bytes] = self._pieces()
        position, piece = 0, b""

        def fetch(offset: int, size: int) -> bytes:
            nonlocal pieces, position, piece
            if offset < position:
                pieces, position, piece = self._pieces(), 0, b""
            found = []
            while True:
                found.append(piece[max(offset - position, 0) : offset + size - position])
                if position + len(piece) >= offset + size or not (following := next(pieces, b"")):
                    return b"".join(found)
                position, piece = position + len(piece), following

        return Region(self._packed.name, fetch, 0, self._unpacked_size)

    def _measure(self) -> int:
        """Version 1 does not say where it ends: only unpacking it all shows that."""
        pieces = self._pieces()
        while True:
            try:
                next(pieces)
            except StopIteration as end:
                return int(end.value)

    def _pieces(self) -> Generator[bytes, None, int]:
        """Yield the content bit by bit, and return the size of the compressed stream."""
        import zstandard

        packed, unpacked_size = self._packed, 0
        is_zlib = self._method == _ZLIB
        codec = zlib.decompressobj() if is_zlib else zstandard.ZstdDecompressor().decompressobj()
        for start in range(0, packed.size, _BYTES_A_READ):
            block = packed.peek(_BYTES_A_READ, start)
            for offset in range(0, len(block), _BYTES_A_STEP):
                step = block[offset : offset + _BYTES_A_STEP]
                try:
                    piece = codec.decompress(step)
                except (zlib.error, zstandard.ZstdError) as error:
                    raise packed.damaged(f"a bundle does not unpack ({error})") from error
                unpacked_size += len(piece)
                if unpacked_size > self._unpacked_size:
                    raise packed.damaged("a bundle unpacks to more than its stated size")
                if piece:
                    yield piece
                if codec.eof:
                    return start + offset + len(step) - len(codec.unused_data)
        raise packed.damaged("a compressed bundle is cut short")
