"""Copies of an artifact to take elsewhere: a folder or a tarball."""

import tarfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO, cast

from buildkit.artifact import manifest
from buildkit.errors import BuildkitError, InputError
from buildkit.support import files, progress

_TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.zst")


def check_folder(destination: Path) -> None:
    """Refuse, before a long build, a destination that will not do or where files would be lost."""
    files.require_writable(destination)
    if not destination.exists():
        return
    earlier = _earlier_copy(destination)
    present = (str(path.relative_to(destination)) for path in files.walk(destination))
    if not earlier and (stranger := next(present, None)):
        raise InputError(
            f"{destination} holds files that buildkit did not put there, such as {stranger}.",
            "Give --out a new or empty folder, or one that holds an earlier build.",
        )


def to_folder(artifact: Path, destination: Path) -> None:
    """Copy an artifact, replacing an earlier one but keeping what the user has added to it."""
    check_folder(destination)
    earlier = _earlier_copy(destination)
    names = set(manifest.read(artifact).files)
    with progress.step(f"Copying to {destination}"):
        for name in earlier - names - {manifest.FILE_NAME}:
            (destination / name).unlink(missing_ok=True)
        # With the manifest first, a copy that was cut short is known as ours, and as damaged.
        for name in (manifest.FILE_NAME, *sorted(names)):
            with files.atomically(destination / name) as draft:
                files.copy_writable(artifact / name, draft)


def check_tar(destination: Path) -> None:
    files.require_writable(destination.parent)
    if destination.is_dir() or not destination.name.lower().endswith(_TAR_ENDINGS):
        raise InputError(
            f"{destination} is not the name of a tarball.",
            f"Give --tar a file that ends in one of {', '.join(_TAR_ENDINGS)}.",
        )


def to_tar(artifact: Path, destination: Path) -> None:
    """Write a tarball with one top folder. The same artifact always gives the same bytes."""
    check_tar(destination)
    described = manifest.read(artifact)
    targets = "-".join(described.targets).replace(":", "_")
    top = f"{described.recipe}-{targets}-{described.key[:8]}"
    paths = list(files.walk(artifact))
    with ExitStack() as stack:
        advance = stack.enter_context(progress.step(f"Writing {destination}"))
        stream = stack.enter_context(stack.enter_context(files.atomically(destination)).open("wb"))
        packed = stack.enter_context(_compressing(stream, destination.suffix.lower()))
        tar = stack.enter_context(tarfile.open(fileobj=packed, mode="w|", bufsize=2**20))
        total = sum(path.lstat().st_size for path in paths)
        for path in paths:
            _add(tar, path, f"{top}/{path.relative_to(artifact)}")
            advance(min(tar.offset, total), total)


def _add(tar: tarfile.TarFile, path: Path, name: str) -> None:
    member = tarfile.TarInfo(name)
    member.mtime = 1_000_000_000  # GNU tar warns about a time of zero
    if path.is_symlink():
        member.type, member.linkname = tarfile.SYMTYPE, str(path.readlink())
        tar.addfile(member)
        return
    member.size = path.stat().st_size
    member.mode = 0o755 if path.stat().st_mode & 0o100 else 0o644
    with path.open("rb") as content:
        tar.addfile(member, content)


def _compressing(stream: IO[bytes], suffix: str) -> IO[bytes]:
    if suffix in (".gz", ".tgz"):
        import gzip

        return cast(IO[bytes], gzip.GzipFile("", "wb", compresslevel=3, fileobj=stream, mtime=0))
    if suffix == ".xz":
        import lzma

        return lzma.LZMAFile(stream, "wb", preset=1)
    if suffix == ".zst":
        import zstandard

        return zstandard.ZstdCompressor(threads=-1).stream_writer(stream)
    return stream


def _earlier_copy(folder: Path) -> set[str]:
    """The files of the artifact in `folder`, if it holds one."""
    try:
        names = manifest.read(folder).files
    except (BuildkitError, OSError):
        return set()
    inside = {name for name in names if (folder / name).resolve().is_relative_to(folder.resolve())}
    return inside | {manifest.FILE_NAME}
