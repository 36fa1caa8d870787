"""Changing an index while people install from it.

Wheels land first, then the record, then the pages, each by a rename. So no page names a file that
is not whole, and the next update completes one that was cut short.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from buildkit.binaries.inspect import inspect
from buildkit.errors import BuildkitError, InputError, did_you_mean
from buildkit.features.index import admission, pages, state, wheel
from buildkit.features.index.admission import LeftOut
from buildkit.features.index.state import Listed, Shelf, ShelvedBuild, State
from buildkit.features.index.wheel import Wheel
from buildkit.gpu.targets import base
from buildkit.store import builds, entries
from buildkit.support import files, progress
from buildkit.validate import verdicts


def build(folder: Path, *, validated_only: bool = False) -> list[LeftOut]:
    """List the store's good builds, and withdraw those that no longer count as good."""
    left_out = []
    with _editing(folder, create=True) as index, entries.in_use():
        for stored in builds.all_builds():
            verdict = verdicts.of(stored.key)
            reason = admission.objection(verdict, validated_only=validated_only)
            if verdict and not reason:
                reason = _admit(folder, index, stored, verdict)
            if reason:
                left_out.append(LeftOut.of(stored, reason))
        for shelf in index.values():
            for key, listed in shelf.builds.items():
                # A build that has left the store keeps the verdict that it last had.
                listed.verdict = verdicts.of(key) or listed.verdict
                listed.withdrawn = admission.objection(
                    listed.verdict, validated_only=validated_only
                )
    return left_out


def add(folder: Path, paths: Sequence[Path], targets: Sequence[str] = ()) -> list[Wheel]:
    """List wheels from elsewhere, by default for every target that the index has."""
    found = {path: _read_foreign(path) for path in paths}
    if not targets and not ((folder / state.FILE_NAME).exists() and state.read(folder)):
        raise InputError(
            f"{folder} has no targets yet.", "Say which card the wheels are for: --arch gfx908."
        )
    with _editing(folder, create=True) as index:
        targets = targets or list(index)
        _refuse_changes(folder, index, targets, list(found.values()))
        for path, each in found.items():
            _warn_of_missing_code(path, targets)
            # The user may write to their file again, so only our own copy is shared by links.
            source, ours = path, False
            for target in targets:
                shelf = index.setdefault(target, Shelf())
                source, ours = _place(folder, target, source, each, link=ours), True
                shelf.files.setdefault(each.filename, Listed(each, _now())).added = True
    return list(found.values())


def yank(
    folder: Path, release: str, reason: str | None, targets: Sequence[str] = ()
) -> dict[str, list[str]]:
    """Yank NAME==VERSION, or with no reason undo that. Returns the file names by target."""
    wanted = _release(release)
    project = canonicalize_name(wanted.name)
    changed: dict[str, list[str]] = {}
    with _editing(folder, create=False) as index:
        listed = [
            (target, file)
            for target, shelf in index.items()
            if target in targets or not targets
            for file in shelf.files.values()
        ]
        for target, file in listed:
            version = file.wheel.version
            if file.wheel.project == project and wanted.specifier.contains(version, True):
                file.yanked = reason
                changed.setdefault(target, []).append(file.wheel.filename)
        if not changed:
            where = f" for {', '.join(targets)}" if targets else ""
            releases = {file.wheel.release for _, file in listed}
            raise InputError(
                f"{folder} has no {release}{where}.",
                did_you_mean(release, releases) if releases else "It has no wheels there at all.",
            )
    return changed


@contextmanager
def _editing(folder: Path, *, create: bool) -> Iterator[State]:
    if create and not folder.exists():
        folder.mkdir(parents=True, exist_ok=True)
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.", "Name the folder of the index.")
    # The lock is on the folder itself, since several homes may feed one index.
    held = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(held, fcntl.LOCK_EX)
        if create and not (folder / state.FILE_NAME).exists():
            _claim(folder)
        index = state.read(folder)
        yield index
        state.write(folder, index)
        pages.write(folder, index)
    finally:
        os.close(held)


def _claim(folder: Path) -> None:
    harmless = ("lost+found", f".{state.FILE_NAME}.")  # a disk of its own; a draft cut short
    if others := sorted(p.name for p in folder.iterdir() if not p.name.startswith(harmless)):
        raise InputError(
            f"{folder} is not an index, and it holds other files, such as {others[0]}.",
            f"Name a new or empty folder, such as {folder / 'wheels'}. Nothing was changed.",
        )
    state.write(folder, {})


