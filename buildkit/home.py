"""Where buildkit keeps its state. `BUILDKIT_HOME` moves all of it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from buildkit import progress
from buildkit.errors import InputError


def root() -> Path:
    if chosen := os.environ.get("BUILDKIT_HOME"):
        path = Path(chosen).expanduser().resolve()
    else:
        from platformdirs import user_data_path

        path = user_data_path("buildkit").resolve()
    # Search paths, CMake lists and the loader split on these, with no way to quote them.
    if unusable := sorted(set(':;"$\\\n') & set(str(path))):
        raise InputError(
            f"buildkit cannot work in {path}: compilers misread {unusable[0]!r} in a path.",
            "Set BUILDKIT_HOME to another folder. Spaces are fine.",
        )
    return path


def folder(*parts: str) -> Path:
    """A folder of the home, made if need be."""
    path = root().joinpath(*parts)
    path.mkdir(parents=True, exist_ok=True)
    return path


@contextmanager
def lock(name: str, what: str) -> Iterator[None]:
    """Keep other runs away from `what`. The kernel frees the lock if this process is killed."""
    from filelock import FileLock, Timeout

    held = FileLock(folder("locks") / f"{name}.lock")
    try:
        held.acquire(blocking=False)
    except Timeout:
        with progress.step(f"Waiting for another run to finish with {what}"):
            held.acquire(poll_interval=0.2)
    try:
        yield
    finally:
        held.release()
