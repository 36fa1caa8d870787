"""The virtual card's library, compiled from the sources in `buildkit/emulator/data`."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from buildkit import emulator
from buildkit.emulator.preload import LIBRARY
from buildkit.plan import Job, Step
from buildkit.steps import ccache
from buildkit.toolchain.model import Toolchain
from buildkit.toolchain.prepare import prepare

SOURCES = Path(emulator.__file__).with_name("data")

_FLAGS = (
    *("-std=c++20", "-O2", "-Wall", "-Wextra", "-Werror"),
    *("-fPIC", "-fvisibility=hidden", "-U_FORTIFY_SOURCE"),
    # Registers are read as many types, integers wrap, and each operation rounds once.
    *("-fno-strict-aliasing", "-fwrapv", "-fno-math-errno", "-ffp-contract=off"),
)
# It enters programs with any C++ library, older or newer, so it carries and hides its own.
_LINK_FLAGS = (
    *("-shared", "-fuse-ld=lld", "-static-libstdc++", "-static-libgcc", "-pthread"),
    *("-Wl,--exclude-libs,ALL", "-Wl,--no-undefined", "-Wl,--gc-sections"),
    "-Wl,--version-script=exports.map",
)
_LEVELS = {
    "x86-64-v2": {"popcnt", "sse4_2", "ssse3"},
    "x86-64-v3": {"abm", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe"},
    "x86-64-v4": {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"},
}


def compile_flags() -> tuple[str, ...]:
    """For this CPU: the interpreter does a wave's 64 lanes in its widest vectors."""
    features = set(Path("/proc/cpuinfo").read_text(errors="replace").split())
    best = "x86-64"
    for level, needed in _LEVELS.items():
        if not needed <= features:
            break
        best = level
    return (*_FLAGS, f"-march={best}", "-mprefer-vector-width=512")


def _sources() -> dict[str, bytes]:
    paths = sorted(path for path in SOURCES.rglob("*") if path.suffix in (".cpp", ".h", ".map"))
    return {str(path.relative_to(SOURCES)): path.read_bytes() for path in paths}


@dataclass(frozen=True)
class VirtualCard(Step):
    toolchain: Toolchain
    sources: Mapping[str, bytes] = field(default_factory=_sources)
    flags: tuple[str, ...] = field(default_factory=compile_flags)

    def run(self, job: Job) -> None:
        rocm = prepare(self.toolchain, ())
        env = rocm.environment() | ccache.environment(self.toolchain)
        sysroot = [f"--sysroot={rocm.sysroot}"] if rocm.sysroot else []
        compiler = [str(rocm.clang.with_name("clang++")), *sysroot]
        cached = [str(rocm.ccache), *compiler] if rocm.ccache else compiler
        for name, content in self.sources.items():
            (job.work / name).parent.mkdir(exist_ok=True)
            (job.work / name).write_bytes(content)

        def compile_one(name: str) -> str:
            job.run([*cached, *self.flags, "-c", name, "-o", f"{name}.o"], env=env)
            return f"{name}.o"

        with ThreadPoolExecutor(job.parallel_jobs) as pool:
            objects = list(pool.map(compile_one, (n for n in self.sources if n.endswith(".cpp"))))
        job.run([*compiler, *_LINK_FLAGS, *objects, "-o", job.out / LIBRARY], env=env)
