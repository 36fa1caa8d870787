"""The one way to name a build: by a profile, a key or the start of one, or a folder."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from buildkit.artifact import manifest
from buildkit.engine import profiles
from buildkit.errors import InputError
from buildkit.store import entries, links
from buildkit.support import paths


@dataclass(frozen=True)
class Named:
    folder: Path
    profile: str | None = None
    """If it was named by one."""

    @cached_property
    def manifest(self) -> manifest.Manifest:
        return manifest.require(self.folder)

    @property
    def lasting_path(self) -> Path:
        """A profile's link outlives the next upgrade."""
        return links.read(self.profile).path if self.profile else self.folder


def build(name: str, *, folder_first: bool = False) -> Named:
    """A profile hides a folder of the same name, except with `folder_first`."""
    path = paths.typed(name)
    if (profile := profiles.named(name)) and not (folder_first and path.is_dir()):
        if not (current := links.read(profile).current):
            raise InputError(
                f"The profile {profile} has no build yet.", f"Run `buildkit upgrade {profile}`."
            )
        return Named(entries.folder(current) / "files", profile)
    if path.is_dir():
        return Named(path.resolve())
    if path.exists() or "/" in name:
        raise InputError(f"{name} is not a folder.", "Name a profile, a key or a build's folder.")
    return Named(entries.folder(entries.full_key(name)) / "files")


def key(name: str) -> str:
    """The key of a stored build, or of any component."""
    if not entries.starting_with(name):
        named = build(name)
        name = named.folder.parent.name if named.profile else named.manifest.key
    return entries.full_key(name)