def _admit(folder: Path, index: State, stored: builds.Build, verdict: str) -> str | None:
    """List all of a build's wheels, or none of them and say why."""
    known = {
        (name, file.wheel.sha256): file.wheel
        for target in stored.targets
        for name, file in index.get(target, Shelf()).files.items()
        if _is_there(_path(folder, target, file.wheel), file.wheel)
    }
    try:
        found = {
            path: known.get((path.name, sha256)) or admission.verified(path, sha256)
            for path, sha256 in admission.stored_wheels(stored).items()
        }
        _refuse_changes(folder, index, stored.targets, list(found.values()))
    except BuildkitError as error:
        return f"{error.cause} {error.next_step}"
    if not found:
        return admission.NO_WHEELS
    for target in stored.targets:
        shelf = index.setdefault(target, Shelf())
        for path, each in found.items():
            _place(folder, target, path, each, link=True)
            shelf.files.setdefault(each.filename, Listed(each, _now()))
        earlier = shelf.builds[stored.key].filenames if stored.key in shelf.builds else []
        names = list(dict.fromkeys([*(each.filename for each in found.values()), *earlier]))
        shelf.builds[stored.key] = ShelvedBuild(
            stored.recipe, stored.version, stored.targets, verdict, names
        )
    return None


def _refuse_changes(
    folder: Path, index: State, targets: Sequence[str], wheels: list[Wheel]
) -> None:
    """No file name may ever have two contents: caches and lock files rely on that."""
    for target in targets:
        taken = {name: f.wheel.sha256 for name, f in index.get(target, Shelf()).files.items()}
        for each in wheels:
            path = _path(folder, target, each)
            if each.filename not in taken and path.exists():  # from an update that was cut short
                taken[each.filename] = files.sha256(path)
            if taken.setdefault(each.filename, each.sha256) != each.sha256:
                raise InputError(
                    f"The name {each.filename} is taken in {target} by a file with other content.",
                    "Files in an index never change: give the new one another version.",
                )


def _place(folder: Path, target: str, source: Path, each: Wheel, *, link: bool) -> Path:
    path = _path(folder, target, each)
    if not _is_there(path, each):
        with files.atomically(path) as draft:
            if link:
                files.link_or_copy(source, draft)
            else:
                shutil.copyfile(source, draft)
                if files.sha256(draft) != each.sha256:
                    raise InputError(
                        f"{source} is still being written.", "Add it when it is whole."
                    )
                draft.chmod(0o444)
            with draft.open("rb") as written:
                os.fsync(written.fileno())  # a power cut must not leave a short file in its place
    beside = path.with_name(f"{path.name}.metadata")
    if not beside.exists() or files.sha256(beside) != each.metadata_sha256:
        with files.atomically(beside) as draft:
            draft.write_bytes(wheel.metadata(path))
    return path


def _path(folder: Path, target: str, each: Wheel) -> Path:
    return folder / state.folder_name(target) / "files" / each.filename


def _is_there(path: Path, each: Wheel) -> bool:
    return path.exists() and path.stat().st_size == each.size


def _warn_of_missing_code(path: Path, targets: Sequence[str]) -> None:
    """Public ROCm wheels drop older cards, and then fail only at the first kernel."""
    with progress.step(f"Looking for GPU code in {path.name}"):
        try:
            found = inspect(path).targets
        except InputError as error:  # perhaps only a form of code that is new to us
            progress.warn(error.cause)
            return
    if found and (missing := [target for target in targets if base(target) not in found]):
        progress.warn(
            f"{path.name} has GPU code for {', '.join(found)}, but none for {', '.join(missing)}."
        )


def _read_foreign(path: Path) -> Wheel:
    if not path.is_file() or not os.access(path, os.R_OK):
        raise InputError(f"{path} is not a file that can be read.", "Name one or more .whl files.")
    wheel.read(path, "")  # refuse a wrong file before reading gigabytes of it
    with progress.step(f"Reading {path.name}"):
        return wheel.read(path, files.sha256(path))


def _release(text: str) -> Requirement:
    unclear = InputError(
        f"{text!r} does not name a release.", "Write NAME==VERSION, as on the front page."
    )
    try:
        wanted = Requirement(text.strip())
    except InvalidRequirement as error:
        raise unclear from error
    if [each.operator for each in wanted.specifier] != ["=="]:
        raise unclear
    return wanted


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
