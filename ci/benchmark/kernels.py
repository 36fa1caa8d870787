"""The rows that compare the default build's kernels with the typed recipe's."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from buildkit.binaries.kernels import Kernel, kernels
from buildkit.engine.planning import make_plan
from buildkit.errors import CheckError
from buildkit.plan import Component, Plan
from buildkit.request import Request
from buildkit.store import entries
from buildkit.toolchain.prepare import prepare
from recipes.llama.tree import VENDORED

from . import builds, sweep
from .bench import Bench, Result

_LIBRARY = "bin/libggml-hip.so"
_FIGURES = ("vgprs", "agprs", "sgprs", "vgpr_spills", "sgpr_spills", "scratch", "shared_memory")


def first_target(bench: Bench) -> None:
    """The kernels against those of the typed recipe, which compiles them as `--plain` does."""
    bench.save("kernels", _against_plain(bench, bench.target, "baseline"))


def second_target(bench: Bench) -> None:
    """The same for the other card."""
    bench.save("second-kernels", _against_plain(bench, bench.second_target, "baseline-second"))


def _against_plain(bench: Bench, target: str, typed: str) -> Result:
    bench.load(typed)
    plain, folder = (bench.folder / typed / "build" / _LIBRARY).resolve(), bench.scratch("sweep")
    plan = make_plan(Request("llama", arch=(target,), wheels=False))
    assert plan.toolchain
    artifact = _made(plan.artifact)
    ggml = _made(_part(plan, "source")) / VENDORED / "ggml"
    rocm = prepare(plan.toolchain, plan.targets)
    program = sweep.build(rocm, ggml, artifact, folder)

    *launched, summary = _launches(program, plain, target)
    ours = _launches(program, artifact / _LIBRARY, target)
    facts = compare(kernels(plain), kernels(artifact / _LIBRARY), launched)
    facts |= {"launches": int(summary.split()[0]), "same_launches": ours == [*launched, summary]}
    return Result(facts={"target": target, **facts})


def compare(plain: Iterable[Kernel], ours: Iterable[Kernel], launched: list[str]) -> dict[str, Any]:
    before, after = _demands(plain), _demands(ours)
    shared = sorted(before.keys() & after.keys())
    return {
        "plain": len(before),
        "default": len(after),
        "left_out": dict(Counter(map(_family, before.keys() - after.keys()))),
        "launched": len(launched),
        "launched_but_missing": sorted(set(launched) - after.keys()),
        "equal": sum(before[name] == after[name] for name in shared),
        "worse": {
            name: {"plain": before[name], "default": after[name]}
            for name in shared
            if any(after[name][what] > before[name][what] for what in before[name])
        },
    }


def _demands(found: Iterable[Kernel]) -> dict[str, dict[str, int]]:
    """Figures in which more is worse. Of a kernel that several files hold, the worst counts."""
    demands: dict[str, dict[str, int]] = defaultdict(dict)
    for kernel in found:
        figures = {name: getattr(kernel, name) for name in _FIGURES}
        figures["minus_occupancy"] = -(kernel.occupancy or 0)
        worst = demands[kernel.name]
        worst |= {what: max(value, worst.get(what, value)) for what, value in figures.items()}
    return dict(demands)


def _family(mangled: str) -> str:
    start = re.match(r"_ZL?(\d+)", mangled)
    return mangled[start.end() :][: int(start[1])] if start else mangled


def _launches(program: Path, library: Path, target: str) -> list[str]:
    result = sweep.run(program, library, target)
    if not result.ok:
        raise CheckError(f"The dispatch code of {library} failed.", result.tail())
    return result.stdout.splitlines()


def _part(plan: Plan, name: str) -> Component:
    return next(component for component in plan.components if component.name == name)


def _made(goal: Component) -> Path:
    builds.make([goal])
    return entries.folder(goal.key) / "files"
