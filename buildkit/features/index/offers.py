"""What a target's index has on offer, and the commands that install exactly that."""

import ipaddress
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import quote, urlsplit

from packaging.version import Version

from buildkit.features.index import state, wheel
from buildkit.features.index.state import ListedWheel, Shelf
from buildkit.features.index.wheel import WheelFile

SOME_HOST = "INDEX-HOST"
"""A static file cannot know where it is served. The server or the page's script fills it in."""
SOME_URL = f"http://{SOME_HOST}"


@dataclass
class Offer:
    """A build, or a release that was added."""

    name: str
    version: str
    key: str | None
    verdict: str | None
    emulated: str
    built_for: list[str]
    listed: str
    wheels: list[WheelFile]
    yanked: str | None
    commands: dict[str, list[str]]
    """For `pip` and for `uv`. A yanked offer has none."""
    requirements: str | None = None
    """The address of the file that pins it, which a recipe's newest build has."""

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "version": self.version,
            "key": self.key,
            "verdict": self.verdict,
            "emulated": self.emulated,
            "requirements": self.requirements,
            "yanked": self.yanked,
            "wheels": [each.filename for each in self.wheels],
            "pip": self.commands.get("pip"),
            "uv": self.commands.get("uv"),
        }


def of(shelf: Shelf, target: str, url: str) -> list[Offer]:
    """Newest first, with the yanked ones last. `url` is where the whole index is reached."""
    address = _address(url, target)
    reasons = shelf.yank_reasons()

    def offer(
        name: str,
        version: str,
        chosen: list[ListedWheel],
        key: str | None = None,
        why: str | None = None,
    ) -> Offer:
        build = shelf.builds[key] if key else None
        wheels = [file.wheel for file in chosen]
        yanked = why or next(filter(None, (reasons[each.filename] for each in wheels)), None)
        return Offer(
            name=name,
            version=version,
            key=key,
            verdict=build.verdict if build else None,
            emulated=shelf.emulated.get(key or "", "skipped"),
            built_for=build.targets if build else [],
            listed=max(file.listed for file in chosen),
            wheels=wheels,
            yanked=yanked,
            commands={} if yanked else _commands(address, wheels),
        )

    found = []
    for key, build in shelf.builds.items():
        together = _one_of_each([shelf.files[name].wheel for name in build.filenames])
        chosen = [shelf.files[each.filename] for each in together]
        found.append(offer(build.recipe, build.version, chosen, key, build.withdrawn))
    added: dict[str, list[ListedWheel]] = {}
    for file in shelf.files.values():
        if file.added:
            # One pin serves the files for every Python, but an address names one file.
            group = file.wheel.release if _is_local(file.wheel) else file.wheel.filename
            added.setdefault(group, []).append(file)
    found += (offer(same[0].wheel.project, same[0].wheel.version, same) for same in added.values())
    found.sort(key=_prominence, reverse=True)
    newest = {each.name: each for each in reversed(found) if each.key and not each.yanked}
    if url.startswith("http"):  # read from the folder, the file would have no addresses
        for name, each in newest.items():
            each.requirements = f"{address}/{quote(name)}.txt"
    return found


def requirements_file(offer: Offer, target: str, url: str) -> str:
    """pip takes no relative address in such a file. With addresses, it needs no further flag."""
    lines = [f"# {offer.name} {offer.version} for {target}: build {offer.key}, {offer.verdict}"]
    lines += (_by_address(_address(url, target), each) for each in offer.wheels)
    return "\n".join(lines) + "\n"


def _address(url: str, target: str) -> str:
    return f"{url.rstrip('/')}/{state.folder_name(target)}"


def _prominence(offer: Offer) -> tuple[bool, bool, str, Version, str]:
    # A local version starts with the time of its build, which orders those listed together.
    first = Version(offer.wheels[0].version)
    return not offer.yanked, bool(offer.key), offer.listed, first, offer.key or offer.name


def _one_of_each(wheels: list[WheelFile]) -> list[WheelFile]:
    """A build that was packed in two ways (slim and not) is offered as it was last asked for."""
    roots: dict[str, WheelFile] = {}
    for each in wheels:
        if each is wheels[0] or not any(each.is_pinned_by(other) for other in wheels):
            roots.setdefault(each.project, each)
    return wheel.pinned_by(roots.values(), wheels)


def _commands(address: str, wheels: list[WheelFile]) -> dict[str, list[str]]:
    """The index is an extra one, so that numpy and the like come from the user's usual index."""
    wanted = list(dict.fromkeys(_requirement(address, each) for each in wheels))
    simple = f"{address}/simple/"
    parts = urlsplit(address)
    plain_http = parts.scheme == "http" and not is_loopback(parts.hostname or "")
    trust = ["--trusted-host", parts.netloc] if plain_http else []  # or else pip ignores it
    return {
        "pip": ["pip", "install", "--extra-index-url", simple, *trust, *wanted],
        "uv": ["uv", "pip", "install", "--index", simple, *wanted],
    }


def _requirement(address: str, each: WheelFile) -> str:
    # PyPI takes no local versions, so nothing there can meet such a pin. Any other pin it could.
    return each.release if _is_local(each) else _by_address(address, each)


def _by_address(address: str, each: WheelFile) -> str:
    return f"{each.project} @ {address}/files/{quote(each.filename)}#sha256={each.sha256}"


def _is_local(each: WheelFile) -> bool:
    return "+" in each.version


@cache
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
