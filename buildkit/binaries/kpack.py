"""AMD's .kpack archives, in which newer ROCm releases keep their libraries' GPU code.

The layout is that of `shared/kpack` in github.com/ROCm/rocm-systems: a header, the code objects,
and a MessagePack table of contents that numbers them by library and target.
"""

from typing import Any

from buildkit.binaries import compressed
from buildkit.binaries.region import Region

MAGIC = b"KPAK"

Entry = tuple[str, int | None, Region]
"""A code object's target, its offset in the file unless it is compressed, and its bytes."""


def binaries(file: Region) -> list[list[Entry]]:
    """The non-empty code objects of each library that the archive serves."""
    import msgpack

    version, contents_at = file.unpack("<4xIQ")
    if version != 1:
        raise file.too_new(f"a kpack archive of version {version}")
    try:
        contents = msgpack.unpackb(file.read(contents_at))
        blobs = _blobs(file, contents)
        is_plain = contents.get("compression_scheme", "none") == "none"
        entries = (
            [_entry(target, row, blobs[row["ordinal"]], is_plain) for target, row in rows.items()]
            for rows in contents["toc"].values()
        )
        return [[entry for entry in binary if entry[2].size] for binary in entries]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise file.damaged("its table of contents makes no sense") from error


def _blobs(file: Region, contents: dict[str, Any]) -> list[Region]:
    scheme = contents.get("compression_scheme", "none")
    if scheme == "none":
        return [file.part(int(blob["offset"]), int(blob["size"])) for blob in contents["blobs"]]
    if scheme != "zstd-per-kernel":
        raise file.too_new(f"code compressed as {scheme!r}")
    frames = file.part(contents["zstd_offset"], contents["zstd_size"])
    blobs, position = [], 4
    for _ in range(frames.unpack("<I")[0]):
        blobs.append(frames.part(position + 4, *frames.unpack("<I", position)))
        position += 4 + blobs[-1].size
    return blobs


def _entry(target: str, row: dict[str, Any], blob: Region, is_plain: bool) -> Entry:
    if is_plain:
        return str(target), blob.start, blob
    stream = compressed.Stream(blob, compressed.ZSTD, int(row["original_size"]))
    return str(target), None, stream.content()
