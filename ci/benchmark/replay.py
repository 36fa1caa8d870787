"""How long a build would take on more cores, by a simulation of its measured tasks."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.support import process


@dataclass(frozen=True)
class Task:
    name: str
    seconds: float
    after: Sequence[str] = ()
    urgency: float = 0
    """Of the tasks that are ready, the most urgent gets the next free core."""
    cores: int = 1
    """It gets no more than the machine has."""


def wall_seconds(tasks: Sequence[Task], cores: int) -> float:
    """A task is taken to last as long however many cores are busy."""
    lacking = {task.name: set(task.after) for task in tasks}
    followers = defaultdict(list)
    for task in tasks:
        for name in lacking[task.name]:
            followers[name].append(task)
    ready = [task for task in tasks if not task.after]
    running: list[tuple[float, str, int]] = []
    now, free = 0.0, cores
    while ready or running:
        ready.sort(key=lambda task: -task.urgency)
        while ready and (taken := min(ready[0].cores, cores)) <= free:
            task = ready.pop(0)
            free -= taken
            heapq.heappush(running, (now + task.seconds, task.name, taken))
        now, finished, taken = heapq.heappop(running)
        free += taken
        for task in followers[finished]:
            lacking[task.name].remove(finished)
            if not lacking[task.name]:
                ready.append(task)
    if stuck := [name for name in lacking if lacking[name]]:
        raise ValueError(f"{stuck[0]} waits for a task that never ends.")
    return now


def retimed(tasks: Iterable[Task], seconds: Mapping[str, float]) -> list[Task]:
    return [replace(task, seconds=seconds.get(task.name, task.seconds)) for task in tasks]


def ninja_tasks(build: Path) -> list[Task]:
    """What Ninja ran in a build folder, by output. Urgency is minus its start, in milliseconds."""
    tasks: dict[str, Task] = {}
    commands: dict[str, str] = {}
    made_by = {}
    for line in (build / ".ninja_log").read_text().splitlines()[1:]:
        start, end, _, output, command = line.split("\t")
        name = made_by[output] = commands.setdefault(command, output)  # one may have many outputs
        tasks[name] = Task(name, (int(end) - int(start)) / 1000, urgency=-int(start))
    tasks.pop(made_by.get("build.ninja", ""), None)  # CMake, run again
    query: process.Command = [process.own_program("ninja"), "-t", "multi-inputs", *tasks]
    listing = build / "inputs.txt"  # longer than `process.run` keeps
    with listing.open("wb") as answer, process.started(query, cwd=build, output=answer) as ninja:
        ninja.wait()
    needs = defaultdict(set)
    for line in listing.read_text().splitlines():
        name, _, source = line.partition("\t")
        needs[name].add(made_by.get(source))
    return [replace(task, after=sorted(tasks.keys() & needs[name])) for name, task in tasks.items()]
