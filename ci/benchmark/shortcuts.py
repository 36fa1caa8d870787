"""The row that turns each shortcut off in turn, on a fixed sample of the pinned source's files."""

import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

from buildkit.engine import execute
from buildkit.engine.planning import make_plan
from buildkit.plan import Component, Job
from buildkit.request import Request
from buildkit.steps import batched_cmake, ccache
from buildkit.steps.batched_cmake import BatchedBuild
from buildkit.steps.shortcuts import batches, precompiled, stages
from buildkit.steps.shortcuts.batches import Batch, Rule, Unit
from buildkit.steps.shortcuts.compile_slots import Ticket
from buildkit.steps.shortcuts.pooled_ninja import PooledNinja
from buildkit.toolchain.model import Toolchain

from . import builds
from .bench import Bench, Result
from .measure import cpu_seconds

ALL_ON = "none"
GENERATED_CODE = "Generated code is cached"
KERNELS = "Kernels left out"
_HEADERS, _BATCHES = "Precompiled headers", "Batches"
# For each component: one of how many compiles is in the sample, and the shortcuts that it takes.
_SAMPLES = {
    "hip": (12, (GENERATED_CODE, _HEADERS, KERNELS)),
    "host": (8, (GENERATED_CODE, _HEADERS, _BATCHES)),
}


class _SampleCompiledError(Exception):
    """Ends the step, since a sample gives nothing to link or store."""


def turned_off(bench: Bench) -> None:
    """A sample of the files with every shortcut, and without each."""
    bench.scratch("shortcuts")
    seconds: dict[str, dict[str, float]] = {}
    for name, (_, taken) in _SAMPLES.items():
        builds.make(_component(bench, name).needs)
        ways = (ALL_ON, *taken)
        # All at once, since a shared host's speed drifts by more than some shortcuts save.
        with builds.emptied("work"), ProcessPoolExecutor(len(ways), get_context("spawn")) as pool:
            measured = pool.map(partial(_sample_seconds, bench, name), ways)
            seconds[name] = dict(zip(ways, measured, strict=True))
    bench.save("shortcuts", Result(facts=seconds))


def _component(bench: Bench, name: str) -> Component:
    plan = make_plan(Request("llama", arch=(bench.target,), wheels=False))
    return next(component for component in plan.components if component.name == name)


def _sample_seconds(bench: Bench, name: str, off: str) -> float:
    """Compiles a component's sample without one shortcut. It needs a process to itself."""
    (one_in, taken), step = _SAMPLES[name], _component(bench, name).step
    assert isinstance(step, BatchedBuild)
    number = (ALL_ON, *taken).index(off)
    # Repeated goals give it a key, and so a work folder, of its own.
    step = replace(step, goals=step.goals * (2 + number))
    if off == KERNELS:
        step = replace(step, overlays=tuple(o for o in step.overlays if o.name != "pruning"))
    choose, environment, ccache_environment = batches.choose, stages.environment, ccache.environment
    batch_of: dict[str, str] = {}
    seconds: list[float] = []

    def choose_batches(units: Sequence[Unit], rules: Sequence[Rule], project: Path) -> list[Batch]:
        chosen = choose(units, rules, project)
        names = {member: batch.name for batch in chosen for member in batch.members}
        batch_of.update({unit.output: names[unit.source] for unit in units if unit.source in names})
        return [] if off == _BATCHES else chosen

    def is_in_sample(output: str) -> bool:
        """A file is in it together with the rest of its batch."""
        unit = batch_of.get(output) or Path(output).stem
        return zlib.crc32(unit.encode()) % one_in == 0

    def without_stages(
        env: Mapping[str, str], work: Path, program: Path | None, slots: str
    ) -> dict[str, str]:
        return environment(env, work, None, slots)

    def with_own_cache(toolchain: Toolchain) -> dict[str, str]:
        folder = bench.folder / "shortcuts" / f"{name}-{number}"
        return ccache_environment(toolchain) | {"CCACHE_DIR": str(folder)}

    replacements: list[tuple[object, str, object]] = [
        (batches, "choose", choose_batches),
        (ccache, "environment", with_own_cache),
        (batched_cmake, "PooledNinja", _sampling_ninja(is_in_sample, seconds)),
    ]
    if off == _HEADERS:
        replacements.append((precompiled, "choose", lambda *arguments: {}))
    if off == GENERATED_CODE:
        replacements.append((stages, "environment", without_stages))
    with ExitStack() as stack, suppress(_SampleCompiledError):
        for owner, attribute, replacement in replacements:
            stack.enter_context(patch.object(owner, attribute, replacement))
        execute.make(Component(name, step), execute.pool_of(max(1, bench.jobs // len(taken))))
    return seconds[0]


def _sampling_ninja(is_in_sample: Callable[[str], bool], seconds: list[float]) -> type[PooledNinja]:
    """Makes a Ninja that compiles only a sample of what the goals need, and notes the CPU time."""

    class Sampling(PooledNinja):
        def __init__(
            self,
            job: Job,
            goals: Sequence[str],
            tickets: Mapping[str, Ticket],
            may_fail: Collection[str],
        ) -> None:
            super().__init__(job, goals, tickets, may_fail)
            needed = (line.rpartition(" object ")[2] for line in self._dry_run())
            self._goals = [name for name in needed if name in tickets and is_in_sample(name)]

        def run(self, env: Mapping[str, str], ccache: Path | None) -> set[str]:
            before = cpu_seconds()
            super().run(env, ccache)
            seconds.append(cpu_seconds() - before)
            raise _SampleCompiledError

    return Sampling
