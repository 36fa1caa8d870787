"""A record of how a work folder was left, so that a run resumes only from its own work."""

from contextlib import suppress
from pathlib import Path

from buildkit.errors import StoreError
from buildkit.support import files, memo

FORMAT = 1
_NAME = "seal.json"

_Stamps = dict[str, list[int] | None]
"""By file name. None stands for a file that has only to be there."""


def put(work: Path, settled: str) -> None:
    """Before long work that may be killed. The folder `settled` will not change any more."""
    stamps = {n: s if n.startswith(f"{settled}/") else None for n, s in _stamps(work).items()}
    _write(work, f"{settled}/", stamps)


def close(work: Path) -> None:
    """After work that failed. A settled file that changed meanwhile still counts as changed."""
    earlier = _read(work)
    settled = {name: stamp for name, stamp in earlier[1].items() if stamp} if earlier else {}
    with suppress(OSError):  # the disk may be full
        _write(work, "", _stamps(work) | settled)


def take_off(work: Path) -> list[str] | None:
    """The files that have changed, come or gone since it was put on, or None if there is none."""
    if not (found := _read(work)):
        return None
    (settled, sealed), now = found, _stamps(work)
    (work / _NAME).unlink()
    changed = [n for n, stamp in sealed.items() if n not in now or (stamp and stamp != now[n])]
    return changed + [name for name in now if name.startswith(settled) and name not in sealed]


def _stamps(work: Path) -> _Stamps:
    paths = (path for path in files.walk(work) if path != work / _NAME)
    return {str(path.relative_to(work)): memo.stamp_of(path.lstat()) for path in paths}


def _write(work: Path, settled: str, stamps: _Stamps) -> None:
    files.write_json(work / _NAME, {"format": FORMAT, "settled": settled, "files": stamps})


def _read(work: Path) -> tuple[str, _Stamps] | None:
    with suppress(OSError, StoreError, KeyError):
        record = files.read_record(work / _NAME, FORMAT)
        return record["settled"], record["files"]
    return None
