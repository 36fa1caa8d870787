"""Where rocBLAS keeps its GPU code: in Tensile files, and in the library or its .kpack files."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from buildkit import files
from buildkit.toolchain.model import Rocm

_TARGET = re.compile(r"(?<![a-z0-9])gfx[0-9a-f]{3,4}(?![a-z0-9])")


def library(rocm: Rocm) -> Path | None:
    return rocm.library("librocblas.so")


def tensile_folder(rocm: Rocm) -> Path | None:
    """AMD's `rocblas/library` or Debian's `rocblas/<version>/library`, beside the library."""
    for folder in _homes(rocm):
        versioned = sorted(folder.glob("rocblas/*/library"), reverse=True)
        for candidate in (folder / "rocblas/library", *versioned):
            if candidate.is_dir():
                return candidate
    return None


def tensile_files(rocm: Rocm, targets: Sequence[str]) -> list[tuple[Path, str]]:
    """What rocBLAS reads for these targets, each with its path below the Tensile folder."""
    folder = tensile_folder(rocm)
    return _for_targets(files.walk(folder), folder, targets) if folder else []


def kpack_files(rocm: Rocm, targets: Sequence[str]) -> list[tuple[Path, str]]:
    """The libraries' own GPU code, each file with its path from the ROCm library folder."""
    return [pair for lib in _homes(rocm)[:1] for pair in _for_targets(_kpacks(lib), lib, targets)]


def _homes(rocm: Rocm) -> list[Path]:
    found = library(rocm)
    return list(dict.fromkeys([found.parent, found.resolve().parent])) if found else []


def _kpacks(lib: Path) -> list[Path]:
    return sorted([*lib.glob(".kpack/*.kpack"), *lib.glob("../.kpack/*.kpack")])


def _for_targets(
    paths: Iterable[Path], folder: Path, targets: Sequence[str]
) -> list[tuple[Path, str]]:
    wanted = {target.partition(":")[0] for target in targets}
    named = ((path, str(path.relative_to(folder))) for path in paths)
    return [(path, name) for path, name in named if wanted.issuperset(_TARGET.findall(name))]
