"""What `tune` may try: run settings, one dimension after another, and build options."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from buildkit.validate.benchmark import Dimension, Switch

from .checks.settings import RunSettings

SWITCHES = {
    "mmq": Switch("GGML_CUDA_FORCE_MMQ"),
    "graphs": Switch("GGML_HIP_GRAPHS", on_by_default=True),
    "peer-copy": Switch("GGML_CUDA_NO_PEER_COPY", needs_several_cards=True),
    "rccl": Switch(
        "GGML_HIP_RCCL", needs_several_cards=True, settings=RunSettings(split_mode="tensor")
    ),
}

# The likeliest gains come first, in case the time runs out.
_UBATCHES = (1024, 2048, 256, 4096, 128)
_BATCHES = (4096, 1024, 512)
_DEFAULT_UBATCH, _DEFAULT_BATCH = 512, 2048
_DEFAULTS = RunSettings()


def dimensions(prompt: int, cards: int) -> list[Dimension]:
    """No batch is larger than the prompt: it would run as a smaller one does."""

    def ubatches(best: RunSettings | None) -> list[RunSettings]:
        return [
            replace(best or _DEFAULTS, ubatch=size, batch=size if size > _DEFAULT_BATCH else None)
            for size in _UBATCHES
            if size <= prompt and min(prompt, _DEFAULT_UBATCH) != size
        ]

    def batches(best: RunSettings | None) -> list[RunSettings]:
        best = best or _DEFAULTS
        least, as_now = best.ubatch or _DEFAULT_UBATCH, min(prompt, best.batch or _DEFAULT_BATCH)
        return _each(best, "batch", (n for n in _BATCHES if least <= n <= prompt and n != as_now))

    return [
        ubatches,
        lambda best: _each(best, "flash_attention", (False, True)),
        lambda best: _each(best, "split_mode", ("none", "row", "tensor") if cards > 1 else ()),
        batches,
    ]


def _each(best: RunSettings | None, name: str, values: Iterable[Any]) -> list[RunSettings]:
    changed = (replace(best or _DEFAULTS, **{name: value}) for value in values)
    return [settings for settings in changed if settings != best]
