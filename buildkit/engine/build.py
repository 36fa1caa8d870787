"""From a plan to a stored, checked artifact."""

from dataclasses import dataclass
from pathlib import Path

from buildkit.engine import execute
from buildkit.errors import StoreError
from buildkit.plan import Component, Plan
from buildkit.store import builds, entries


@dataclass(frozen=True)
class Built:
    plan: Plan
    cached: bool
    path: Path
    wheels: list[Path]
    notes: list[str]


def build(plan: Plan, parallel_jobs: int | None = None) -> Built:
    goals = (plan.artifact, *plan.wheels)
    with entries.in_use():
        to_make = execute.missing(goals)
        if to_make and plan.toolchain:
            from buildkit.toolchain.prepare import prepare
            from buildkit.toolchain.probe import probe

            probe(prepare(plan.toolchain, plan.targets), plan.targets)
        for component in to_make:
            execute.make(component, parallel_jobs)
        artifact, *wheels = map(_stored, goals)
        if plan.artifact in to_make:
            builds.forget(plan.key)  # a verdict on an earlier, damaged copy
        wheel_keys = [wheel.key for wheel in wheels]
        builds.record(plan.key, plan.recipe, plan.source.version, list(plan.targets), wheel_keys)
    notes = [*plan.notes, *(note for entry in (artifact, *wheels) for note in entry.notes)]
    return Built(
        plan,
        cached=not to_make,
        path=artifact.path,
        wheels=[wheel.path / name for wheel in wheels for name in wheel.files if ".whl" in name],
        notes=list(dict.fromkeys(notes)),
    )


def _stored(component: Component) -> entries.Entry:
    entry = entries.get(component.key)
    if not entry:
        raise StoreError(f"{component.name} has gone from the store.", "Run the command again.")
    return entry
