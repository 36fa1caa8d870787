"""Whether an installed bitsandbytes fits its torch and the machine's GPUs."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from buildkit.gpu.model import Gpu
from buildkit.gpu.visibility import ROCR
from buildkit.toolchain.model import version_numbers
from buildkit.torch.installation import Installation, Misfit

_FIRST_TO_TAKE_ANOTHER_MINOR_VERSION = (0, 50)


def diagnose(found: Installation) -> Iterator[Misfit]:
    folder, version = found.environment.site / "bitsandbytes", found.version
    if not folder.is_dir():
        return
    rebuild = (
        f"Build one that fits with `buildkit bitsandbytes --python {found.environment.python}`."
    )
    override = found.variables.get("BNB_ROCM_VERSION")
    sought = _sought(found, folder, override)
    if not (library := next((path for path in sought if path.exists()), None)):
        present = ", ".join(sorted(path.name for path in folder.glob("libbitsandbytes_rocm*.so")))
        yield Misfit(
            "bnb-version-mismatch",
            f"bitsandbytes {version} will look for {sought[0].name}, "
            f"but has {present or 'no ROCm library'}.",
            f"Unset BNB_ROCM_VERSION. {rebuild}" if override else rebuild,
        )
    elif lacking := found.lacking(library, found.targets):
        cause = f"bitsandbytes {version} has no code for {', '.join(lacking)} in {library.name}."
        yield Misfit("bnb-lacks-target", cause, rebuild)
    elif not found.variables.get("HSA_OVERRIDE_GFX_VERSION"):
        strangers = found.lacking(library, {gpu.arch for gpu in found.gpus})
        if misfit := beside_another_gpu(found.gpus, strangers):
            yield misfit


def beside_another_gpu(gpus: Sequence[Gpu], strangers: Iterable[str]) -> Misfit | None:
    """HIP 6 loads none of a library's code if it has none for one of the GPUs, used or not."""
    strangers = sorted(set(strangers))
    served = [gpu for gpu in gpus if gpu.arch not in strangers]
    if not (strangers and served):
        return None
    shown = ",".join(gpu.uuid or str(gpu.index) for gpu in served)
    every = ",".join(sorted({gpu.arch for gpu in gpus}))
    return Misfit(
        "bnb-beside-another-gpu",
        f"bitsandbytes has no code for the {' and '.join(strangers)} in this machine, and so can "
        f'abort with "Module not initialized" even on the {served[0].arch}.',
        f"Before Python starts, `export {ROCR}={shown}`. Or build it with --arch {every}.",
    )


def _sought(found: Installation, folder: Path, override: str | None) -> list[Path]:
    major, minor = version_numbers(found.environment.hip or "")[:2]
    names = [f"libbitsandbytes_rocm{override or f'{major}{minor}'}.so", "libbitsandbytes_hip.so"]
    paths = [folder / name for name in names]
    if not override and version_numbers(found.version) >= _FIRST_TO_TAKE_ANOTHER_MINOR_VERSION:
        paths += sorted(folder.glob(f"libbitsandbytes_rocm{major}*.so"))
    return paths
