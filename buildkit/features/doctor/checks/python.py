"""Whether a Python environment's torch, bitsandbytes and Triton fit the card and each other."""

import re
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path

from buildkit.features.doctor import code
from buildkit.features.doctor.finding import Finding
from buildkit.toolchain.model import version_numbers
from buildkit.torch.environment import Environment

_INSTALL_TORCH = "Install the ROCm torch for this card with `buildkit stack torch --install`."
_ROCM_TRITONS = ("pytorch-triton-rocm", "triton-rocm")
_TRITON_PIN = re.compile(r"([\w-]*triton[\w-]*) ?\(?==([\w.+]+)")
_BNB_WITH_FALLBACK = (0, 50)


def check(
    python: Environment, targets: Sequence[str], variables: Mapping[str, str]
) -> Iterator[Finding]:
    if not python.torch:
        yield Finding("torch-missing", f"{python.python} has no torch.", _INSTALL_TORCH, "warning")
    elif python.cuda and not python.hip:
        yield Finding(
            "torch-replaced-by-cuda",
            f"torch {python.torch} is a CUDA build, and cannot use an AMD GPU.",
            f"{_INSTALL_TORCH} `buildkit stack requirements` keeps pip from replacing it again.",
        )
    elif not python.hip:
        yield Finding("torch-cpu-only", f"torch {python.torch} is a CPU build.", _INSTALL_TORCH)
    else:
        site = python.library_dirs[0].parents[1]
        yield from _torch_code(python, targets)
        yield from _bitsandbytes(python, site, targets, variables.get("BNB_ROCM_VERSION"))
        yield from _triton(python, site)


def _torch_code(python: Environment, targets: Sequence[str]) -> Iterator[Finding]:
    libraries = python.library_dirs[0]
    lacking = set(code.lacking(libraries / "libtorch_hip.so", targets))
    # A wheel may have torch's own kernels for a card, and still abort in its rocBLAS.
    tensile = (path.name for lib in python.library_dirs for path in lib.glob("rocblas/library/*"))
    device_packages = (name for name in python.packages if "-device-gfx" in name)
    for served in (code.named_in(tensile), code.named_in(device_packages)):
        lacking |= set(targets) - served if served else set()
    if lacking:
        yield Finding(
            "torch-lacks-target",
            f"torch {python.torch} has no code for {', '.join(sorted(lacking))}. It may list the "
            "card, but will abort at the first kernel or matrix product.",
            _INSTALL_TORCH,
        )


def _bitsandbytes(
    python: Environment, site: Path, targets: Sequence[str], override: str | None
) -> Iterator[Finding]:
    folder, version = site / "bitsandbytes", python.packages.get("bitsandbytes")
    if not version or not folder.is_dir():
        return
    rebuild = f"Build one that fits with `buildkit bitsandbytes --python {python.python}`."
    major, minor = version_numbers(python.hip or "")[:2]
    name = f"libbitsandbytes_rocm{override or f'{major}{minor}'}.so"
    candidates = [folder / name, folder / "libbitsandbytes_hip.so"]
    if not override and version_numbers(version) >= _BNB_WITH_FALLBACK:
        candidates += sorted(folder.glob(f"libbitsandbytes_rocm{major}*.so"))
    if not (library := next((path for path in candidates if path.exists()), None)):
        present = ", ".join(sorted(path.name for path in folder.glob("libbitsandbytes_rocm*.so")))
        yield Finding(
            "bnb-version-mismatch",
            f"bitsandbytes {version} will look for {name}, but has {present or 'no ROCm library'}.",
            f"Unset BNB_ROCM_VERSION. {rebuild}" if override else rebuild,
        )
    elif lacking := code.lacking(library, targets):
        cause = f"bitsandbytes {version} has no code for {', '.join(lacking)} in {library.name}."
        yield Finding("bnb-lacks-target", cause, rebuild)


def _triton(python: Environment, site: Path) -> Iterator[Finding]:
    torches = metadata.distributions(name="torch", path=[str(site)])
    pins = (_TRITON_PIN.match(line) for torch in torches for line in torch.requires or ())
    pin = next(filter(None, pins), None)
    for_rocm = [name for name in _ROCM_TRITONS if name in python.packages]
    if for_rocm and "triton" in python.packages:
        cause = f"Both triton and {for_rocm[0]} are installed, and overwrite each other's files."
    elif (
        pin and python.triton and version_numbers(python.triton)[:2] != version_numbers(pin[2])[:2]
    ):
        cause = f"Triton is {python.triton}, but torch {python.torch} needs {pin[1]} {pin[2]}."
    else:
        return
    yield Finding(
        "triton-mismatch",
        cause,
        f"`pip uninstall {' '.join(['triton', *for_rocm])}`, "
        "then `buildkit stack torch --install`.",
        "warning",
    )
