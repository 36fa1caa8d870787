"""How a model is run: the settings that llama-bench, llama-perplexity and llama-server share."""

from dataclasses import dataclass
from typing import Literal

ALL_LAYERS = ("-ngl", "999")


@dataclass(frozen=True)
class RunSettings:
    """None leaves a setting at llama.cpp's default. Every layer is always offloaded."""

    batch: int | None = None
    ubatch: int | None = None
    flash_attention: bool | None = None
    split_mode: Literal["none", "layer", "row", "tensor"] | None = None
    devices: tuple[str, ...] = ()
    """ggml's names, such as ROCm0. Empty for all of the rig's."""

    def flags(self, *, for_bench: bool = False) -> list[str]:
        """For llama-server and its kin. llama-bench spells two of them in its own way."""
        on, off, separator = ("1", "0", "/") if for_bench else ("on", "off", ",")
        values = {
            "-b": self.batch,
            "-ub": self.ubatch,
            "-fa": {True: on, False: off, None: None}[self.flash_attention],
            "-sm": self.split_mode,
            "-dev": separator.join(self.devices),
        }
        return [word for flag, value in values.items() if value for word in (flag, str(value))]

    def __str__(self) -> str:
        return " ".join(self.flags())
