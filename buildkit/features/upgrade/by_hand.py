"""Moving a profile by hand."""

from collections.abc import Callable

from buildkit import config
from buildkit.config.profiles import Profile
from buildkit.engine import naming, profiles
from buildkit.errors import CheckError, InputError, StoreError
from buildkit.features.deploy import deployment, timer
from buildkit.features.deploy.switch import switch
from buildkit.store import builds, entries, links
from buildkit.store.links import Links
from buildkit.support import progress
from buildkit.validate import verdicts


def use(artifact: str, profile: str | None = None, *, force: bool = False) -> Links:
    """Make a stored build current. `force` accepts a failed one, or one of another recipe."""
    name, described = profiles.chosen(profile), naming.build(artifact).manifest
    key = described.key

    def chosen(now: Links) -> str:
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
        return key

    moved = _move(name, chosen)
    if lacking := _not_in_profile(key, name):
        progress.warn(
            f"{key} was built with its own {', '.join(lacking)}. The next upgrade goes without, "
            f"unless you add that to [profiles.{name}] in buildkit.toml."
        )
    return moved


def rollback(profile: str | None = None) -> Links:
    """Swap the current build and the one before. No verdict stands in the way of that."""
    return _move(profiles.chosen(profile), _previous)


def _not_in_profile(key: str, profile: str) -> list[str]:
    """The keys that an upgrade would need, to make the same kind of build."""
    build, table = builds.get(key), config.load().profiles.get(profile, Profile())
    asked = build.request if build and build.request else {}
    present = {
        "source": table.source,
        "patches": table.patches,
        "defines": table.defines or table.cmake,
        "packages": table.packages,
    }
    return [name for name, value in present.items() if asked.get(name) and not value]


def _previous(now: Links) -> str:
    if not now.previous:
        raise InputError(
            f"The profile {now.profile} has no earlier build.",
            "Choose one from `buildkit cache list`, with `buildkit use KEY`.",
        )
    _require_whole(now.previous)
    return now.previous


def _move(profile: str, choose: Callable[[Links], str]) -> Links:
    if not (deployed := deployment.find(profile)):
        with links.held(profile) as now:
            return links.move(now, _with_warning(choose(now)))
    with entries.in_use(), switch(deployed, _with_warning(choose(deployed.links()))) as under_way:
        deployed.rehearse(under_way.built.targets, under_way.built.key)
        moved, _ = under_way.serve()
    if timer.is_on(profile):
        progress.warn("The nightly upgrade may replace it. To keep it, set `ref` in the profile.")
    return moved


def _with_warning(key: str) -> str:
    if (found := verdicts.of(key)) != "gpu-validated":
        problem = "failed its last checks" if found == "failed" else "is not proven on a GPU"
        progress.warn(f"{key} {problem}.")
    return key


def _require_whole(key: str) -> None:
    if not entries.whole(key):
        raise StoreError(
            f"{key} is not in the store, or has lost files. The profile has not moved.",
            "Build it again, or choose another from `buildkit cache list`.",
        )
