"""Verifying the store and freeing space in it."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from buildkit.errors import InputError
from buildkit.store import builds, entries
from buildkit.support import files, home, progress

_SCRATCH_FOLDERS = ("work", "logs", "downloads/archives", "downloads/git", "build-environments")


@dataclass(frozen=True)
class Removal:
    keys: list[str]
    freed_bytes: int


def verify(keys: list[str]) -> dict[str, list[str]]:
    """What is wrong with each damaged entry among these."""
    damaged = {}
    with entries.in_use(), progress.step("Verifying the store") as advance:
        for done, key in enumerate(keys):
            advance(done, len(keys))
            entry = entries.get(key)
            if damage := entry.damage() if entry else ["entry.json is missing or unreadable"]:
                damaged[key] = damage
    return damaged


def pinned() -> set[str]:
    """The keys that a profile's links point to."""
    store = entries.root().resolve()
    targets = (link.resolve() for link in files.walk(home.folder("profiles")) if link.is_symlink())
    return {path.relative_to(store).parts[0] for path in targets if store in path.parents}


def collect(older_than: timedelta, *, dry_run: bool = False) -> Removal:
    """Remove builds that were not used for this long, and what only they need."""
    cutoff = datetime.now(UTC) - older_than
    with home.lock("store", "the store"):
        pins = pinned()
        wanted = set(pins)
        for build in builds.all_builds():
            if build.key in pins or datetime.fromisoformat(build.last_used) > cutoff:
                wanted |= {build.key, *build.wheels}
        stored = _stored()
        # The next run resumes from the recent components of a build that did not finish.
        finished = _with_needs((k for b in builds.all_builds() for k in (b.key, *b.wheels)), stored)
        wanted |= {
            key
            for key, entry in stored.items()
            if key not in finished and datetime.fromisoformat(entry.created) > cutoff
        }
        leftovers = [
            path
            for name in _SCRATCH_FOLDERS
            for path in home.folder(name).iterdir()
            if path.lstat().st_mtime <= cutoff.timestamp()
        ]
        return _remove(set(entries.stored_keys()) - _with_needs(wanted, stored), leftovers, dry_run)


def remove(key: str) -> Removal:
    """Remove an entry and all that were made from it."""
    with home.lock("store", "the store"):
        stored = _stored()
        doomed = {key} | {other for other in stored if key in _with_needs([other], stored)}
        if in_use := doomed & pinned():
            raise InputError(
                f"A profile uses {min(in_use)}, now or as its rollback.",
                "Move the profile to another build first, with `buildkit use`.",
            )
        return _remove(doomed, [], dry_run=False)


def _stored() -> dict[str, entries.Entry]:
    return {key: entry for key in entries.stored_keys() if (entry := entries.get(key))}


def _with_needs(keys: Iterable[str], stored: dict[str, entries.Entry]) -> set[str]:
    found, waiting = set(), list(keys)
    while waiting:
        if (key := waiting.pop()) not in found:
            found.add(key)
            waiting += stored[key].needs if key in stored else []
    return found


def _remove(keys: set[str], leftovers: list[Path], dry_run: bool) -> Removal:
    removal = Removal(sorted(keys), _exclusive_size([*map(entries.folder, keys), *leftovers]))
    if not dry_run:
        for key in keys:
            builds.forget(key)
            entries.discard(key)
        for path in leftovers:
            files.remove(path)
    return removal


def _exclusive_size(paths: list[Path]) -> int:
    """The bytes of the files below `paths` that have no hard link elsewhere."""
    links: dict[int, list[os.stat_result]] = {}
    for path in paths:
        for file in files.walk(path) if path.is_dir() else [path]:
            status = file.lstat()
            links.setdefault(status.st_ino, []).append(status)
    return sum(seen[0].st_size for seen in links.values() if len(seen) == seen[0].st_nlink)
