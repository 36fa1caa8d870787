"""What the projects built on ggml have in common."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import starmap
from pathlib import Path

from buildkit.errors import InputError
from buildkit.plan import Component, Plan
from buildkit.recipe import RUNTIME_OPTION, Context, Option
from buildkit.request import is_on, merged
from buildkit.steps.batched_cmake import BatchedBuild
from buildkit.steps.cmake import CMakeBuild
from buildkit.toolchain.model import RCCL, ROCWMMA, Library
from buildkit.validate import static

OLDEST_HIP = "6.3"

CPU_OPTION = Option(
    "CPU back ends: x86-64-v2 and AVX2, this machine's, or all of ggml's.",
    "portable",
    ("portable", "native", "all"),
)

BACKENDS_IN_BIN = (("bin/libggml-base.so", "lib"), ("bin/libggml-*.so", "bin"))
"""ggml looks for its back ends beside the program."""

OPTIONS = {"cpu": CPU_OPTION, "runtime": RUNTIME_OPTION}
CHECKS = (static.code_objects("bin/libggml-hip.so"), static.libraries)

_GPU = "ggml/src/ggml-cuda"
_SLOW_HIP_FILES = (
    (rf"{_GPU}/(mmvq|template-instances/mmq-instance-q6_k.*)\.cu", 45),
    (rf"{_GPU}/template-instances/.*-(q2_k|q8_0|f8_e4m3|dv128|dv512)\.cu", 22),
    (rf"{_GPU}/(binbcast|getrows|ggml-cuda|mmvf)\.cu", 15),
    (rf"{_GPU}/template-instances/fattn-(mma|vec)-.*", 15),
    (rf"{_GPU}/template-instances/(fattn-tile-|mmq-|mmf-.*_16).*", 12),
    (rf"{_GPU}/template-instances/.*", 4),
)

_DEFAULTS = {
    "GGML_ALL_WARNINGS": "OFF",  # they are for ggml's authors, and take a tenth of the time
    "GGML_CCACHE": "OFF",  # buildkit sets up its own
    "GGML_OPENMP": "OFF",  # ggml's thread pool needs no further library
}
_LIBRARIES = {"GGML_HIP_RCCL": RCCL, "GGML_HIP_ROCWMMA_FATTN": ROCWMMA}
REQUIRED = {"BUILD_SHARED_LIBS": "ON", "GGML_BACKEND_DL": "ON", "GGML_NATIVE": "OFF"}
# ggml's option for each instruction set, and its name in /proc/cpuinfo.
INSTRUCTION_SETS = {
    "GGML_SSE42": "sse4_2",
    "GGML_AVX": "avx",
    "GGML_AVX2": "avx2",
    "GGML_AVX_VNNI": "avx_vnni",
    "GGML_BMI2": "bmi2",
    "GGML_F16C": "f16c",
    "GGML_FMA": "fma",
    "GGML_AVX512": "avx512f",
    "GGML_AVX512_BF16": "avx512_bf16",
    "GGML_AVX512_VBMI": "avx512vbmi",
    "GGML_AVX512_VNNI": "avx512_vnni",
    "GGML_AMX_BF16": "amx_bf16",
    "GGML_AMX_INT8": "amx_int8",
    "GGML_AMX_TILE": "amx_tile",
}


@dataclass(frozen=True)
class Split:
    """Three builds of one tree, each keyed by its own inputs: a new card recompiles only `hip`."""

    context: Context
    hip: CMakeBuild
    cpu: CMakeBuild
    host: CMakeBuild

    def batched(self) -> "Split":
        """With the shortcuts that hold for any tree, except under `--plain`.

        No HIP file is batched: with its headers precompiled, its cost is its own.
        """
        if self.context.request.plain:
            return self
        common = f"{_GPU}/common.cuh"
        hip = BatchedBuild(**vars(self.hip), slow_files=_SLOW_HIP_FILES, common_header=common)
        cpu, host = BatchedBuild(**vars(self.cpu)), BatchedBuild(**vars(self.host))
        return Split(self.context, hip, cpu, host)

    def runtime(self, extra_libraries: Iterable[str] = ()) -> Component | None:
        bundled = self.context.options["runtime"] == "bundled"
        return self.context.runtime(self.hip.toolchain, extra_libraries) if bundled else None

    def artifact(self, runtime: Component | None) -> Component:
        builds = {"hip": self.hip, "cpu": self.cpu, "host": self.host}
        parts = [*starmap(Component, builds.items()), self.context.licences(self.host.tree)]
        parts += [runtime] if runtime else []
        return self.context.artifact(self.hip.toolchain, parts, programs=True, options=OPTIONS)

    def plan(self) -> Plan:
        """The programs in a folder, with no wheels."""
        return self.context.plan(self.hip.toolchain, self.artifact(self.runtime()))


def split(
    context: Context,
    subfolder: str,
    ours: Mapping[str, str],
    goals: tuple[str, ...],
    outputs: tuple[tuple[str, str], ...],
) -> Split:
    """`ours` are the project's CMake options, and `goals` and `outputs` those of its host code."""
    chosen = options(ours, context.request.defines)
    toolchain = context.toolchain(hip_at_least=OLDEST_HIP, libraries=libraries(chosen))
    # The user's own packages may be for any part of the build.
    for_host_code = toolchain if context.request.packages else toolchain.bare()
    tree = context.tree(subfolder, for_host=True)
    host = CMakeBuild(tree, for_host_code, for_host(chosen), goals, outputs, subfolder=subfolder)
    cpu_options, cpu_goals = cpu_backends(context.options["cpu"])
    cpu = replace(
        host,
        options={**host.options, **cpu_options},
        goals=cpu_goals,
        outputs=(("bin/libggml-cpu*.so", "bin"),),
    )
    # This one is configured with every option, so it is where an unused one shows.
    hip = replace(
        host,
        tree=context.tree(subfolder),
        toolchain=toolchain,
        options=chosen | {"GGML_HIP": "ON"},
        goals=("ggml-hip",),
        outputs=(("bin/libggml-hip.so", "bin"),),
        targets=context.targets,
        must_use=context.must_use,
    )
    return Split(context, hip, cpu, host)


