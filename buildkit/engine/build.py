"""From a plan to a stored artifact: found here, fetched, or made here or on a cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from buildkit import config
from buildkit.artifact import manifest
from buildkit.engine import execute, side_by_side
from buildkit.errors import BuildkitError
from buildkit.plan import Component, Plan
from buildkit.steps import cmake
from buildkit.steps.wheel import has_stale_pins
from buildkit.store import builds, entries
from buildkit.support import home, progress
from buildkit.support.cores import Pool

if TYPE_CHECKING:
    from buildkit.store.remote import SharedStore


@dataclass(frozen=True)
class Built:
    plan: Plan
    cached: bool
    """Whether nothing had to be made."""
    path: Path
    wheels: list[Path]
    notes: list[str]
    fetched: bool = False
    """Whether any of it came from the shared store in this run."""


class Builder:
    """The builds of one run. A component that fails, or a store that is down, is tried once."""

    def __init__(
        self,
        parallel_jobs: int | None = None,
        scheduler: str | None = None,
        *,
        verify: bool = False,
    ) -> None:
        """With `verify`, a stored build is hashed before it is relied on, and repaired."""
        self._verify = verify
        self._parallel_jobs = parallel_jobs
        self._scheduler = scheduler
        self._made: set[str] = set()
        self._fetched: set[str] = set()
        self._failures: dict[str, BuildkitError] = {}

    def build(self, plan: Plan) -> Built:
        with entries.in_use():
            self._provide(plan)
            self._repack_stale_wheels(plan)
            artifact, *wheels = map(execute.stored, _goals(plan))
            _refuse_unused(plan, artifact)
            wheel_keys = [wheel.key for wheel in wheels]
            version = plan.source.version
            request = plan.request.to_json() if plan.request else None
            builds.record(plan.key, plan.recipe, version, list(plan.targets), wheel_keys, request)
        goals = {goal.key for goal in _goals(plan)}
        notes = [*plan.notes, *(note for entry in (artifact, *wheels) for note in entry.notes)]
        return Built(
            plan,
            cached=not goals & self._made,
            path=artifact.path,
            wheels=[w.path / name for w in wheels for name in w.files if ".whl" in name],
            notes=list(dict.fromkeys(notes)),
            fetched=any(component.key in self._fetched for component in plan.components),
        )

    def spread(self, plans: Sequence[Plan]) -> None:
        """With a scheduler, make what these plans lack side by side. `build` tells of failures."""
        if self._scheduler:
            with entries.in_use():
                if to_make := self._missing(plans):
                    self._make_on_cluster(to_make, self._scheduler)

    def publish(self, plan: Plan) -> None:
        """Give the shared store, if there is one, what it lacks of a build."""
        if self._shared:
            with entries.in_use():
                for component in filter(execute.is_shared, plan.components):
                    if entry := entries.whole(component.key):
                        self._shared.publish(entry)

    def _provide(self, plan: Plan) -> None:
        if not (to_make := self._missing([plan])):
            return
        try:
            self._raise_failure_of(to_make)
            if self._scheduler:
                self._make_on_cluster(to_make, self._scheduler)
                self._raise_failure_of(to_make)
            else:
                self._make_here(to_make, plan)
        except BuildkitError:
            self.publish(plan)  # what did get made will save the next try its time
            raise
        self.publish(plan)

    def _repack_stale_wheels(self, plan: Plan) -> None:
        """A wheel that was fetched, or outlived its runtime's wheel, may pin another copy of it."""
        for wheel in filter(has_stale_pins, plan.wheels):
            with home.lock(wheel.key, wheel.name):
                if has_stale_pins(wheel):
                    entries.discard(wheel.key)
            self._make_here(execute.missing([wheel]), plan)

    def _missing(self, plans: Sequence[Plan]) -> list[Component]:
        for plan in plans:
            if self._verify:
                for wheel in plan.wheels:
                    entries.whole(wheel.key, thorough=True)  # the store remembers any damage
            if not entries.whole(plan.key, thorough=self._verify):
                # A verdict on an earlier copy says nothing of the next.
                builds.verdict_file(plan.key).unlink(missing_ok=True)
        return execute.missing((goal for plan in plans for goal in _goals(plan)), self._fetch)

    def _fetch(self, key: str) -> bool:
        if found := bool(self._shared and self._shared.fetch(key)):
            self._fetched.add(key)
        return found

    def _make_here(self, components: list[Component], plan: Plan) -> None:
        for component in components:
            component.step.check_ahead()
        if plan.toolchain and any(map(execute.uses_toolchain, components)):
            from buildkit.toolchain.prepare import prepare
            from buildkit.toolchain.probe import probe

            probe(prepare(plan.toolchain, plan.targets), plan.targets)
        make = partial(self._make_one, plan, execute.pool_of(self._parallel_jobs))
        with progress.step(f"Building {plan.recipe} for {', '.join(plan.targets)}") as advance:
            side_by_side.make_all(components, make, advance)

    def _make_one(
        self, plan: Plan, pool: Pool, component: Component, advance: progress.Advance
    ) -> None:
        try:
            execute.make(component, pool, allow_unused=_allows_unused(plan), advance=advance)
        except BuildkitError as error:
            self._failures[component.key] = error
            raise
        self._made.add(component.key)

    def _make_on_cluster(self, components: list[Component], scheduler: str) -> None:
        from buildkit.engine.cluster import spread

        self._failures |= spread.make_all(components, scheduler, self._parallel_jobs)
        self._made |= {component.key for component in components} - self._failures.keys()

    def _raise_failure_of(self, components: list[Component]) -> None:
        for component in components:
            if error := self._failures.get(component.key):
                raise error

    @cached_property
    def _shared(self) -> "SharedStore | None":
        settings = config.load().shared
        if not settings.store:
            return None
        from buildkit.store.remote import SharedStore

        return SharedStore(settings)


def _goals(plan: Plan) -> tuple[Component, ...]:
    return plan.artifact, *plan.wheels


def _allows_unused(plan: Plan) -> bool:
    return bool(plan.request and plan.request.allow_unused)


def _refuse_unused(plan: Plan, artifact: entries.Entry) -> None:
    """A build that `--allow-unused` let through has the same key, so it may be found stored."""
    if plan.request and plan.request.defines and not _allows_unused(plan):
        for component in manifest.read(artifact.path).components:
            cmake.refuse_unused(component["facts"])
