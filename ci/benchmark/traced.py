"""`python -m ci.benchmark.traced FILE ARGUMENTS` is buildkit, and writes its tasks into FILE."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

from buildkit.engine import execute
from buildkit.plan import Component, Job
from buildkit.steps.batched_cmake import BatchedBuild, set_up_name
from buildkit.support import files
from buildkit.support.cores import Pool

from . import replay
from .replay import Task


@dataclass(frozen=True)
class Hold:
    """A stretch of time for which the pool had handed out cores."""

    name: str
    start: float
    end: float
    urgency: float
    waited: float


@dataclass
class Trace:
    holds: list[Hold] = field(default_factory=list)
    components: list[Component] = field(default_factory=list)
    ninjas: dict[str, tuple[float, list[Task]]] = field(default_factory=dict)
    """By component: when its Ninja ended, and what that ran."""

    @property
    def compiles(self) -> list[Hold]:
        """Those that ccache had no answer to, in the order that they ended."""
        return [hold for hold in self.holds if hold.urgency != math.inf]

    def tasks(self, start: float, end: float) -> list[Task]:
        spans = {hold.name: hold for hold in self.holds}
        if not (made := {part.name: spans[part.key] for part in self.components}):
            return [Task("planning", end - start)]
        tasks = [
            Task("planning", min(span.start for span in made.values()) - start),
            Task("checks", end - max(span.end for span in made.values()), list(made)),
        ]
        for part in self.components:
            after = ["planning", *(need.name for need in execute.reads(part) if need.name in made)]
            tasks += self._tasks_of(part, made[part.name], after)
        return tasks

    def _tasks_of(self, part: Component, span: Hold, after: list[str]) -> list[Task]:
        if part.key not in self.ninjas:
            cores = part.step.cores or sys.maxsize
            return [Task(part.name, span.end - span.start, after, sys.maxsize, cores)]
        ended, jobs = self.ninjas[part.key]
        began = ended - max(job.seconds - job.urgency / 1000 for job in jobs)
        set_up, named = f"{part.name}: configure", f"{part.name}: {{}}".format
        waited = sum(hold.waited for hold in self.holds if hold.name == set_up_name(part))
        tasks = [Task(set_up, began - span.start - waited, after, sys.maxsize)]
        for job in jobs:
            # Ninja's own figure includes the wait for a core.
            finished = began + job.seconds - job.urgency / 1000
            held = [hold for hold in self.compiles if hold.name == job.name]
            hold = min(held, key=lambda hold: abs(hold.end - finished), default=None)
            if hold and abs(hold.end - finished) < job.seconds:
                job = replace(job, seconds=hold.end - hold.start, urgency=hold.urgency)
            else:
                job = replace(job, urgency=sys.maxsize)
            tasks.append(replace(job, name=named(job.name), after=[set_up, *map(named, job.after)]))
        return [*tasks, Task(part.name, span.end - ended, [t.name for t in tasks], sys.maxsize)]


@contextmanager
def tracing() -> Iterator[Trace]:
    trace = Trace()
    taken, run, collect = Pool.taken, execute._run, BatchedBuild._collect

    @contextmanager
    def take(pool: Pool, name: str, cores: int = 1, urgency: float = math.inf) -> Iterator[None]:
        asked = time.monotonic()
        with taken(pool, name, cores, urgency):
            start = time.monotonic()
            try:
                yield
            finally:
                trace.holds.append(Hold(name, start, time.monotonic(), urgency, start - asked))

    def run_step(job: Job) -> None:
        trace.components.append(job.component)
        run(job)

    def collect_files(step: BatchedBuild, job: Job, build: Path) -> None:
        trace.ninjas[job.component.key] = time.monotonic(), replay.ninja_tasks(build)
        collect(step, job, build)

    with (
        patch.object(Pool, "taken", take),
        patch.object(execute, "_run", run_step),
        patch.object(BatchedBuild, "_collect", collect_files),
    ):
        yield trace


def main() -> None:
    from buildkit.cli import main as command_line

    file, start = Path(sys.argv.pop(1)), time.monotonic() - time.process_time()
    with tracing() as trace:
        try:
            command_line.main()
        finally:
            record: dict[str, Any] = {"compiles": list(map(asdict, trace.compiles))}
            record["tasks"] = list(map(asdict, trace.tasks(start, time.monotonic())))
            files.write_json(file, record)


if __name__ == "__main__":
    main()
