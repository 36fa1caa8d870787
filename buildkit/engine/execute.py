"""Making the components that the store lacks."""

from collections.abc import Callable, Iterable, Sequence

from buildkit import config
from buildkit.engine import jobs
from buildkit.errors import StoreError
from buildkit.plan import Component, Job, in_order
from buildkit.steps.bundle import Bundle
from buildkit.steps.tree import PatchedTree
from buildkit.store import entries
from buildkit.support import files, home, progress
from buildkit.toolchain.model import Toolchain

Fetch = Callable[[str], bool]
"""Tries to bring the entry with this key into the store from elsewhere."""


def missing(goals: Iterable[Component], fetch: Fetch = lambda key: False) -> list[Component]:
    """What must be made for these goals, each after its needs. What is stored needs nothing."""
    found: dict[str, Component] = {}
    seen = set()

    def visit(component: Component) -> None:
        if component.key not in seen:
            seen.add(component.key)
            if not (
                entries.whole(component.key) or (is_shared(component) and fetch(component.key))
            ):
                for need in reads(component):
                    visit(need)
                found[component.key] = component

    for goal in goals:
        visit(goal)
    return list(found.values())


def reads(component: Component) -> Sequence[Component]:
    """What must be stored before it is made. A bundle's manifest describes its needs' needs too."""
    return in_order(*component.needs) if isinstance(component.step, Bundle) else component.needs


def is_shared(component: Component) -> bool:
    """A source tree is not: it is thousands of files, quick to make again, and may be private."""
    return not isinstance(component.step, PatchedTree)


def uses_toolchain(component: Component) -> bool:
    return any(isinstance(value, Toolchain) for value in vars(component.step).values())


def stored(component: Component) -> entries.Entry:
    entry = entries.get(component.key)
    if not entry:
        raise StoreError(f"{component.name} has gone from the store.", "Run the command again.")
    return entry


def make(component: Component, parallel_jobs: int | None = None) -> entries.Entry:
    """Make and store one component whose needs are stored, unless another run does so first."""
    with home.lock(component.key, component.name):
        if entry := entries.whole(component.key):
            return entry
        name = f"{component.name}-{component.key}"
        work = home.folder("work", name)
        draft = work / "entry"
        files.remove(draft)
        (draft / "files").mkdir(parents=True)
        log = home.folder("logs") / f"{name}.log"
        log.write_text("")
        with progress.step(f"Making {component.name}") as advance:
            count = parallel_jobs or config.load().jobs or jobs.affordable()
            job = Job(component, work, draft / "files", log, advance, max(1, count))
            component.step.run(job)
            entry = entries.add(
                draft,
                key=component.key,
                name=component.name,
                inputs=component.inputs,
                needs=[need.key for need in component.needs],
                facts=job.facts,
                notes=job.notes,
            )
        files.remove(work)
        return entry
