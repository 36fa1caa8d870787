"""Naming the failures in a log of any size, the root cause first."""

import codecs
import gzip
import sys
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from io import BufferedIOBase, BufferedReader
from pathlib import Path
from typing import cast

from buildkit.errors import InputError
from buildkit.features.doctor import signatures
from buildkit.features.doctor.finding import Finding, for_people, printable
from buildkit.features.doctor.signatures import Signature
from buildkit.features.doctor.wording import Passage, Wording
from buildkit.support import text

__all__ = ["Finding", "explain_file", "explain_text", "for_people"]

CHUNK = 1 << 20
OVERLAP = 1 << 13
"""Longer than any message, so that each lies whole within some passage."""
_SHOWN_BEFORE, _SHOWN_AFTER = 100, 200
_GZIP = b"\x1f\x8b"
# Terminals, compilers and web pages each have their own spelling of these. Without its NULs,
# UTF-16 is plain text too, in which a curly quote is a control character and a space.
_QUOTES = (*"\u2018\u2019\u201c\u201d", "\x18 ", "\x19 ", "\x1c ", "\x1d ")
_PLAINER = {"\0": "", "\r\n": "\n", "\r": "\n", "\xa0": " "} | dict.fromkeys(_QUOTES, "'")


@dataclass(frozen=True)
class _Sighting:
    position: int
    line: str
    fields: dict[str, str]


def explain_file(path: Path) -> list[Finding]:
    """The findings in a log, which may be gzipped. `-` is standard input."""
    try:
        if str(path) == "-":
            return _explain(_decoded(cast(BufferedReader, sys.stdin.buffer)))
        with path.open("rb") as stream:
            return _explain(_decoded(stream))
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(
            f"Cannot unpack the log {path}: {error}.", "Unpack what is left of it with zcat."
        ) from error
    except OSError as error:
        raise InputError(
            f"Cannot read the log {path}: {error.strerror}.",
            "Name a file, or - for standard input.",
        ) from error


def explain_text(log: str) -> list[Finding]:
    return _explain(log[start : start + CHUNK] for start in range(0, len(log), CHUNK))


def _decoded(stream: BufferedReader) -> Iterator[str]:
    source: BufferedIOBase = stream
    if stream.peek(len(_GZIP)).startswith(_GZIP):
        source = gzip.GzipFile(fileobj=stream)
    chunks = iter(partial(source.read, CHUNK), b"")
    return codecs.iterdecode(chunks, "utf-8", errors="replace")


def _explain(chunks: Iterable[str]) -> list[Finding]:
    seen = _sightings(chunks)
    shown = [
        (signature, sighting)
        for signature in signatures.known()
        if (sighting := next((seen[each] for each in signature.wordings if each in seen), None))
        and not any(each in seen for each in signature.unless)
    ]
    replaced = {name for signature, _ in shown for name in signature.replaces}
    findings: dict[str, Finding] = {}
    for signature, sighting in sorted(shown, key=lambda pair: (pair[0].depth, pair[1].position)):
        if signature.id not in replaced:
            findings.setdefault(signature.id, _finding(signature, sighting, seen))
    return list(findings.values())


def _sightings(chunks: Iterable[str]) -> dict[Wording, _Sighting]:
    """Where each wording first appears."""
    wanted = {
        wording
        for signature in signatures.known()
        for wording in (*signature.wordings, *signature.details, *signature.unless)
    }
    seen: dict[Wording, _Sighting] = {}
    for offset, passage, end in _passages(chunks):
        for wording in wanted - seen.keys():
            if (match := wording.search(passage)) and match.start < end:
                line = _line_at(passage.content, match.start)
                seen[wording] = _Sighting(offset + match.start, line, match.fields)
    return seen


def _passages(chunks: Iterable[str]) -> Iterator[tuple[int, Passage, int]]:
    """Each with its offset, and the point from which a match may be cut short and must wait."""
    offset, rest = 0, ""
    for chunk in chunks:
        plain = _plain(rest + chunk)
        done, rest = plain[:-OVERLAP].encode(errors="replace"), plain[-OVERLAP:]
        if done:
            yield offset, Passage(done + rest.encode(errors="replace")), len(done)
            offset += len(done)
    last = f"{rest}\n".encode(errors="replace")
    yield offset, Passage(last), len(last)


def _plain(log: str) -> str:
    for spelling, plain in _PLAINER.items():
        if spelling[0] in log:
            log = log.replace(spelling, plain)
    return text.without_colour(log) if "\x1b" in log else log


def _line_at(content: bytes, start: int) -> str:
    before = content[max(start - _SHOWN_BEFORE, 0) : start].rpartition(b"\n")[2]
    after = content[start : start + _SHOWN_AFTER].partition(b"\n")[0]
    return printable((before + after).decode(errors="replace"))


def _finding(signature: Signature, sighting: _Sighting, seen: dict[Wording, _Sighting]) -> Finding:
    fields = _Fields()
    for source in (sighting, *(seen[each] for each in signature.details if each in seen)):
        for name, value in source.fields.items():
            fields.setdefault(name, _Field(printable(value)))
    cause, fix = signature.cause.format_map(fields), signature.fix.format_map(fields)
    return Finding(signature.id, cause, fix, evidence=sighting.line)


class _Field(str):
    def __format__(self, fallback: str) -> str:
        return str(self) or fallback


class _Fields(dict[str, _Field]):
    def __missing__(self, name: str) -> _Field:
        return _Field()
