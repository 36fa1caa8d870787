"""The models that the checks run: the user's own, or Llamas with random weights."""

import re
from dataclasses import dataclass
from pathlib import Path

from buildkit.errors import InputError
from buildkit.support import files, home, progress

_PART = re.compile(r"(.+)-(\d{5})-of-(\d{5})\.gguf")


@dataclass(frozen=True)
class Shape:
    name: str
    """History compares speeds by model, so a change to a model needs a new name."""
    width: int
    feed_forward: int
    heads: int
    kv_heads: int
    layers: tuple[str, ...]
    """The type of each layer's weights."""


_TINY = Shape("tiny-2", 512, 1024, 4, 2, ("Q4_K", "Q8_0", "Q6_K", "Q4_0", "F16"))
_FOR_SPEED = Shape("speed-1", 4096, 14336, 32, 8, ("Q4_K",) * 4)


def tiny() -> Path:
    """13 MB, with a layer in each common type. Any CPU can run it deep into the context."""
    return _generated(_TINY)


def for_speed() -> Path:
    """490 MB: four layers shaped like Llama 8B's, which take the kernels that real models take."""
    return _generated(_FOR_SPEED)


def users(name: str | Path) -> Path:
    """The GGUF that the user named, or its first part. Raises `InputError` for anything else."""
    path = Path(name).expanduser().absolute()
    if part := _PART.fullmatch(path.name):
        path = path.with_name(f"{part[1]}-00001-of-{part[3]}.gguf")
    for each in (path, *other_parts(path)):
        try:
            with each.open("rb") as stream:
                magic = stream.read(4)
        except OSError as error:
            raise InputError(
                f"Cannot read the model {each}: {error.strerror}.", "Name a GGUF on this machine."
            ) from error
        if magic != b"GGUF":
            raise InputError(f"{each} is not a GGUF file.", "Check that its download finished.")
    return path


def other_parts(model: Path) -> list[Path]:
    """The files after the first of a model that is split into several."""
    if not (part := _PART.fullmatch(model.name)):
        return []
    numbers = range(2, int(part[3]) + 1)
    return [model.with_name(f"{part[1]}-{number:05}-of-{part[3]}.gguf") for number in numbers]


def _generated(shape: Shape) -> Path:
    model = home.folder("models") / f"{shape.name}.gguf"
    if not model.exists():
        from . import random_llama

        with progress.step(f"Generating {model.name}"), files.atomically(model) as draft:
            random_llama.write(shape, draft)
    return model