def options(ours: Mapping[str, str], defines: Mapping[str, str]) -> dict[str, str]:
    """A project's CMake options with the user's on top, and with no back end switched on yet."""
    for name, value in defines.items():
        needed = {**REQUIRED, "GGML_HIP": "ON", "GGML_CPU": "ON"}.get(name)
        if name in (*INSTRUCTION_SETS, "GGML_CPU_ALL_VARIANTS") or (
            name == "GGML_NATIVE" and is_on(value)
        ):
            raise InputError(f"buildkit sets {name} itself.", "Use --cpu native or --cpu all.")
        if needed and is_on(value) != is_on(needed):
            raise InputError(f"buildkit needs {name}={needed}.", "Leave that option out.")
    no_backends = {"GGML_HIP": "OFF", "GGML_CPU": "OFF"}
    return merged({**_DEFAULTS, **ours}, defines) | REQUIRED | no_backends


def libraries(chosen: Mapping[str, str]) -> list[Library]:
    return [library for name, library in _LIBRARIES.items() if is_on(chosen.get(name, ""))]


def for_host(all_options: Mapping[str, str]) -> dict[str, str]:
    """Without the options that only the HIP back end reads, so that they rebuild only that."""
    device_only = ("CMAKE_HIP_", "GGML_HIP_", "GGML_CUDA_")
    return {k: v for k, v in all_options.items() if not k.startswith(device_only)}


def cpu_backends(choice: str) -> tuple[dict[str, str], tuple[str, ...]]:
    """The CMake options and goals for a choice of CPU back ends."""
    if choice == "native":
        # GGML_NATIVE would keep the builder's CPU out of the key, and cannot load dynamically.
        flags = Path("/proc/cpuinfo").read_text().split()
        named = {name: "ON" if flag in flags else "OFF" for name, flag in INSTRUCTION_SETS.items()}
        return {"GGML_CPU": "ON", **named}, ("ggml-cpu",)
    goals = ("ggml",) if choice == "all" else ("ggml-cpu-sse42", "ggml-cpu-haswell")
    return {"GGML_CPU": "ON", "GGML_CPU_ALL_VARIANTS": "ON"}, goals
