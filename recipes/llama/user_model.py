"""The GGUF that the user names."""

import re
from pathlib import Path

from buildkit.errors import InputError
from buildkit.machines.runner import Runner

_PART = re.compile(r"(.+)-(\d{5})-of-(\d{5})\.gguf")


def find(name: str | Path) -> Path:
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


def place(model: Path, runner: Runner) -> Path:
    """Its path on the machine where programs run."""
    return runner.place(model, *other_parts(model))
