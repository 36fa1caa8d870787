"""Making the components that the store lacks."""

from collections.abc import Iterable

from buildkit import config, files, home, progress
from buildkit.engine import jobs
from buildkit.plan import Component, Job
from buildkit.store import entries


def missing(goals: Iterable[Component]) -> list[Component]:
    """What must be made for these goals, each after its needs. What is stored needs nothing."""
    found: dict[str, Component] = {}
    seen = set()

    def visit(component: Component) -> None:
        if component.key not in seen:
            seen.add(component.key)
            if not entries.whole(component.key):
                for need in component.needs:
                    visit(need)
                found[component.key] = component

    for goal in goals:
        visit(goal)
    return list(found.values())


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
