"""The small pattern language of signatures: an error message as printed, with holes.

    {name}   a field from data/fields.toml, such as a target or a library
    <a|b>    either text
    *        anything, within the line
    **       anything, within the next few lines

Letter case and the kind of quotation mark do not count, and a space also matches a line break
with whatever pip, Docker or the kernel put at the start of the next line. Every hole is bounded,
so one enormous line costs no more than many short ones.
"""

import re
import string
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

_HOLE = re.compile(r"(\{\w+\}|<[^<>]*\|[^<>]*>|\*\*?)")
_GAPS = {"*": r"[^\n]{0,300}?", "**": r"[\s\S]{0,700}?"}
# A bar is how a quoted log joins its lines.
_SPACE = r"(?:[ \t|]{1,80}+|[ \t]{0,80}+(?:\n(?:[^\n]{0,100}?[ \t]|[^\n]{0,100}(?=\n))??){1,3}?)"
_ONLY_LETTERS = bytes(
    byte if chr(byte) in string.ascii_lowercase else ord(" ") for byte in range(256)
)


class Passage:
    """A stretch of a log, indexed so that most wordings are ruled out without a search."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self.folded = content.lower()
        self.words = set(self.folded.translate(_ONLY_LETTERS).split())
        self.vocabulary = b" ".join(self.words)


@dataclass(frozen=True)
class Match:
    start: int
    fields: dict[str, str]


class Wording:
    def __init__(self, text: str, fields: Mapping[str, str]) -> None:
        self.text = text
        self._fields = fields
        self._parts = _HOLE.split(text.lower())
        literals = [part.encode() for part in self._parts[::2]]
        # The words at either end may be glued to their neighbours, so they count only as stems.
        inner = (re.findall(rb"(?<=[^a-z])[a-z]+(?=[^a-z])", literal) for literal in literals)
        self._words = {word for words in inner for word in words}
        self._stems = set(re.findall(rb"[a-z]+", b" ".join(literals))) - self._words

    def search(self, passage: Passage) -> Match | None:
        if not self._words <= passage.words:
            return None
        if not all(stem in passage.vocabulary for stem in self._stems):
            return None
        if not (found := self.pattern.search(passage.folded)):
            return None
        fields = {
            name: passage.content[slice(*found.span(name))].decode(errors="replace")
            for name in found.groupdict()
        }
        return Match(found.start(), fields)

    @cached_property
    def pattern(self) -> re.Pattern[bytes]:
        parts = enumerate(self._parts)
        return re.compile(
            "".join(self._hole(part) if i % 2 else _literal(part) for i, part in parts).encode()
        )

    def _hole(self, hole: str) -> str:
        inside = hole[1:-1]
        if hole.startswith("{"):
            return f"(?P<{inside}>{self._fields[inside]})"
        if hole.startswith("<"):
            return f"(?:{'|'.join(map(_literal, inside.split('|')))})"
        return _GAPS[hole]


def _literal(text: str) -> str:
    return _SPACE.join(re.sub("['\"`]", "['\"`]", re.escape(word)) for word in text.split(" "))
