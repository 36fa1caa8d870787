"""Moving a profile by hand."""

from buildkit.engine import naming, profiles
from buildkit.errors import CheckError, InputError, StoreError
from buildkit.store import builds, entries, links
from buildkit.store.links import Links
from buildkit.support import progress
from buildkit.validate import verdicts


def use(artifact: str, profile: str | None = None, *, force: bool = False) -> Links:
    """Make a stored build current. `force` accepts a failed one, or one of another recipe."""
    name, described = profiles.chosen(profile), naming.build(artifact).manifest
    key = described.key
    with links.held(name) as now:
        _require_whole(key)
        if not force and verdicts.of(key) == "failed":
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
    with links.held(profiles.chosen(profile)) as now:
        if not now.previous:
            raise InputError(
                f"The profile {now.profile} has no earlier build.",
                "Choose one from `buildkit cache list`, with `buildkit use KEY`.",
            )
        _require_whole(now.previous)
        return _move(now, now.previous)


def _require_whole(key: str) -> None:
    if not entries.whole(key):
        raise StoreError(
            f"{key} is not in the store, or has lost files. The profile has not moved.",
            "Build it again, or choose another from `buildkit cache list`.",
        )


def _move(now: Links, key: str) -> Links:
    if (found := verdicts.of(key)) != "gpu-validated":
        problem = "failed its last checks" if found == "failed" else "is not proven on a GPU"
        progress.warn(f"{key} {problem}.")
    return links.move(now, key)
