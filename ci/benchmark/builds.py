"""The rows that run `buildkit llama`. The cold one comes first: the others use what it leaves."""

import os
import statistics
from collections.abc import Sequence
from pathlib import Path

from buildkit.engine.planning import make_plan
from buildkit.request import Request
from buildkit.support import files, home, process
from buildkit.toolchain.prepare import prepare

from .bench import Bench, Result
from .measure import CompileLog, Cost, cost

_QUICK_RUNS = 9
_EDIT = """\
--- a/ggml/src/ggml-cuda/scale.cu
+++ b/ggml/src/ggml-cuda/scale.cu
@@ -1,1 +1,2 @@
 #include "scale.cuh"
+int edited_for_the_benchmark() { return 1; }
"""


def cold(bench: Bench) -> None:
    """Store and ccache empty. As for the baseline, the toolchain and the source are at hand."""
    plan = make_plan(Request("llama", arch=(bench.target,)))
    assert plan.toolchain
    prepare(plan.toolchain, plan.targets)
    plan.source.copy_to(bench.scratch("cold") / "src")
    for name in ("store", "work", "ccache"):
        files.remove(home.root() / name)
    _build(bench, "cold", ["--arch", bench.target])


def second_target(bench: Bench) -> None:
    """Another card."""
    bench.load("cold")
    _build(bench, "second-target", ["--arch", bench.second_target])


def warm(bench: Bench) -> None:
    """The store emptied, ccache warm."""
    bench.load("cold")
    store, aside = home.root() / "store", home.root() / "store set aside"
    if not aside.exists():
        store.rename(aside)
    try:
        files.remove(store)
        _build(bench, "warm", ["--arch", bench.target])
    finally:
        files.remove(store)
        aside.rename(store)


def edit(bench: Bench) -> None:
    """One source file edited."""
    bench.load("cold")
    patch = bench.folder / "edit.patch"
    patch.write_text(_EDIT)
    _build(bench, "edit", ["--arch", bench.target, "--patch", str(patch)])


def host_option(bench: Bench) -> None:
    """An option that touches only host code."""
    bench.load("cold")
    _build(bench, "host-option", ["--arch", bench.target, "-D", "LLAMA_BUILD_NUMBER=4242"])


def unchanged(bench: Bench) -> None:
    """Nothing changed, and `--help`."""
    bench.load("cold")
    for row, words in (("unchanged", ["llama", "--arch", bench.target]), ("help", ["--help"])):
        log = bench.scratch(row) / "log.txt"
        runs = [_buildkit(words, log) for _ in range(_QUICK_RUNS)]
        median = statistics.median_low(run.wall_s for run in runs)
        bench.save(row, Result(next(run for run in runs if run.wall_s == median)))


def _buildkit(arguments: Sequence[str], log: Path) -> Cost:
    return cost([process.own_program("buildkit"), *arguments], os.environ, log)


def _build(bench: Bench, row: str, arguments: Sequence[str]) -> None:
    folder = bench.scratch(row)
    timer = CompileLog(folder)
    # ccache runs this only where it has no answer.
    settings = home.folder("ccache") / "ccache.conf"
    settings.write_text(f"prefix_command = {timer.launcher}\n")
    try:
        spent = _buildkit(["llama", "-j", str(bench.jobs), *arguments], folder / "log.txt")
    finally:
        settings.unlink()
    bench.save(row, Result(spent, timer.compiles()))
