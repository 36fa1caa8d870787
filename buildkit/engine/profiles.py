"""Which profile the user means."""

import re

from buildkit import config
from buildkit.errors import InputError, did_you_mean
from buildkit.store import links

DEFAULT = "default"
"""The profile that needs no table."""

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


def names() -> list[str]:
    """The profiles that have a table, a build, or both."""
    configured = config.load().profiles
    for name in configured:
        if not _NAME.fullmatch(name):
            raise InputError(
                f"{name!r} cannot name a profile, since it becomes a folder's name.",
                "Use up to 64 letters, digits, dots, dashes and underscores.",
            )
    return sorted({*configured, *links.names()})


def chosen(name: str | None) -> str:
    """The profile of that name, in any case. With no name: the only one, or else `default`."""
    known = names()
    if name is not None:
        if found := _matching(name, [*known, DEFAULT]):
            return found
        advice = did_you_mean(name, known) if known else "Leave the name out."
        raise InputError(
            f"There is no profile named {name!r}.",
            f"{advice} A [profiles.NAME] table in buildkit.toml makes a new one.",
        )
    if len(known) > 1 and DEFAULT not in known:
        raise InputError("There are several profiles.", f"Name one of: {', '.join(known)}.")
    return known[0] if len(known) == 1 else DEFAULT


def named(name: str) -> str | None:
    return _matching(name, names())


def _matching(name: str, known: list[str]) -> str | None:
    alike = (each for each in known if each.casefold() == name.strip().casefold())
    return name if name in known else next(alike, None)
