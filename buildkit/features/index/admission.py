"""Which of the store's builds may be handed out. The caller holds `entries.in_use()`."""

from dataclasses import dataclass
from pathlib import Path

from buildkit.errors import StoreError
from buildkit.features.index import wheel
from buildkit.features.index.wheel import WheelFile
from buildkit.store import builds, entries
from buildkit.support import files

NO_WHEELS = "The build has no wheels."


@dataclass(frozen=True)
class LeftOut:
    key: str
    recipe: str
    version: str
    reason: str

    @classmethod
    def of(cls, build: builds.Build, reason: str) -> "LeftOut":
        return cls(build.key, build.recipe, build.version, reason)

    def __str__(self) -> str:
        return f"Left out {self.recipe} {self.version} ({self.key}). {self.reason}"


def objection(verdict: str | None, *, validated_only: bool) -> str | None:
    """Why a build with this verdict is not handed out, if it is not."""
    if verdict == "gpu-validated":
        return None
    if verdict == "not-run-on-gpu":
        return "The build has not passed on a GPU." if validated_only else None
    if verdict == "failed":
        return "The build failed its checks."
    return "The build has never been checked: run `buildkit validate` on its key."


def stored_wheels(build: builds.Build) -> dict[Path, str]:
    """The wheels that the store still has of a build, each with its recorded hash."""
    return {
        entry.path / name: described["sha256"]
        for entry in filter(None, map(entries.get, build.wheels))
        for name, described in entry.files.items()
        if name.endswith(".whl")
    }


def verified(path: Path, sha256: str) -> WheelFile:
    """Read a stored wheel, once its bytes are known to be those that were stored."""
    if not path.is_file() or files.sha256(path) != sha256:
        raise StoreError(f"{path.name} is damaged in the store.", "Run `buildkit cache verify`.")
    return wheel.read(path, sha256)
