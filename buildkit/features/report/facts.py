"""What a report says, gathered from the history, the store and the profiles."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from buildkit.artifact import manifest
from buildkit.features.compare.speeds import unthrottled_if_any
from buildkit.store import builds, entries, links
from buildkit.validate import history, verdicts
from buildkit.validate.history import Outcome, Speed
from buildkit.validate.model import Check, Status, Validation, Verdict

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class ReportedBuild:
    key: str
    version: str
    made_of: str
    """Its recipe, targets and toolchain. Empty once it has left the store."""
    roles: list[tuple[str, str]]
    """`current` or `previous`, and of which profile."""
    first_seen: str
    verdict: Verdict | None
    checks: Sequence[Check]
    """Those on virtual cards come last, and their names say so."""
    emulated: Status


@dataclass(frozen=True)
class Point:
    """One build's runs of one test under one driver. Throttled runs count only if all were."""

    build: ReportedBuild
    driver: str
    median: float
    low: float
    high: float
    runs: int
    throttled: bool


@dataclass(frozen=True)
class SpeedGroup:
    """The speeds that can be compared with each other."""

    latest: Speed
    """It names the machine, card, model and settings."""
    tests: dict[str, list[Point]]
    """Each from the oldest build to the newest."""


@dataclass(frozen=True)
class Facts:
    builds: list[ReportedBuild]
    """The newest first."""
    sections: list[SpeedGroup]
    """The most recently measured first."""
    machines: list[str]
    model_files: list[str]


def gather() -> Facts:
    speeds, outcomes = history.speeds(), history.outcomes()
    with entries.in_use():
        known = _builds(speeds, outcomes)
    alike = _grouped(speeds, lambda s: (s.machine, s.card, s.model_id, s.settings))
    sections = [_section(group, known) for group in alike]
    return Facts(
        builds=known[::-1],
        sections=sorted(sections, key=lambda section: section.latest.time, reverse=True),
        machines=list(
            dict.fromkeys([*(s.machine for s in speeds), *(o.machine for o in outcomes)])
        ),
        model_files=list(dict.fromkeys(speed.model for speed in speeds)),
    )


def _builds(speeds: Sequence[Speed], outcomes: Sequence[Outcome]) -> list[ReportedBuild]:
    """In the order in which they first appeared: versions and keys have none."""
    stored = {build.key: build for build in builds.all_builds()}
    sightings = [
        *((entry.created, key) for key in stored if (entry := entries.get(key))),
        *((speed.time, speed.build) for speed in speeds),
        *((outcome.time, outcome.build) for outcome in outcomes),
    ]
    first_seen: dict[str, str] = {}
    for time, key in sorted(sightings, key=lambda sighting: sighting[0]):
        first_seen.setdefault(key, time)
    versions = {s.build: s.version for s in speeds} | {k: b.version for k, b in stored.items()}
    last = {outcome.build: outcome.validation for outcome in outcomes}
    roles = defaultdict(list)
    for found in map(links.read, links.names()):
        roles[found.current].append(("current", found.profile))
        roles[found.previous].append(("previous", found.profile))

    def described(key: str) -> ReportedBuild:
        checked = record.validation if (record := verdicts.last(key)) else last.get(key)
        verdict = checked.verdict if checked else None
        checked = checked or Validation(())
        virtual = (replace(c, name=f"emulated {c.name}") for c in checked.on_virtual_cards)
        checks = (*checked.checks, *virtual)
        version = versions.get(key, "unknown")
        return ReportedBuild(
            key,
            version,
            _made_of(key),
            roles[key],
            first_seen[key],
            verdict,
            checks,
            checked.emulated,
        )

    return list(map(described, first_seen))


def _made_of(key: str) -> str:
    if not (entry := entries.whole(key)):
        return ""
    built = manifest.read(entry.path)
    toolchain = built.toolchain and f", {built.toolchain['name']} HIP {built.toolchain['hip']}"
    return f"{built.recipe} for {', '.join(built.targets)}{toolchain or ''}"


def _section(speeds: Sequence[Speed], known: Sequence[ReportedBuild]) -> SpeedGroup:
    place = {build.key: number for number, build in enumerate(known)}
    tests = defaultdict(list)
    groups = _grouped(speeds, lambda speed: (speed.test, speed.build, speed.driver))
    for runs in sorted(groups, key=lambda runs: place[runs[0].build]):
        counted = unthrottled_if_any(runs)
        values = [run.tokens_per_second for run in counted]
        first, spread = counted[0], (statistics.median(values), min(values), max(values))
        build = known[place[first.build]]
        tests[first.test].append(Point(build, first.driver, *spread, len(values), first.throttled))
    return SpeedGroup(speeds[-1], dict(sorted(tests.items())))


def _grouped(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
