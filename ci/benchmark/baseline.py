"""The recipe that people type, with buildkit's compiler and source."""

from buildkit.engine.planning import make_plan
from buildkit.request import Request
from buildkit.sources import patches
from buildkit.support import files, process
from buildkit.toolchain.prepare import prepare
from recipes.llama import planning
from recipes.llama.tree import VENDORED

from .bench import Bench, Result
from .measure import CompileLog, cost

_TYPED = {"GGML_HIP": "ON", "CMAKE_BUILD_TYPE": "Release"}
# The typed recipe would use any ccache that it finds, and download the server's web page.
_OFFLINE_AND_COLD = {"GGML_CCACHE": "OFF", "LLAMA_BUILD_UI": "OFF", "LLAMA_USE_PREBUILT_UI": "OFF"}


def run(bench: Bench) -> None:
    """The typed recipe: first the programs that buildkit ships, then the rest."""
    plan = make_plan(Request("llama", arch=(bench.target,), plain=True, wheels=False))
    assert plan.toolchain
    rocm = prepare(plan.toolchain, plan.targets)
    folder = bench.scratch("baseline")
    source, build, log = folder / "src", folder / "build", folder / "log.txt"
    plan.source.copy_to(source)
    # Without these, the compiler crashes.
    patches.apply(patches.builtin("llama", plan.source.version, plan.targets), source, VENDORED)

    timer, ninja = CompileLog(folder), process.own_program("ninja")
    options = _TYPED | _OFFLINE_AND_COLD | rocm.cmake_options()
    options |= {"AMDGPU_TARGETS": bench.target, "CMAKE_MAKE_PROGRAM": str(ninja)}
    options |= {f"CMAKE_{x}_COMPILER_LAUNCHER": str(timer.launcher) for x in ("C", "CXX", "HIP")}
    env = rocm.environment() | {"HOME": str(folder), "GIT_CEILING_DIRECTORIES": str(folder)}
    cmake: process.Command
    cmake = [process.own_program("cmake"), "-G", "Ninja", "-S", source / VENDORED]
    spent = cost([*cmake, "-B", build, *(f"-D{k}={v}" for k, v in options.items())], env, log)

    listing = process.run([ninja, "-t", "targets", "all"], cwd=build).stdout
    known = {line.rpartition(": ")[0] for line in listing.splitlines()}
    programs = [*planning.PROGRAMS, *(name for names in planning.MORE_PROGRAMS for name in names)]
    shipped = [name for name in programs if name in known]
    for row, goals in (("baseline-shipped", shipped), ("baseline", ["all"])):
        spent = spent.then(cost([ninja, "-C", build, "-j", str(bench.jobs), *goals], env, log))
        bench.save(row, Result(spent, timer.compiles(), {"goals": goals}))
    files.remove(source)
    files.remove(build)
