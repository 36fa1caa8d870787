"""What `tune` may try: run settings, one dimension after another, and build options."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from buildkit.validate.benchmark import Dimension, Switch

from .checks.settings import RunSettings

SWITCHES = {
    "max-ilp": Switch("CMAKE_HIP_FLAGS", flag="-mllvm -amdgpu-sched-strategy=max-ilp"),
    "mmq": Switch("GGML_CUDA_FORCE_MMQ"),
    "graphs": Switch("GGML_HIP_GRAPHS", on_by_default=True),
    "peer-copy": Switch("GGML_CUDA_NO_PEER_COPY", needs_several_cards=True),
    "rccl": Switch(
        "GGML_HIP_RCCL",
        needs_several_cards=True,
        settings=RunSettings(split_mode="tensor"),
        needs_library=True,
    ),
}
MTP = "draft-mtp"
"""Speculative decoding with the drafting layers that some models carry."""

# The likeliest gains come first, in case the time runs out.
_UBATCHES = (1024, 2048, 512, 256, 4096, 128)
_BATCHES = (4096, 2048, 1024, 512)
_DRAFT_LENGTHS = (2, 3, 5)
_DEFAULT_UBATCH, _DEFAULT_BATCH = 512, 2048
_DEFAULTS = RunSettings()
_BITS = {"f32": 32, "f16": 16, "bf16": 16, "q8_0": 8.5, "q5_1": 6, "q5_0": 5.5, "q4_1": 5}
_FEWEST_BITS = 4.5  # of q4_0 and iq4_nl


def dimensions(prompt: int, cards: int) -> list[Dimension]:
    """No batch is larger than the prompt: it would run as a smaller one does."""

    def ubatches(best: RunSettings | None) -> list[RunSettings]:
        best = best or _DEFAULTS
        batch, as_now = best.batch or _DEFAULT_BATCH, min(prompt, best.ubatch or _DEFAULT_UBATCH)
        return [
            replace(best, ubatch=size, batch=size if size > batch else best.batch)
            for size in _UBATCHES
            if size <= prompt and size != as_now
        ]

    def batches(best: RunSettings | None) -> list[RunSettings]:
        best = best or _DEFAULTS
        least, as_now = best.ubatch or _DEFAULT_UBATCH, min(prompt, best.batch or _DEFAULT_BATCH)
        return _each(best, "batch", (n for n in _BATCHES if least <= n <= prompt and n != as_now))

    def splits(best: RunSettings | None) -> list[RunSettings]:
        as_now = (best or _DEFAULTS).split_mode or "layer"
        modes = ("layer", "none", "row", "tensor") if cards > 1 else ()
        return _each(best, "split_mode", (mode for mode in modes if mode != as_now))

    return [ubatches, _attentions, splits, batches]


def drafts(best: RunSettings | None) -> list[RunSettings]:
    """No alternatives if the owner has chosen another kind of speculation."""
    best = best or _DEFAULTS
    if best.speculation not in (None, MTP):
        return []
    tried = [replace(best, speculation=MTP, draft_length=length) for length in _DRAFT_LENGTHS]
    tried.append(replace(best, speculation=None, draft_length=None))
    return [settings for settings in tried if settings != best]


def costs(before: RunSettings | None, after: RunSettings | None) -> list[str]:
    before, after = before or _DEFAULTS, after or _DEFAULTS
    found = []
    growth = _cache_bits(after) / _cache_bits(before)
    if growth > 1:
        found.append(f"The KV cache is {growth:.1f} times as large: check that your -c still fits.")
    if growth < 1:
        found.append("The KV cache is rounded to 8 bits, which loses a little accuracy.")
    if after.flash_attention is False and before.flash_attention is not False:
        found.append("Without flash attention, memory use grows much faster with the context.")
    if after.split_mode == "none" and before.split_mode != "none":
        found.append("The model and its whole context must fit on one card.")
    if after.speculation and not before.speculation:
        found.append(
            "Drafting loses no accuracy, but can slow prompts, and its gain varies with the text."
        )
    return found


def caches(best: RunSettings | None) -> list[RunSettings]:
    """Not below 8 bits: speed is no reason to accept that loss."""
    best = best or _DEFAULTS
    kinds = (None,) if best.flash_attention is False else (None, "q8_0")
    tried = (replace(best, key_cache=kind, value_cache=kind) for kind in kinds)
    return [settings for settings in tried if _cache_bits(settings) != _cache_bits(best)]


def _attentions(best: RunSettings | None) -> list[RunSettings]:
    is_needed = _bits((best or _DEFAULTS).value_cache) < _bits("f16")
    return _each(best, "flash_attention", () if is_needed else (False, True))


def _cache_bits(settings: RunSettings) -> float:
    return _bits(settings.key_cache) + _bits(settings.value_cache)


def _bits(kind: str | None) -> float:
    return _BITS.get(kind or "f16", _FEWEST_BITS)


def _each(best: RunSettings | None, name: str, values: Iterable[Any]) -> list[RunSettings]:
    changed = (replace(best or _DEFAULTS, **{name: value}) for value in values)
    return [settings for settings in changed if settings != best]
