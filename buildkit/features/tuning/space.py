"""The setups to try: other builds first, then the recipe's run settings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from buildkit.validate.benchmark import Dimension, RunOptions


@dataclass(frozen=True)
class Setup:
    """A build, and how it is run."""

    variant: str = ""
    """Empty for the build that is being tuned."""
    settings: RunOptions | None = None

    @property
    def flags(self) -> list[str]:
        return self.settings.flags() if self.settings else []

    def __str__(self) -> str:
        build = [f"[{self.variant}]"] if self.variant else []
        return " ".join([*build, *self.flags]) or "defaults"


Stage = Callable[[Setup], Sequence[Setup]]
"""The alternatives to the best setup so far."""


def stages(dimensions: Sequence[Dimension], variants: Sequence[Setup] = ()) -> list[Stage]:
    def along(dimension: Dimension) -> Stage:
        return lambda best: [replace(best, settings=each) for each in dimension(best.settings)]

    def builds(best: Setup) -> list[Setup]:
        changed = [Setup(each.variant, _on_top(best.settings, each.settings)) for each in variants]
        # Where a variant needs a setting, the setting alone may be what helps.
        controls = [Setup(settings=each.settings) for each in changed]
        return [setup for setup in dict.fromkeys([*changed, *controls]) if setup != best]

    return [builds, *map(along, dimensions)]


def _on_top(settings: Any, needed: Any) -> Any:
    if not (settings and needed):
        return settings or needed
    return replace(settings, **{name: value for name, value in vars(needed).items() if value})
