"""Known failures, read from data/signatures/*.toml."""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from buildkit.features.doctor.wording import Wording

_DATA = Path(__file__).with_name("data")
DEPTHS = ("root", "effect", "symptom")


@dataclass(frozen=True)
class Signature:
    """Signatures may share an id where one failure needs different conditions or words."""

    id: str
    depth: int
    """An index of DEPTHS: an effect may follow from another failure, and a symptom always does."""
    wordings: tuple[Wording, ...]
    """Any one shows the failure. The first that a log has fills the fields."""
    details: tuple[Wording, ...]
    """These show no failure, but fill more fields."""
    unless: tuple[Wording, ...]
    """Any one, anywhere in the log, shows that all is well."""
    replaces: tuple[str, ...]
    """Ids that would only mislead beside this one."""
    cause: str
    """With fields as {name}, or {name:what to say without it}. So is `fix`."""
    fix: str


@cache
def known() -> tuple[Signature, ...]:
    fields = _read(_DATA / "fields.toml")

    @cache
    def wording(text: str) -> Wording:
        return Wording(text, fields)

    return tuple(
        Signature(
            id=row["id"],
            depth=DEPTHS.index(row.get("depth", "root")),
            wordings=tuple(map(wording, row["wordings"])),
            details=tuple(map(wording, row.get("details", ()))),
            unless=tuple(map(wording, row.get("unless", ()))),
            replaces=tuple(row.get("replaces", ())),
            cause=row["cause"],
            fix=row["fix"],
        )
        for path in sorted(_DATA.glob("signatures/*.toml"))
        for row in _read(path)["signature"]
    )


def _read(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text(encoding="utf-8"))
