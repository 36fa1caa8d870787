"""What each profile is doing now."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from buildkit.engine import profiles
from buildkit.errors import RemoteError
from buildkit.features.deploy import client, release, timer
from buildkit.features.deploy.deployment import Deployment, as_installed, record
from buildkit.features.deploy.release import Release
from buildkit.machines import cards
from buildkit.store import builds, links
from buildkit.support import background
from buildkit.validate import verdicts
from buildkit.validate.model import Verdict

State = Literal["running", "starting", "switching", "failing", "stopped", "unreachable"]


@dataclass(frozen=True)
class CardState:
    name: str
    temperature: float | None
    """In °C, on the hottest sensor."""
    memory_used: int
    memory_total: int


@dataclass(frozen=True)
class Status:
    profile: str
    key: str | None = None
    version: str | None = None
    verdict: Verdict | None = None
    service: State | None = None
    """None if it is not deployed."""
    url: str | None = None
    on: str | None = None
    model: str | None = None
    auto_upgrade: bool = False
    cards: tuple[CardState, ...] = ()
    problem: str | None = None
    """Why the box cannot be reached."""


def of_all(name: str | None = None) -> list[Status]:
    """Boxes are asked at once, so that each one that is off does not add to the wait."""
    names = profiles.names() if name is None else [profiles.chosen(name)]
    return [each.result() for each in [background.start(partial(_of, each)) for each in names]]


def _of(profile: str) -> Status:
    known = _with_build(Status(profile), links.read(profile).current)
    if not (found := record(profile)):
        return known
    known = replace(known, on=found.on, auto_upgrade=timer.is_on(profile))
    try:
        return _from_box(known, as_installed(profile, found))
    except RemoteError as error:
        return replace(known, service="unreachable", problem=error.cause)


def _with_build(status: Status, key: str | None) -> Status:
    build = builds.get(key) if key else None
    version = build.version if build else None
    return replace(status, key=key, version=version, verdict=verdicts.of(key))


def _from_box(known: Status, deployment: Deployment) -> Status:
    runner = deployment.runner
    if not (served := deployment.box.current()):
        return replace(known, service="stopped")
    build = builds.get(served.key)
    gpus = cards.fitting(runner, build.targets if build else runner.host().targets)
    return replace(
        _with_build(known, served.key),
        service=_state(deployment, served),
        url=release.url(served.serving.address, served.serving.port, runner),
        model=served.serving.model.name,
        cards=tuple(
            CardState(cards.label(gpu), now.temperature, now.memory_used, now.memory_total)
            for gpu, now in zip(gpus, runner.readings(gpus), strict=True)
        ),
    )


def _state(deployment: Deployment, served: Release) -> State:
    if "leased" in deployment.box.report():
        return "switching"
    if (activity := deployment.service.activity()) != "active":
        return activity
    listens = served.serving.port in client.ports_in_use(deployment.runner)
    return "running" if listens else "starting"
