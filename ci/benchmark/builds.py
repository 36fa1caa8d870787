"""The rows that run `buildkit llama`. Most use what the cold one leaves.

The typed recipe makes no web UI and checks no kernel, so here the first is made beforehand, as a
row of its own, and the virtual card is left out.
"""

import difflib
import json
import os
import resource
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from buildkit.engine import execute
from buildkit.engine.planning import make_plan
from buildkit.request import Request
from buildkit.store import entries
from buildkit.support import files, home, process
from buildkit.toolchain.prepare import prepare
from recipes.llama.tree import VENDORED

from .baseline import HEADER
from .bench import OLDER, Bench, Result
from .measure import Compile, Cost, cost
from .replay import Task

_QUICK_RUNS = 9
_CACHES = ("store", "work", "ccache")


def cold(bench: Bench) -> None:
    """Store and ccache empty. As for the baseline, the toolchain and the source are at hand."""
    _make_web_ui(bench, None)
    for name in _CACHES:
        _empty(name, bench.scratch("discarded"))
    _build(bench, "cold", ["--arch", bench.target])


def older(bench: Bench) -> None:
    """The same for a release with no proofs, and then the upgrade from that to the pinned one."""
    for ref in (OLDER, None):
        _make_web_ui(bench, ref)
    with _emptied(*_CACHES):
        _build(bench, "older", ["--arch", bench.target, "--ref", OLDER])
        _build(bench, "upgrade", ["--arch", bench.target])


def second_target(bench: Bench) -> None:
    """Another card."""
    bench.load("cold")
    _build(bench, "second-target", ["--arch", bench.second_target])


def warm(bench: Bench) -> None:
    """The store emptied, ccache warm."""
    bench.load("cold")
    with _emptied("store"):
        _build(bench, "warm", ["--arch", bench.target])


def edit(bench: Bench) -> None:
    """One source file edited."""
    addition = "int edited_for_the_benchmark() { return 1; }"
    _build_edited(bench, "edit", "ggml/src/ggml-cuda/scale.cu", "#include", addition)


def header(bench: Bench) -> None:
    """A declaration added to ggml.h."""
    addition = "GGML_API int ggml_added_for_the_benchmark(void);"
    _build_edited(bench, "header", HEADER, " ggml_time_init(", addition)


def host_option(bench: Bench) -> None:
    """An option that touches only host code."""
    bench.load("cold")
    _build(bench, "host-option", ["--arch", bench.target, "-D", "LLAMA_BUILD_NUMBER=4242"])


def unchanged(bench: Bench) -> None:
    """Nothing changed, and `--help`."""
    bench.load("cold")
    build = ["llama", "--arch", bench.target, "--no-emulate"]
    for row, words in (("unchanged", build), ("help", ["--help"])):
        folder = bench.scratch(row)
        # An installed buildkit has its bytecode. A checkout gets it in the first run.
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder)}
        command: process.Command = [process.own_program("buildkit"), *words]
        runs = [cost(command, env, folder / "log.txt") for _ in range(_QUICK_RUNS)]
        median = statistics.median_low(run.wall_s for run in runs)
        bench.save(row, Result(next(run for run in runs if run.wall_s == median)))


def _make_web_ui(bench: Bench, ref: str | None) -> None:
    plan = make_plan(Request("llama", arch=(bench.target,), ref=ref))
    assert plan.toolchain
    prepare(plan.toolchain, plan.targets)
    start, before = time.monotonic(), _children_seconds()
    to_make = execute.missing(part for part in plan.components if part.name == "web-ui")
    for component in to_make:
        execute.make(component)
    if to_make and not ref:
        spent = Cost(_children_seconds() - before, time.monotonic() - start, 0, 0)
        bench.save("web-ui", Result(spent))


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _empty(name: str, aside: Path) -> None:
    """Move what is in a folder of the home, but for the web UIs."""
    for path in list(home.folder(name).iterdir()):
        entry = entries.read(path) if name == "store" and path.is_dir() else None
        if not (entry and entry.name == "web-ui"):
            path.rename(aside / path.name)


@contextmanager
def _emptied(*names: str) -> Iterator[None]:
    for name in names:
        _empty(name, home.folder("set aside", name))
    try:
        yield
    finally:
        for name in names:
            _empty(name, home.folder("set aside", "discarded", name))
            for path in list(home.folder("set aside", name).iterdir()):
                path.rename(home.root() / name / path.name)
        files.remove(home.root() / "set aside")


def _build_edited(bench: Bench, row: str, name: str, after: str, addition: str) -> None:
    bench.load("cold")
    plan = make_plan(Request("llama", arch=(bench.target,)))
    tree = execute.stored(next(part for part in plan.components if part.name == "source"))
    lines = (tree.path / VENDORED / name).read_text().splitlines(keepends=True)
    place = 1 + next(number for number, line in enumerate(lines) if after in line)
    edited = [*lines[:place], f"{addition}\n", *lines[place:]]
    patch = bench.folder / f"{row}.patch"
    patch.write_text("".join(difflib.unified_diff(lines, edited, f"a/{name}", f"b/{name}")))
    _build(bench, row, ["--arch", bench.target, "--patch", str(patch)])


def _build(bench: Bench, row: str, arguments: Sequence[str]) -> None:
    folder = bench.scratch(row)
    traced: process.Command = [sys.executable, "-m", "ci.benchmark.traced", folder / "trace.json"]
    command = [*traced, "llama", "-j", str(bench.jobs), "--no-emulate", *arguments]
    spent = cost(command, os.environ, folder / "log.txt")
    trace = json.loads((folder / "trace.json").read_bytes())
    compiles = [
        Compile(hold["name"], hold["end"] - hold["start"], hold["name"].endswith(".cu.o"))
        for hold in trace["compiles"]
    ]
    bench.save(row, Result(spent, compiles, tasks=[Task(**task) for task in trace["tasks"]]))
