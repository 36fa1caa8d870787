"""Unpacking tar and zip files that nobody has vouched for.

Python 3.11.2 has no tarfile filters, so the libraries only read here. Files are written first and
links last: nothing is ever written through a link.
"""

import errno
import io
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, Literal

from buildkit.errors import InputError
from buildkit.sources import trees

SUFFIXES = (".zip", ".tar", ".tgz", ".tbz2", ".txz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")
_LEFT_OUT = (".git", "__MACOSX", ".DS_Store")
_LONGEST_LINK = 4096
_MOST_HOPS = 40  # as in Linux
_CLASHES = (errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG)

_Parts = tuple[str, ...]


@dataclass(frozen=True)
class _Member:
    name: str
    kind: Literal["file", "folder", "link", "hard link", "device"]
    size: int
    mode: int
    target: str
    open: Callable[[], Any]


class _BadMemberError(Exception):
    """Says what is wrong with one entry."""


def extract(
    archive: Path, destination: Path, strip_top: bool = True, *, limit_mb: int | None = None
) -> None:
    """Unpack, without `.git`, to a new path or an empty folder: all of it or nothing.

    `strip_top` drops a folder that holds everything. The limit defaults to `max_source_mb`.
    """
    budget = trees.Budget(str(archive), limit_mb)
    with trees.drafted(destination) as draft, _explained(archive):
        draft.mkdir()
        links: dict[_Parts, str] = {}
        seen = []
        for parts, member in _checked(archive, budget):
            seen.append((parts, member.kind))
            path = draft.joinpath(*parts)
            if member.kind == "folder":
                path.mkdir(parents=True, exist_ok=True)
            elif member.kind == "link":
                path.parent.mkdir(parents=True, exist_ok=True)
                links[parts] = member.target
            else:
                _write(member, path, draft, budget)
        top = _top(seen) if strip_top else ()
        for parts, target in links.items():
            _check_link(parts, links, len(top))
            draft.joinpath(*parts).symlink_to(target)
        if top:
            with trees.drafted(draft) as inner:
                draft.joinpath(*top).rename(inner)


def survey(archive: Path) -> tuple[list[str], str | None]:
    """The files and links that `extract` would make, and the version if this is an sdist."""
    seen, versions = [], {}
    with _explained(archive):
        for parts, member in _checked(archive, trees.Budget(str(archive))):
            seen.append((parts, member.kind))
            if parts[-1] == trees.METADATA and len(parts) <= 2 and member.kind == "file":
                with member.open() as stream:
                    versions[parts[:-1]] = trees.version_in(stream.read(trees.METADATA_BYTES))
    top = _top(seen)
    names = ["/".join(parts[len(top) :]) for parts, kind in seen if kind != "folder"]
    if not names:
        raise InputError(f"{archive} holds no files.", "Check that this is the file you meant.")
    return names, versions.get(top)


def _checked(archive: Path, budget: trees.Budget) -> Iterator[tuple[_Parts, _Member]]:
    with archive.open("rb") as stream:
        magic = stream.read(6)
        stream.seek(0)
        is_zip = magic.startswith((b"PK\x03\x04", b"PK\x05\x06"))
        for member in _zip_members(stream, budget) if is_zip else _tar_members(stream, magic):
            if not is_zip:
                budget.spend(member.size)
            parts = _parts(member.name)
            if member.kind == "device":
                raise _BadMemberError(f"{member.name!r} is a device or a pipe")
            # macOS puts a "._" file beside each real one, where a build's globs would find it.
            if parts and not any(part in _LEFT_OUT or part.startswith("._") for part in parts):
                yield parts, member


def _tar_members(raw: IO[bytes], magic: bytes) -> Iterator[_Member]:
    import tarfile

    with _decompressed(raw, magic) as stream, tarfile.open(fileobj=stream, mode="r:") as tar:
        for info in tar:
            kind: Any = {
                tarfile.DIRTYPE: "folder",
                tarfile.SYMTYPE: "link",
                tarfile.LNKTYPE: "hard link",
            }.get(info.type, "file" if info.isfile() else "device")
            opener = partial(tar.extractfile, info)
            yield _Member(info.name, kind, info.size, info.mode, info.linkname, opener)
        # tarfile takes a cut or garbled header for the end. Reading on also checks the checksum.
        padding = stream.read(1 << 20)
        if not padding or any(padding):
            raise EOFError


