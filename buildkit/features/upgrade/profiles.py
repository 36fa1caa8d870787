"""Which profile or build the user means, and moving a profile by hand."""

import re
from pathlib import Path

from buildkit import config
from buildkit.artifact import manifest
from buildkit.engine import validation
from buildkit.errors import CheckError, InputError, StoreError, did_you_mean
from buildkit.store import builds, entries, links
from buildkit.store.links import Links
from buildkit.support import progress

DEFAULT = "default"
"""The profile that needs no table."""

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


def names() -> list[str]:
    """The profiles that have a table, a build, or both."""
    configured = config.load().profiles
    for name in configured:
        if not _NAME.fullmatch(name):
            raise InputError(
                f"{name!r} cannot name a profile, since it becomes a folder's name.",
                "Use up to 64 letters, digits, dots, dashes and underscores.",
            )
    return sorted({*configured, *links.names()})


def chosen(name: str | None) -> str:
    """The profile of that name, in any case. With no name: the only one, or else `default`."""
    known = names()
    if name is not None:
        if found := _matching(name, [*known, DEFAULT]):
            return found
        advice = did_you_mean(name, known) if known else "Leave the name out."
        raise InputError(
            f"There is no profile named {name!r}.",
            f"{advice} A [profiles.NAME] table in buildkit.toml makes a new one.",
        )
    if len(known) > 1 and DEFAULT not in known:
        raise InputError("There are several profiles.", f"Name one of: {', '.join(known)}.")
    return known[0] if len(known) == 1 else DEFAULT


def named(name: str) -> str | None:
    return _matching(name, names())


def locate(artifact: str) -> tuple[Path, manifest.Manifest]:
    """The build that a profile's name, a key or a folder stands for."""
    if profile := named(artifact):
        if not (key := links.read(profile).current):
            raise InputError(
                f"The profile {profile} has no build yet.", f"Run `buildkit upgrade {profile}`."
            )
        folder = entries.folder(key) / "files"
    else:
        folder = validation.locate(artifact)
    if not (folder / manifest.FILE_NAME).is_file():
        raise InputError(
            f"{artifact} is not a whole build: it has no {manifest.FILE_NAME}.",
            "Name a profile, a build from `buildkit cache list`, or a copy made with --out.",
        )
    return folder, manifest.read(folder)


def verdict(key: str | None) -> str | None:
    return builds.last_validation(key).get("verdict") if key else None


def use(artifact: str, profile: str | None = None, *, force: bool = False) -> Links:
    """Make a stored build current. `force` accepts a failed one, or one of another recipe."""
    name, (_, described) = chosen(profile), locate(artifact)
    key = described.key
    with links.held(name) as now:
        _require_whole(key)
        if not force and verdict(key) == "failed":
            raise CheckError(
                f"{key} failed its checks.",
                f"`buildkit validate {key}` runs them again. --force uses it all the same.",
            )
        in_use = builds.get(now.current) if now.current else None
        if not force and in_use and in_use.recipe != described.recipe:
            raise InputError(
                f"{key} is a build of {described.recipe}, and {name} holds {in_use.recipe}.",
                "Name another profile, or add --force.",
            )
        return _move(now, key)


def rollback(profile: str | None = None) -> Links:
    """Swap the current build and the one before. No verdict stands in the way of that."""
    with links.held(chosen(profile)) as now:
        if not now.previous:
            raise InputError(
                f"The profile {now.profile} has no earlier build.",
                "Choose one from `buildkit cache list`, with `buildkit use KEY`.",
            )
        _require_whole(now.previous)
        return _move(now, now.previous)


def _matching(name: str, known: list[str]) -> str | None:
    alike = (each for each in known if each.casefold() == name.strip().casefold())
    return name if name in known else next(alike, None)


def _require_whole(key: str) -> None:
    if not entries.whole(key):
        raise StoreError(
            f"{key} is not in the store, or has lost files. The profile has not moved.",
            "Build it again, or choose another from `buildkit cache list`.",
        )


def _move(now: Links, key: str) -> Links:
    if (found := verdict(key)) != "gpu-validated":
        problem = "failed its last checks" if found == "failed" else "is not proven on a GPU"
        progress.warn(f"{key} {problem}.")
    return links.move(now, key)
