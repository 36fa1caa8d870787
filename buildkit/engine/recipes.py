"""Finding recipes."""

from buildkit.errors import InputError, did_you_mean
from buildkit.recipe import Recipe

ENTRY_POINT_GROUP = "buildkit.recipes"


def find(name: str) -> Recipe:
    from importlib.metadata import entry_points

    known = entry_points(group=ENTRY_POINT_GROUP)
    if name not in known.names:
        raise InputError(f"There is no recipe named {name!r}.", did_you_mean(name, known.names))
    recipe: Recipe = known[name].load()
    return recipe
