"""The memory that a run took, by the buffers in its verbose log."""

import re
from collections.abc import Sequence

from .checks import readers

_BUFFER = re.compile(r"(\S+) +(model|KV|RS|compute) buffer size = *(\d{1,9}(?:\.\d+)?) MiB")
_NEW_MODEL = "loaded meta data with"
_NEW_CONTEXT = "constructing llama_context"


def taken(log: str, devices: Sequence[str], *, at_once: bool) -> int:
    """The bytes on these devices, or on the CPU if none is named.

    A server holds its contexts `at_once`. llama-bench makes one for each test, in turn.
    """
    real_load = log.rpartition(_NEW_MODEL)[2]  # trial loads come first
    weights, *contexts = (_mib(part, devices) for part in real_load.split(_NEW_CONTEXT))
    return int((weights + (sum(contexts) if at_once else max(contexts, default=0))) * 2**20)


def _mib(log: str, devices: Sequence[str]) -> float:
    sizes: dict[tuple[str, str], float] = {}
    for place, kind, mib in _BUFFER.findall(log):
        if shares := sum(readers.is_on(device, place) for device in devices) if devices else 1:
            # A model may have several caches, but its compute buffer is reported again and again.
            earlier = 0 if kind == "compute" else sizes.get((place, kind), 0)
            sizes[place, kind] = earlier + shares * float(mib)
    return sum(sizes.values())
