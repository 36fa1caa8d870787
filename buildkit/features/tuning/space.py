"""What can be tuned, one dimension after another."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from buildkit_recipes.llama.checks.settings import RunSettings

# The likeliest gains come first, in case the time runs out.
_UBATCHES = (1024, 2048, 256, 4096, 128)
_BATCHES = (4096, 1024, 512)
_DEFAULT_UBATCH, _DEFAULT_BATCH = 512, 2048


@dataclass(frozen=True)
class Setup:
    """A build, and how it is run."""

    variant: str = ""
    """Empty for the build that is being tuned."""
    settings: RunSettings = field(default_factory=RunSettings)

    def __str__(self) -> str:
        build = f"[{self.variant}]" if self.variant else ""
        return f"{build} {self.settings}".strip() or "defaults"


Dimension = Callable[[Setup], Sequence[Setup]]
"""The alternatives to the best setup so far."""


def dimensions(prompt: int, cards: int, variants: Sequence[Setup] = ()) -> list[Dimension]:
    """No batch is larger than the prompt: it would run as a smaller one does."""

    def ubatches(best: Setup) -> list[Setup]:
        return [
            _with(best, ubatch=size, batch=size if size > _DEFAULT_BATCH else None)
            for size in _UBATCHES
            if size <= prompt and min(prompt, _DEFAULT_UBATCH) != size
        ]

    def batches(best: Setup) -> list[Setup]:
        least = best.settings.ubatch or _DEFAULT_UBATCH
        as_now = min(prompt, best.settings.batch or _DEFAULT_BATCH)
        return _each(best, "batch", (n for n in _BATCHES if least <= n <= prompt and n != as_now))

    # Where a variant needs a setting, the setting alone may be what helps.
    controls = [Setup(settings=each.settings) for each in variants if each.settings.flags()]
    return [
        lambda best: [*variants, *controls],
        ubatches,
        lambda best: _each(best, "flash_attention", (False, True)),
        lambda best: _each(best, "split_mode", ("none", "row", "tensor") if cards > 1 else ()),
        batches,
    ]


def _with(setup: Setup, **changes: Any) -> Setup:
    return replace(setup, settings=replace(setup.settings, **changes))


def _each(best: Setup, name: str, values: Iterable[object]) -> list[Setup]:
    return [setup for value in values if (setup := _with(best, **{name: value})) != best]
