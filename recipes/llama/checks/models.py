"""The Llamas with random weights that the checks run."""

from pathlib import Path

from buildkit.support import files, home, progress

from .shape import Shape

_TINY = Shape("tiny-2", 512, 1024, 4, 2, ("Q4_K", "Q8_0", "Q6_K", "Q4_0", "F16"))
_FOR_SPEED = Shape("speed-1", 4096, 14336, 32, 8, ("Q4_K",) * 4)


def tiny() -> Path:
    """13 MB, with a layer in each common type. Any CPU can run it deep into the context."""
    return _generated(_TINY)


def for_speed() -> Path:
    """490 MB: four layers shaped like Llama 8B's, which take the kernels that real models take."""
    return _generated(_FOR_SPEED)


def _generated(shape: Shape) -> Path:
    model = home.folder("models") / f"{shape.name}.gguf"
    if not model.exists():
        from . import random_llama

        with progress.step(f"Generating {model.name}"), files.atomically(model) as draft:
            random_llama.write(shape, draft)
    return model
