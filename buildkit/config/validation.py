"""The `[validate]` table."""

import re
import shlex
from dataclasses import dataclass, field

Hook = str | tuple[str, ...]
"""A command: a list of words, or text that is split as a shell would split it."""

_RANGES = {
    "depth": (256, 65_536),
    "max_temperature": (30, 120),
    "memory_bandwidth": (1, 100_000),
    "ops_seconds": (1, 86_400),
    "time_limit": (1, 86_400),
}


@dataclass(frozen=True)
class Validate:
    model: str | None = None
    """A GGUF to measure and serve. Without one, a generated model is used."""
    all_ops: bool = False
    ops_seconds: int = 120
    """After this long, no further group of operations is started."""
    depth: int = 8192
    """How many tokens deep the GPU is compared with the CPU."""
    time_limit: int = 600
    """Seconds after which a program counts as hung."""
    max_temperature: int | None = None
    """In °C, for every sensor whose own critical temperature is not lower."""
    memory_bandwidth: int | None = None
    """In GB/s, for a card that buildkit has no figure for."""
    stop_hook: Hook = ()
    """Frees a busy card."""
    start_hook: Hook = ()
    """Undoes `stop_hook`."""
    emulate: bool = True
    """Whether a build that meets no card tries a virtual one."""
    env: dict[str, str | int] = field(default_factory=dict)
    """Variables for the programs under test. ROCR_VISIBLE_DEVICES and its like choose the cards."""

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not least <= value <= most:
                raise ValueError(f"{name} must be between {least} and {most}")
        if words(self.start_hook) and not words(self.stop_hook):
            raise ValueError("start_hook runs only after stop_hook, which is not set")
        words(self.stop_hook)  # an unclosed quote must show now, not when a card is busy
        for name, content in self.variables.items():
            if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name) or "\0" in content:
                raise ValueError(f"env has {name!r}, which cannot be an environment variable")

    @property
    def variables(self) -> dict[str, str]:
        """`env` as text: people write HSA_XNACK = 1 without quotes."""
        return {name: str(value) for name, value in self.env.items()}


def words(hook: Hook) -> list[str]:
    return shlex.split(hook) if isinstance(hook, str) else list(hook)
