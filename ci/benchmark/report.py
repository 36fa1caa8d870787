"""The results as Markdown tables, each row against its goal."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from . import replay, shortcuts
from .bench import Result
from .replay import Task

TITLES = {
    "baseline": "Typed recipe",
    "baseline-second": "Typed recipe, the second target's HIP back end",
    "baseline-other": "Typed recipe, another version",
    "baseline-days": "Typed recipe, the days after that, replayed",
    "cold": "Cold",
    "second-target": "A second target",
    "other": "Cold, another version",
    "days": "The days after that",
    "warm": "Store emptied, ccache warm",
    "edit": "One source file edited",
    "host-option": "An option for host code",
    "unchanged": "Nothing changed",
    "help": "`--help`",
}
# A row, the typed recipe's that does the same work, and the most that their ratio may be.
_CPU_GOALS = (
    ("cold", "baseline", 0.40),
    ("other", "baseline-other", 0.60),
    ("days", "baseline-days", 0.40),
    ("warm", "baseline", 0.03),
)
_LEAST_SAVING = 0.05
_WALL_GOALS = {16: 0.50, 32: 0.75}
_SIMULATED_CORES = (8, 16, 32)
KERNEL_ROWS = ("kernels", "second-kernels")
# The first that matches an object's path counts.
_GROUPS = {
    "HIP: attention, MMA": r"fattn-mma",
    "HIP: attention, tile and vector": r"fattn-(tile|vec)-",
    "HIP: MMQ": r"mmq-instance",
    "HIP: MMF": r"mmf-instance",
    "HIP: the rest": r"\.cu\.o$",
    "ggml's host code": r"^ggml/",
    "libllama": r"^src/",
    "common and vendored code": r"^(common|vendor)/",
    "test-backend-ops": r"test-backend-ops",
    "Other tests, and examples": r"^(tests|examples|pocs)/",
    "Server and tools": r"",
}
_COUNTS = {
    "plain": "Distinct kernels with `--plain`",
    "default": "By default",
    "equal": "Of those, equal in every figure",
    "launches": "Launches in the sweep",
    "launched": "Distinct kernels launched",
}


@dataclass(frozen=True)
class Goal:
    text: str
    found: str
    met: bool


def goals(results: Mapping[str, Result]) -> Iterator[Goal]:
    """Those for which there are results."""
    for row, typed, most in _CPU_GOALS:
        if row in results and typed in results:
            ratio = results[row].cpu_s / results[typed].cpu_s
            yield Goal(f"{TITLES[row]}: at most {most:.2f}", f"{ratio:.3f}", ratio <= most)
    for name, parts in _savings(results).items():
        shares = [sum(column) for column in zip(*parts.values(), strict=True)]
        text = f"{name}: saves {_LEAST_SAVING:.0%}, cold or on those days"
        yield Goal(text, f"{max(shares):.1%}", max(shares) >= _LEAST_SAVING)
    for card, (theirs, ours) in _cold_tasks(results).items():
        for cores, most in _WALL_GOALS.items():
            ratio = replay.wall_seconds(ours, cores) / replay.wall_seconds(theirs, cores)
            text = f"Cold wall time, {card}, simulated on {cores}: at most {most:.2f}"
            yield Goal(text, f"{ratio:.3f}", ratio <= most)
    for row, kind, is_hip in (("second-target", "host", False), ("host-option", "HIP", True)):
        if row in results:
            count = sum(one.is_hip == is_hip for one in results[row].compiles)
            yield Goal(f"{TITLES[row]}: no {kind} file is compiled", str(count), not count)
    if "edit" in results:
        count = len(results["edit"].compiles)
        yield Goal(f"{TITLES['edit']}: one compile", str(count), count == 1)
    for row, most in (("unchanged", 0.5), ("help", 0.2)):
        if row in results:
            wall = results[row].cost.wall_s
            yield Goal(f"{TITLES[row]}: under {most} s", f"{wall:.2f} s", wall < most)
    if "cold" in results:
        runs = [result for row, result in results.items() if not row.startswith("baseline")]
        peak = max(result.cost.own_process_mb for result in runs)
        yield Goal("buildkit's own process: under 200 MB", f"{peak:.0f} MB", peak < 200)
    for facts in _kernel_facts(results):
        missing, worse = len(facts["launched_but_missing"]), len(facts["worse"])
        target, same = facts["target"], facts["same_launches"]
        yield Goal(f"{target}: the same launches as with `--plain`", "yes" if same else "no", same)
        yield Goal(f"{target}: no launched kernel is missing", str(missing), not missing)
        yield Goal(f"{target}: no kernel is worse", str(worse), not worse)


def markdown(results: Mapping[str, Result], jobs: int) -> str:
    verdicts = [(goal.text, goal.found, "yes" if goal.met else "NO") for goal in goals(results)]
    verdict_table = _table(("Goal", "Found", "Met"), verdicts)
    tables = [_costs(results), _simulated(results, jobs), verdict_table]
    tables += [_days(results), _shortcuts(results), _profile(results), _kernels(results)]
    return "\n\n".join(filter(None, tables))


def _costs(results: Mapping[str, Result]) -> str:
    rows = [
        (
            title,
            f"{result.cpu_s:.2f}",
            f"{result.web_ui_s:.0f}",
            f"{result.cost.wall_s:.2f}",
            f"{result.cost.largest_process_mb:.0f}",
            str(len(result.compiles)),
        )
        for row, title in TITLES.items()
        if (result := results.get(row))
    ]
    head = ("Case", "CPU s", "Of that, web UI", "Wall s", "Largest process, MB", "Compiles")
    return _table(head, rows)


def _days(results: Mapping[str, Result]) -> str:
    sides = {row: results[row].facts["days"] for row in ("baseline-days", "days") if row in results}
    dates = sorted({date for side in sides.values() for date in side})
    rows = [(date, *(f"{side.get(date, 0):.0f}" for side in sides.values())) for date in dates]
    return _table(("CPU s", *(TITLES[row] for row in sides)), rows) if rows else ""


def _savings(results: Mapping[str, Result]) -> dict[str, dict[str, tuple[float, float]]]:
    """Gives what each shortcut saves on each kind of file, as shares of the cold row and the days'.

    What the sample gains is scaled to all the compiles of its kind. The sample has nothing cached,
    so for the days it is scaled to what the files that they compiled had cost when cold.
    """
    if not {"shortcuts", "cold", "other", "days"} <= results.keys():
        return {}
    cold, days = results["cold"], results["days"]
    first = {one.output: one.cpu_s for one in results["other"].compiles}
    savings: dict[str, dict[str, tuple[float, float]]] = defaultdict(dict)
    for component, seconds in results["shortcuts"].facts.items():
        is_hip = component == "hip"
        when_cold = sum(one.cpu_s for one in cold.compiles if one.is_hip == is_hip)
        compiled = [one for one in days.compiles if one.is_hip == is_hip]
        on_days = sum(one.cpu_s for one in compiled)
        uncached = sum(first.get(one.output, one.cpu_s) for one in compiled)
        for name in seconds.keys() - {shortcuts.ALL_ON}:
            gain = seconds[name] / seconds[shortcuts.ALL_ON] - 1
            saved = gain * uncached
            if name == shortcuts.GENERATED_CODE:
                saved += uncached - on_days
            elif name == shortcuts.KERNELS:  # no proof holds for another version
                saved = 0
            shares = (gain * when_cold / cold.cpu_s, saved / days.cpu_s)
            savings[name]["GPU" if is_hip else "host"] = shares
    return dict(sorted(savings.items()))


def _shortcuts(results: Mapping[str, Result]) -> str:
    rows = [
        (f"{name}, {kind} files", f"{cold:.1%}", f"{days:.1%}")
        for name, parts in _savings(results).items()
        for kind, (cold, days) in parts.items()
    ]
    return _table(("Saves", "Cold", "On those days"), rows) if rows else ""


def _cold_tasks(results: Mapping[str, Result]) -> dict[str, list[Sequence[Task]]]:
    """The typed recipe's and ours. For the second card, only the HIP files' times are its own."""
    sides = [results[row].tasks for row in ("baseline", "cold") if row in results]
    if len(sides) < 2 or not all(sides):
        return {}
    found = {"first card": sides}
    if "baseline-second" in results and "second-target" in results:
        found["second card"] = [
            replay.retimed(tasks, {t.name: t.seconds for t in again if t.name.endswith(".cu.o")})
            for tasks, again in zip(
                sides,
                (results["baseline-second"].tasks, results["second-target"].tasks),
                strict=True,
            )
        ]
    return found


def _simulated(results: Mapping[str, Result], jobs: int) -> str:
    """The first column of figures checks the simulation against the real run."""
    counts = (jobs, *_SIMULATED_CORES)
    rows = [
        (
            f"{TITLES[row]}, {card}",
            f"{results[row].cost.wall_s:.0f}" if card == "first card" else "",
            *(f"{replay.wall_seconds(tasks, cores):.0f}" for cores in counts),
        )
        for card, sides in _cold_tasks(results).items()
        for row, tasks in zip(("baseline", "cold"), sides, strict=True)
    ]
    head = ("Wall s", f"Real, {jobs}", *(f"Simulated, {cores}" for cores in counts))
    return _table(head, rows) if rows else ""


def _profile(results: Mapping[str, Result]) -> str:
    """Our compiles are timed by how long they hold a core, so they may exceed the CPU time."""
    shown = (row for ours, typed, _ in _CPU_GOALS[:3] for row in (typed, ours))
    columns = {row: _shares(results[row]) for row in shown if row in results}
    rows = [(name, *(f"{shares[name]:.0f}" for shares in columns.values())) for name in _GROUPS]
    return _table(("Compiling, s", *(TITLES[row] for row in columns)), rows) if columns else ""


def _shares(result: Result) -> Mapping[str, float]:
    shares = dict.fromkeys(_GROUPS, 0.0)
    for one in result.compiles:
        shares[next(name for name in _GROUPS if re.search(_GROUPS[name], one.output))] += one.cpu_s
    return shares


def _kernel_facts(results: Mapping[str, Result]) -> list[dict[str, Any]]:
    return [results[row].facts for row in KERNEL_ROWS if row in results]


def _kernels(results: Mapping[str, Result]) -> str:
    columns = _kernel_facts(results)
    rows = [(title, *(str(facts[name]) for facts in columns)) for name, title in _COUNTS.items()]
    return _table(("", *(facts["target"] for facts in columns)), rows) if columns else ""


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))
