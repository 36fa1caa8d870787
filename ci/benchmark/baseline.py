"""The recipe that people type, with buildkit's compiler and source."""

from dataclasses import replace
from pathlib import Path

from buildkit.engine.planning import make_plan
from buildkit.request import Request
from buildkit.sources import patches
from buildkit.support import process
from buildkit.toolchain.prepare import prepare
from recipes.llama.tree import VENDORED

from . import replay
from .bench import OLDER, Bench, Result
from .measure import CompileLog, Cost, cost

HEADER = "ggml/include/ggml.h"
_TYPED = {"GGML_HIP": "ON", "CMAKE_BUILD_TYPE": "Release"}
# The typed recipe would use any ccache that it finds, and download the server's web page.
_OFFLINE_AND_COLD = {"GGML_CCACHE": "OFF", "LLAMA_BUILD_UI": "OFF", "LLAMA_USE_PREBUILT_UI": "OFF"}


def pinned(bench: Bench) -> None:
    """The typed recipe, and the part of it that a change to ggml.h would repeat."""
    result, build = _typed(bench, "baseline", Request("llama", arch=(bench.target,)), "all")
    bench.save("baseline", result)
    (build.with_name("src") / VENDORED / HEADER).touch()
    dry_run = process.run([process.own_program("ninja"), "-n"], cwd=build).stdout
    stale = {line.rpartition(" ")[2] for line in dry_run.splitlines()}
    repeated = sum(task.seconds for task in result.tasks if task.name in stale)
    compiles = [one for one in result.compiles if one.output in stale]
    bench.save("baseline-header", Result(Cost(repeated, 0, 0, 0), compiles))


def second_target(bench: Bench) -> None:
    """The typed recipe's HIP back end for the other card. The rest is the same for both."""
    request = Request("llama", arch=(bench.second_target,))
    bench.save("baseline-second", _typed(bench, "baseline-second", request, "ggml-hip")[0])


def older(bench: Bench) -> None:
    """The typed recipe for a release with no proofs."""
    request = Request("llama", arch=(bench.target,), ref=OLDER)
    bench.save("baseline-older", _typed(bench, "baseline-older", request, "all")[0])


def _typed(bench: Bench, row: str, request: Request, goal: str) -> tuple[Result, Path]:
    """Also returns the build folder."""
    plan = make_plan(replace(request, plain=True, wheels=False))
    assert plan.toolchain
    rocm = prepare(plan.toolchain, plan.targets)
    folder = bench.scratch(row)
    source, build, log = folder / "src", folder / "build", folder / "log.txt"
    plan.source.copy_to(source)
    # Without these, the compiler crashes.
    patches.apply(patches.builtin("llama", plan.source.version, plan.targets), source, VENDORED)

    timer, ninja = CompileLog(folder), process.own_program("ninja")
    options = _TYPED | _OFFLINE_AND_COLD | rocm.cmake_options()
    options |= {"AMDGPU_TARGETS": plan.targets[0], "CMAKE_MAKE_PROGRAM": str(ninja)}
    options |= {f"CMAKE_{x}_COMPILER_LAUNCHER": str(timer.launcher) for x in ("C", "CXX", "HIP")}
    env = rocm.environment() | {"HOME": str(folder), "GIT_CEILING_DIRECTORIES": str(folder)}
    cmake: process.Command
    cmake = [process.own_program("cmake"), "-G", "Ninja", "-S", source / VENDORED]
    configuring = cost([*cmake, "-B", build, *(f"-D{k}={v}" for k, v in options.items())], env, log)
    compiling = cost([ninja, "-C", build, "-j", str(bench.jobs), goal], env, log)

    compiles = timer.compiles()
    jobs = replay.retimed(replay.ninja_tasks(build), {one.output: one.cpu_s for one in compiles})
    tasks = [replay.Task("configure", configuring.cpu_s)]
    tasks += [replace(job, after=[*job.after, "configure"]) for job in jobs]
    return Result(configuring.then(compiling), compiles, tasks=tasks), build
