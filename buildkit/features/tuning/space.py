"""The setups to try: other builds first, then the recipe's run settings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from buildkit.validate.benchmark import Dimension, Settings


@dataclass(frozen=True)
class Setup:
    """A build, and how it is run."""

    variant: str = ""
    """Empty for the build that is being tuned."""
    settings: Settings | None = None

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

    # Where a variant needs a setting, the setting alone may be what helps.
    controls = [Setup(settings=each.settings) for each in variants if each.settings]
    return [lambda best: [*variants, *controls], *map(along, dimensions)]
