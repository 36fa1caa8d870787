"""What an index must know about a wheel, read without unpacking it."""

import hashlib
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, canonicalize_version, parse_wheel_filename

from buildkit.errors import InputError

METADATA_LIMIT_MB = 10


@dataclass(frozen=True)
class WheelFile:
    filename: str
    project: str
    """Normalised, as in the index's addresses."""
    version: str
    sha256: str
    size: int
    metadata_sha256: str
    requires_python: str | None
    pins: list[str]
    """The releases that it requires exactly."""

    @property
    def release(self) -> str:
        return f"{self.project}=={self.version}"

    def is_pinned_by(self, other: "WheelFile") -> bool:
        return self.release in other.pins


def read(path: Path, sha256: str) -> WheelFile:
    from packaging.metadata import parse_email  # slow to import

    filename = unquote(path.name)  # curl saves the "+" of a local version as "%2B"
    try:
        project, version, _, _ = parse_wheel_filename(filename)
        canonicalize_name(project, validate=True)
        if not all(char.isalnum() or char in "._-+!" for char in filename):
            raise ValueError(filename)
    except ValueError as error:
        raise InputError(
            f"{path.name!r} is not the name of a wheel.",
            "Give it the name that it was published under: NAME-VERSION-PYTHON-ABI-PLATFORM.whl.",
        ) from error
    text = metadata(path)
    fields, _ = parse_email(text)
    inside = _comparable(fields.get("name", "?"), fields.get("version", "?"))
    if inside != _comparable(project, str(version)):
        raise InputError(
            f"{path} holds {inside}, so pip would refuse it under that name.",
            "Give it the name that it was published under.",
        )
    return WheelFile(
        filename=filename,
        project=project,
        version=str(version),
        sha256=sha256,
        size=path.stat().st_size,
        metadata_sha256=hashlib.sha256(text).hexdigest(),
        requires_python=fields.get("requires_python"),
        pins=_pins(fields.get("requires_dist", [])),
    )


def metadata(path: Path) -> bytes:
    """The wheel's METADATA file."""
    try:
        with zipfile.ZipFile(path) as archive:
            found = [
                member
                for member in archive.infolist()
                if member.filename.endswith(".dist-info/METADATA")
                and member.filename.count("/") == 1
            ]
            if len(found) != 1:
                raise zipfile.BadZipFile(f"it has {len(found)} METADATA files")
            if found[0].file_size > METADATA_LIMIT_MB * 10**6:
                raise zipfile.BadZipFile(f"its METADATA is over {METADATA_LIMIT_MB} MB")
            return archive.read(found[0])
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(
            f"{path} is not a whole wheel: {error}.", "Download or build it again."
        ) from error


def pinned_by(roots: Iterable[WheelFile], among: list[WheelFile]) -> list[WheelFile]:
    """`roots`, then those of `among` that they pin, directly or not."""
    return _with_pinned(roots, _by_release(among))


def dependencies_first(wheels: list[WheelFile]) -> list[WheelFile]:
    """An order of publishing in which no wheel appears before those that it pins."""
    releases = _by_release(wheels)
    return sorted(wheels, key=lambda wheel: len(_with_pinned([wheel], releases)))


def _by_release(wheels: list[WheelFile]) -> dict[str, list[WheelFile]]:
    releases: dict[str, list[WheelFile]] = {}
    for each in wheels:
        releases.setdefault(each.release, []).append(each)
    return releases


def _with_pinned(
    roots: Iterable[WheelFile], releases: dict[str, list[WheelFile]]
) -> list[WheelFile]:
    found = list(roots)
    for wheel in found:  # which grows meanwhile
        found.extend(e for pin in wheel.pins for e in releases.get(pin, ()) if e not in found)
    return found


def _pins(requirements: list[str]) -> list[str]:
    pins: list[str] = []
    for line in requirements:
        with suppress(InvalidRequirement):  # the installer's to judge
            wanted = Requirement(line)
            exact = [each.version for each in wanted.specifier if each.operator in ("==", "===")]
            if not wanted.marker:
                pins += (_comparable(wanted.name, version) for version in exact)
    return pins


def _comparable(name: str, version: str) -> str:
    normal = canonicalize_version(version, strip_trailing_zero=False)
    return f"{canonicalize_name(name)}=={normal}"
