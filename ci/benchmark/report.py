"""The results as Markdown tables, each row against its goal."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .bench import Result

TITLES = {
    "baseline": "Typed recipe",
    "baseline-shipped": "Typed recipe, only the programs that buildkit ships",
    "cold": "Cold",
    "second-target": "A second target",
    "warm": "Store emptied, ccache warm",
    "edit": "One source file edited",
    "host-option": "An option for host code",
    "unchanged": "Nothing changed",
    "help": "`--help`",
}
KERNEL_ROWS = ("kernels", "second-kernels")
# The first that matches an object's path counts.
_GROUPS = {
    "HIP: attention, MMA": r"fattn-mma",
    "HIP: attention, tile and vector": r"fattn-(tile|vec)-",
    "HIP: MMQ": r"mmq-(instance|\d)",
    "HIP: MMF": r"mmf-(instance|\d)",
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
    for row, most in (("cold", 0.60), ("warm", 0.03)):
        if row in results and "baseline" in results:
            ratio = results[row].cost.cpu_s / results["baseline"].cost.cpu_s
            yield Goal(f"{TITLES[row]}: at most {most:.2f}", f"{ratio:.3f}", ratio <= most)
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
        ours = [result for row, result in results.items() if not row.startswith("baseline")]
        peak = max(result.cost.own_process_mb for result in ours)
        yield Goal("buildkit's own process: under 200 MB", f"{peak:.0f} MB", peak < 200)
    for facts in _kernel_facts(results):
        missing, worse = len(facts["launched_but_missing"]), len(facts["worse"])
        target, same = facts["target"], facts["same_launches"]
        yield Goal(f"{target}: the same launches as with `--plain`", "yes" if same else "no", same)
        yield Goal(f"{target}: no launched kernel is missing", str(missing), not missing)
        yield Goal(f"{target}: no kernel is worse", str(worse), not worse)


def markdown(results: Mapping[str, Result]) -> str:
    verdicts = [(goal.text, goal.found, "yes" if goal.met else "NO") for goal in goals(results)]
    verdict_table = _table(("Goal", "Found", "Met"), verdicts)
    tables = (_costs(results), verdict_table, _profile(results), _kernels(results))
    return "\n\n".join(filter(None, tables))


def _costs(results: Mapping[str, Result]) -> str:
    rows = [
        (
            title,
            f"{result.cost.cpu_s:.2f}",
            f"{result.cost.wall_s:.2f}",
            f"{result.cost.largest_process_mb:.0f}",
            str(len(result.compiles)),
        )
        for row, title in TITLES.items()
        if (result := results.get(row))
    ]
    return _table(("Case", "CPU s", "Wall s", "Largest process, MB", "Compiles"), rows)


def _profile(results: Mapping[str, Result]) -> str:
    columns = {row: _shares(results[row]) for row in ("baseline", "cold") if row in results}
    rows = [
        (group, *(f"{shares[group]:.0f}" for shares in columns.values()))
        for group in (*_GROUPS, "Not compiling")
    ]
    return _table(("CPU s", *(TITLES[row] for row in columns)), rows) if columns else ""


def _shares(result: Result) -> Mapping[str, float]:
    shares = dict.fromkeys(_GROUPS, 0.0)
    for one in result.compiles:
        shares[next(name for name in _GROUPS if re.search(_GROUPS[name], one.output))] += one.cpu_s
    return shares | {"Not compiling": result.cost.cpu_s - sum(shares.values())}


def _kernel_facts(results: Mapping[str, Result]) -> list[dict[str, Any]]:
    return [results[row].facts for row in KERNEL_ROWS if row in results]


def _kernels(results: Mapping[str, Result]) -> str:
    columns = _kernel_facts(results)
    rows = [(title, *(str(facts[name]) for facts in columns)) for name, title in _COUNTS.items()]
    return _table(("", *(facts["target"] for facts in columns)), rows) if columns else ""


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))
