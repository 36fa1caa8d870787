"""Which GPUs a HIP program sees: ROCr filters them first, then HIP filters what is left."""

import re
from collections.abc import Mapping, Sequence

from buildkit.gpu.model import Gpu

ROCR = "ROCR_VISIBLE_DEVICES"
_HIP = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


def visible(gpus: Sequence[Gpu], environment: Mapping[str, str]) -> list[Gpu]:
    """The GPUs that remain of all of a machine's, in the order that the variables give them."""
    remaining = list(gpus)
    for name, value in filters(environment).items():
        remaining = _select(remaining, value, is_rocr=name == ROCR)
    return remaining


def only(gpus: Sequence[Gpu]) -> dict[str, str]:
    """Variables that hide every other GPU, whichever of them the user has set."""
    return {
        ROCR: ",".join(gpu.uuid or str(gpu.index) for gpu in gpus),
        # HIP filters what ROCr has left, so the user's own list would now mean other cards.
        _HIP[0]: ",".join(map(str, range(len(gpus)))),
    }


def filters(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables in force, in the order that they apply. HIP reads only one of its two."""
    hip = [name for name in _HIP if name in environment][:1]
    return {name: environment[name] for name in (ROCR, *hip) if name in environment}


def _select(gpus: list[Gpu], value: str, is_rocr: bool) -> list[Gpu]:
    """Both runtimes keep what came before the first entry that they cannot use."""
    numbered = {gpu.index if is_rocr else place: gpu for place, gpu in enumerate(gpus)}
    chosen: list[Gpu] = []
    for entry in value.split(","):
        gpu = _named(numbered, entry.strip() if is_rocr else entry)  # HIP forgives no spaces
        if gpu is None or (gpu in chosen and is_rocr):
            break
        if gpu not in chosen:
            chosen.append(gpu)
    return chosen


def _named(gpus: Mapping[int, Gpu], entry: str) -> Gpu | None:
    if re.fullmatch("[0-9]{1,9}", entry):
        return gpus.get(int(entry))
    if re.fullmatch("GPU-[0-9a-f]+", entry, re.IGNORECASE):
        start = entry.lower()
        matches = [gpu for gpu in gpus.values() if (gpu.uuid or "").lower().startswith(start)]
        return matches[0] if len(matches) == 1 else None
    return None
