"""The files of a folder, wheel or tar, one at a time. No name in an archive is used as a path."""

import lzma
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from buildkit.binaries import offload
from buildkit.binaries.region import Region, unreadable
from buildkit.errors import InputError
from buildkit.support import files

Member = tuple[str, Region | None]
"""A file's name, and its bytes if it may hold GPU code. They last until the next member."""

_LARGEST_GB = 16
_ZIP, _ZSTD = b"PK", b"\x28\xb5\x2f\xfd"
_COMPRESSED_TARS = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", _ZSTD)
_BLOCK = 1 << 20


def of(path: Path) -> Iterator[Member]:
    if path.is_dir():
        return _in_folder(path)
    file = Region.of_file(path)
    start = file.peek(512)
    if start.startswith(offload.MAGICS):
        return iter([(path.name, file)])
    if start.startswith((_ZIP, *_COMPRESSED_TARS)) or start[257:262] == b"ustar":
        return _in_archive(path, file)
    raise InputError(
        f"{path} is not a Linux library or program, a code object, a wheel or a tar.",
        "Name one of those, or a folder that holds them.",
    )


def _in_folder(folder: Path) -> Iterator[Member]:
    try:
        paths = list(files.walk(folder))
    except OSError as error:
        raise unreadable(Path(error.filename), error) from error
    inside = folder.resolve()
    for path in paths:
        # A link within the folder is a second name for a file that is listed anyway.
        if path.is_file() and not (path.is_symlink() and path.resolve().is_relative_to(inside)):
            name, file = path.relative_to(folder).as_posix(), Region.of_file(path)
            if path.suffix == ".whl":  # all that the artifact of a torch package holds
                yield from ((f"{name}/{inner}", part) for inner, part in _in_archive(path, file))
            else:
                yield name, file


def _in_archive(path: Path, file: Region) -> Iterator[Member]:
    import zstandard

    faults = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, zstandard.ZstdError)
    streams = _in_zip(path) if file.peek(len(_ZIP)) == _ZIP else _in_tar(path)
    with tempfile.TemporaryDirectory(prefix="buildkit-inspect-") as scratch:
        copy = Path(scratch, "member")
        try:
            for name, size, stream in streams:
                start = stream.read(512)
                if not start.startswith(offload.MAGICS):
                    yield name, None
                    continue
                if size > _LARGEST_GB * 10**9:
                    raise InputError(
                        f"{name} in {path} is over the limit of {_LARGEST_GB} GB.",
                        "Unpack the archive, and inspect the folder.",
                    )
                with copy.open("wb") as sink:
                    sink.write(start)
                    while block := stream.read(_BLOCK):
                        sink.write(block)
                yield name, Region.of_file(copy, f"{name} in {path}")
        # zipfile reports a password or an unknown method as a RuntimeError.
        except (*faults, EOFError, RuntimeError, ValueError) as error:
            raise file.damaged(f"it does not unpack ({error})") from error


def _in_zip(path: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            if entry.header_offset < 0:
                raise zipfile.BadZipFile("its index points before its start")
            with archive.open(entry) as stream:
                yield entry.filename, entry.file_size, stream


def _in_tar(path: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    import zstandard

    with path.open("rb") as raw:
        is_zstd = raw.peek(len(_ZSTD)).startswith(_ZSTD)
        source = zstandard.open(raw, "rb") if is_zstd else raw
        with tarfile.open(fileobj=source, mode="r|*") as archive:
            for entry in archive:
                if entry.isfile() and (stream := archive.extractfile(entry)):
                    yield entry.name.removeprefix("./"), entry.size, stream
            # tarfile takes a stream that stops between two files for a whole one.
            if not archive.fileobj.read(1):
                raise tarfile.ReadError("it is cut short")