def _decompressed(raw: IO[bytes], magic: bytes) -> Any:
    import bz2
    import gzip
    import lzma

    if magic.startswith(b"\x28\xb5\x2f\xfd"):
        import zstandard

        return zstandard.ZstdDecompressor().stream_reader(raw, read_across_frames=True)
    openers: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
    return next((opener(raw) for mark, opener in openers.items() if magic.startswith(mark)), raw)


def _zip_members(stream: IO[bytes], budget: trees.Budget) -> Iterator[_Member]:
    import zipfile

    with zipfile.ZipFile(stream) as bundle:
        for info in bundle.infolist():  # zipfile never yields more than the stated size
            budget.spend(info.file_size)
        for info in bundle.infolist():
            name, mode = info.filename.replace("\\", "/"), info.external_attr >> 16
            if info.flag_bits & 1:
                raise _BadMemberError(f"{name!r} is encrypted")
            if stat.S_ISLNK(mode):
                with bundle.open(info) as link:
                    target = link.read(_LONGEST_LINK).decode(errors="surrogateescape")
                yield _Member(name, "link", 0, mode, target, io.BytesIO)
            else:
                kind: Any = "folder" if name.endswith("/") else "file"
                yield _Member(name, kind, info.file_size, mode, "", partial(bundle.open, info))


def _parts(name: str) -> _Parts:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or "\0" in name:
        raise _BadMemberError(f"{name!r} leaves the archive's folder")
    return path.parts


def _top(seen: list[tuple[_Parts, Any]]) -> _Parts:
    """The one folder that holds everything, if there is one."""
    tops = {parts[:1] if len(parts) > 1 or kind == "folder" else () for parts, kind in seen}
    return tops.pop() if len(tops) == 1 else ()


def _write(member: _Member, path: Path, draft: Path, budget: trees.Budget) -> None:
    opener = member.open
    if member.kind == "hard link":  # copied, so that patching one name leaves the other alone
        original = draft.joinpath(*_parts(member.target))
        if not original.is_file():
            raise _BadMemberError(f"{member.name!r} is a hard link to no file")
        if original == path:
            return
        budget.spend(original.stat().st_size)
        opener = partial(original.open, "rb")
    with opener() as stream, trees.new_file(path, bool(member.mode & stat.S_IXUSR)) as sink:
        shutil.copyfileobj(stream, sink)


def _check_link(link: _Parts, links: dict[_Parts, str], floor: int) -> None:
    """Follow a link as the kernel would. No step may rise above the first `floor` folders."""
    here, ahead, hops = link[:-1], [link[-1]], 0
    while ahead:
        step = ahead.pop(0)
        if step == "..":
            leaves, here = len(here) <= floor, here[:-1]
        elif (target := links.get((*here, step))) is not None:
            hops += 1
            if hops > _MOST_HOPS or not target or "\0" in target:
                raise _BadMemberError(f"the link {'/'.join(link)!r} leads nowhere")
            leaves, ahead = target.startswith("/"), [*PurePosixPath(target).parts, *ahead]
        else:
            leaves, here = False, (*here, step)
        if leaves:
            raise _BadMemberError(f"the link {'/'.join(link)!r} leaves the archive's folder")


@contextmanager
def _explained(archive: Path) -> Iterator[None]:
    import lzma
    import tarfile
    import zipfile
    import zlib

    from zstandard import ZstdError

    formats = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, ZstdError)
    damaged = InputError(
        f"{archive} is damaged, or is not a tar or zip archive.", "Download or pack it again."
    )
    repack = "Nothing was unpacked. Get the source from a place you trust, or pack it again."
    try:
        yield
    except _BadMemberError as error:
        raise InputError(f"Refusing {archive}: {error}.", repack) from error
    except (*formats, EOFError, ValueError, NotImplementedError) as error:
        raise damaged from error
    except OSError as error:
        if error.errno in (None, errno.EINVAL):  # how gzip, bz2 and zipfile report bad data
            raise damaged from error
        if error.errno in _CLASHES:
            name = Path(error.filename2 or error.filename).name
            cause = f"Refusing {archive}: it cannot hold {name!r} ({error.strerror})."
            raise InputError(cause, repack) from error
        raise
