"""What the user asks for, before anything has been looked up."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from buildkit.errors import InputError
from buildkit.support.download import redacted

_DEFINE = re.compile(r"(?:-D\s*)?([A-Za-z_][\w.+-]*)(?::[A-Za-z]+)?=(.*)", re.DOTALL)
_SET_BY_FLAG = {
    "--arch": r"(AMD)?GPU_TARGETS|CMAKE_HIP_ARCHITECTURES",
    "--toolchain": r"CMAKE_(C|CXX|HIP)_COMPILER|CMAKE_SYSROOT|CMAKE_TOOLCHAIN_FILE",
}


@dataclass(frozen=True)
class Request:
    recipe: str
    arch: tuple[str, ...] = ()
    """As typed. Empty for the cards of this machine."""
    source: str | None = None
    ref: str | None = None
    pr: int | None = None
    patches: tuple[Path, ...] = ()
    toolchain: str | None = None
    defines: Mapping[str, str] = field(default_factory=dict)
    """CMake options."""
    allow_unused: bool = False
    plain: bool = False
    """Compile as upstream does, with none of buildkit's ways of saving time."""
    wheels: bool = True
    options: Mapping[str, str] = field(default_factory=dict)
    """The recipe's own."""

    def to_json(self) -> dict[str, Any]:
        """In a form that means the same from any folder, and holds no credentials."""
        source = self.source
        if source:
            local = Path(os.path.expanduser(source))  # noqa: PTH111 (it never raises)
            source = str(local.absolute()) if os.path.lexists(local) else redacted(source)
        options = {name: redacted(value) for name, value in self.options.items()}
        patches = [str(path.absolute()) for path in self.patches]
        return asdict(self) | {"source": source, "options": options, "patches": patches}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Request":
        lists = {"arch": tuple(document["arch"]), "patches": tuple(map(Path, document["patches"]))}
        return cls(**{**document, **lists})


def parse_defines(words: Iterable[str]) -> dict[str, str]:
    """CMake options from `NAME=VALUE` or `NAME:TYPE=VALUE`. Repeated compiler flags add up."""
    defines: dict[str, str] = {}
    for word in words:
        match = _DEFINE.fullmatch(word.strip())
        if not match or "\n" in match[2]:
            raise InputError(
                f"{word!r} is not a CMake option.", "Write NAME=VALUE, as in -D GGML_HIP_GRAPHS=ON."
            )
        name, value = match.groups()
        for flag, names in _SET_BY_FLAG.items():
            if re.fullmatch(names, name):
                raise InputError(f"buildkit sets {name} itself.", f"Use {flag} instead.")
        defines = merged(defines, {name: value})
    return defines


def merged(ours: Mapping[str, str], theirs: Mapping[str, str]) -> dict[str, str]:
    """Their CMake options over ours, except that compiler and linker flags add up."""
    options = dict(ours)
    for name, value in theirs.items():
        adds_up = name in ours and re.fullmatch(r"CMAKE_\w+_FLAGS", name)
        options[name] = f"{ours[name]} {value}" if adds_up else value
    return options


def is_on(value: str) -> bool:
    """Whether CMake takes a value as true."""
    return value.upper() not in ("", "0", "OFF", "NO", "FALSE", "N", "IGNORE", "NOTFOUND")
