"""A digest of the code of checks, so that a result is not kept once its check has changed."""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from buildkit.support import files

_SOURCES = (".py", ".toml", ".c", ".cpp", ".h", ".hip")


def digest(checkers: Iterable[Callable[..., object]], *folders: Path) -> str:
    """Of these functions with the helpers and data beside them, and of further folders."""
    places = {Path(__file__).parent, *folders, *map(_home_of, checkers)}
    paths = {path for place in places for path in _sources(place)}
    return files.digest(sorted(map(files.sha256, paths)))


def _home_of(checker: Callable[..., object]) -> Path:
    """Its package's folder, or only its file where that stands alone or among other recipes."""
    function = getattr(checker, "func", checker)  # a functools.partial
    module = sys.modules.get(function.__module__)
    name = getattr(module, "__file__", None) or function.__code__.co_filename
    package = getattr(module, "__package__", None)
    return Path(name).parent if package and package != "buildkit_recipes" else Path(name)


def _sources(place: Path) -> list[Path]:
    paths = files.walk(place) if place.is_dir() else [place]
    return [path for path in paths if path.suffix in _SOURCES and path.is_file()]
