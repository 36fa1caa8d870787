"""Build llama.cpp for an NVIDIA card: once as it is, and once with each of a few faults.

    python -m ci.gpu_trial.build TREE OUT

TREE is a copy of llama.cpp's source. Each fault is put into one of its files, which costs one
compile and one link, and is taken out again. OUT gets a folder for each build.
"""

import argparse
import subprocess
from dataclasses import dataclass
from pathlib import Path

from buildkit.support import files

PROGRAMS = ("llama-bench", "llama-perplexity", "llama-server", "test-backend-ops")
OPTIONS = {
    "CMAKE_BUILD_RPATH_USE_ORIGIN": "ON",
    "CMAKE_BUILD_TYPE": "Release",
    "CMAKE_CUDA_ARCHITECTURES": "native",
    "GGML_BACKEND_DL": "ON",
    "GGML_CUDA": "ON",
    "GGML_CUDA_FA_QUANTS": "f16-f16;q8_0-q8_0",
    "GGML_CUDA_NCCL": "OFF",
    "GGML_NATIVE": "OFF",
    "GGML_OPENMP": "OFF",
    "LLAMA_BUILD_APP": "OFF",
    "LLAMA_BUILD_EXAMPLES": "OFF",
    "LLAMA_OPENSSL": "OFF",
    "LLAMA_USE_PREBUILT_UI": "OFF",
}


@dataclass(frozen=True)
class Fault:
    file: str
    right: str
    wrong: str


FAULTS = {
    # Every normalisation is 1% too large.
    "wrong": Fault("norm.cu", "rsqrtf(", "1.01f * rsqrtf("),
    # Positions wrap around at 4096, so a short prompt shows nothing.
    "wrong-deep": Fault("rope.cu", "pos[i2]*", "(pos[i2] % 4096)*"),
    # Every normalisation idles for 10,000 cycles. Its results stay right.
    "slow": Fault(
        "norm.cu",
        "ggml_cuda_pdl_sync();",
        "ggml_cuda_pdl_sync(); for (auto end = clock64() + 10000; clock64() < end;) {}",
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("-D", action="append", default=[], help="a further CMake option")
    arguments = parser.parse_args()
    tree, out, build = arguments.tree, arguments.out, arguments.tree / "build"

    options = [f"{name}={value}" for name, value in OPTIONS.items()] + arguments.D
    _cmake("-S", tree, "-B", build, "-G", "Ninja", *(f"-D{each}" for each in options))
    _cmake("--build", build, "--target", "ggml", *PROGRAMS)
    files.copy_tree(build / "bin", out / "good/bin")
    for name, fault in FAULTS.items():
        source = tree / "ggml/src/ggml-cuda" / fault.file
        original = source.read_text()
        if fault.right not in original:
            raise SystemExit(f"{source} no longer has {fault.right!r}: adapt the fault {name}.")
        try:
            source.write_text(original.replace(fault.right, fault.wrong))
            _cmake("--build", build, "--target", "ggml-cuda")
        finally:
            source.write_text(original)
        files.copy_tree(build / "bin", out / name / "bin")


def _cmake(*arguments: str | Path) -> None:
    subprocess.run(["cmake", *arguments], check=True)


if __name__ == "__main__":
    main()
