"""What the projects built on ggml have in common."""

from collections.abc import Mapping
from pathlib import Path

from buildkit.errors import InputError
from buildkit.recipe import Option
from buildkit.request import is_on, merged

CPU_OPTION = Option(
    "CPU back ends: x86-64-v2 and AVX2, this machine's, or all of ggml's.",
    "portable",
    ("portable", "native", "all"),
)

BACKENDS_IN_BIN = (("bin/libggml-base.so", "lib"), ("bin/libggml-*.so", "bin"))
"""ggml looks for its back ends beside the program."""

_DEFAULTS = {
    "GGML_CCACHE": "OFF",  # buildkit sets up its own
    "GGML_OPENMP": "OFF",  # ggml's thread pool needs no further library
}
_REQUIRED = {"BUILD_SHARED_LIBS": "ON", "GGML_BACKEND_DL": "ON", "GGML_NATIVE": "OFF"}
# ggml's option for each instruction set, and its name in /proc/cpuinfo.
_INSTRUCTION_SETS = {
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


def options(ours: Mapping[str, str], defines: Mapping[str, str]) -> dict[str, str]:
    """A project's CMake options with the user's on top, and with no back end switched on yet."""
    for name, value in defines.items():
        needed = {**_REQUIRED, "GGML_HIP": "ON", "GGML_CPU": "ON"}.get(name)
        if name in (*_INSTRUCTION_SETS, "GGML_CPU_ALL_VARIANTS") or (
            name == "GGML_NATIVE" and is_on(value)
        ):
            raise InputError(f"buildkit sets {name} itself.", "Use --cpu native or --cpu all.")
        if needed and is_on(value) != is_on(needed):
            raise InputError(f"buildkit needs {name}={needed}.", "Leave that option out.")
    no_backends = {"GGML_HIP": "OFF", "GGML_CPU": "OFF"}
    return merged({**_DEFAULTS, **ours}, defines) | _REQUIRED | no_backends


def for_host(all_options: Mapping[str, str]) -> dict[str, str]:
    """Without the options that only the HIP back end reads, so that they rebuild only that."""
    device_only = ("CMAKE_HIP_", "GGML_HIP_", "GGML_CUDA_")
    return {k: v for k, v in all_options.items() if not k.startswith(device_only)}


def cpu_backends(choice: str) -> tuple[dict[str, str], tuple[str, ...]]:
    """The CMake options and goals for a choice of CPU back ends."""
    if choice == "native":
        # GGML_NATIVE would keep the builder's CPU out of the key, and cannot load dynamically.
        flags = Path("/proc/cpuinfo").read_text().split()
        named = {name: "ON" if flag in flags else "OFF" for name, flag in _INSTRUCTION_SETS.items()}
        return {"GGML_CPU": "ON", **named}, ("ggml-cpu",)
    goals = ("ggml",) if choice == "all" else ("ggml-cpu-sse42", "ggml-cpu-haswell")
    return {"GGML_CPU": "ON", "GGML_CPU_ALL_VARIANTS": "ON"}, goals
