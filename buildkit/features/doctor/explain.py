"""Naming the failures in a log, the root cause first, and ranking the causes of each."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import get_args

from buildkit.features.doctor import scan, signatures
from buildkit.features.doctor.finding import Alternative, Finding, Severity, for_people, printable
from buildkit.features.doctor.scan import Seen, Sighting
from buildkit.features.doctor.signatures import ANY_PROGRAM, Advice, Cause, Program, Signature
from buildkit.features.doctor.wording import Passage, Wording

__all__ = ["Finding", "explain_file", "explain_text", "for_people"]

_MOST_CAUSES = 5


@dataclass(frozen=True)
class Clue:
    holds: bool
    """False if it rules the cause out."""
    text: str


Witness = Callable[[Cause, Mapping[str, str]], Clue | None]
"""What the machine or the build says about a cause, given the fields from the log."""


def _nobody(cause: Cause, fields: Mapping[str, str]) -> None:
    return None


def explain_file(path: Path, witness: Witness = _nobody) -> list[Finding]:
    """The findings in a log, which may be gzipped. `-` is standard input."""
    return _explain(scan.in_file(path, signatures.all_wordings()), witness)


def explain_text(log: str, witness: Witness = _nobody) -> list[Finding]:
    return _explain(scan.in_text(log, signatures.all_wordings()), witness)


def _explain(seen: Seen, witness: Witness) -> list[Finding]:
    failures = [
        _Failure(signature, sighting, seen)
        for signature in signatures.known()
        if (sighting := _first(signature.wordings, seen))
        and (not signature.given or _first(signature.given, seen))
        and not _first(signature.unless, seen)
    ]
    replaced = {name for failure in failures for name in failure.signature.replaces}
    findings: dict[str, Finding] = {}
    for failure in sorted(failures, key=lambda failure: failure.order):
        if (name := failure.signature.id) not in {*replaced, *findings}:
            findings[name] = failure.finding(witness)
    return list(findings.values())


def _first(wordings: Iterable[Wording], seen: Seen) -> Sighting | None:
    return next((seen[each] for each in wordings if each in seen), None)


@dataclass(frozen=True)
class _Suspect:
    cause: Cause
    sign: Sighting | None
    clue: Clue | None

    @property
    def weight(self) -> tuple[bool, bool]:
        """What was found on the spot counts for more than a hint in the log."""
        return bool(self.clue and self.clue.holds), bool(self.sign)

    @property
    def is_open(self) -> bool:
        return self.clue.holds if self.clue else bool(self.sign) or not self.cause.needs_clue


@dataclass(frozen=True)
class _Failure:
    signature: Signature
    sighting: Sighting
    seen: Seen

    @property
    def order(self) -> tuple[int, int, int]:
        severity = get_args(Severity).index(self.signature.severity)
        return severity, self.signature.depth, self.sighting.position

    def finding(self, witness: Witness) -> Finding:
        signature = self.signature
        suspects = [
            _Suspect(cause, _first(cause.signs, self.seen), witness(cause, self._fields))
            for cause in signature.causes
            if self._could_be(cause)
        ]
        ranked = sorted((s for s in suspects if s.is_open), key=lambda s: s.weight, reverse=True)
        clues = [suspect.clue.text for suspect in suspects if suspect.clue]
        cause, fix, check = self._say(signature.cause), self._say(signature.fix), None
        told = [self._told(suspect.cause) for suspect in ranked[:_MOST_CAUSES]]
        if told:
            sure = "Most likely" if any(ranked[0].weight) or len(told) == 1 else "Often"
            cause, fix, check = f"{cause} {sure}: {told[0].cause}", told[0].fix, told[0].check
            if (sign := ranked[0].sign) and sign.line != self.sighting.line:
                clues.append(f"The log has: {sign.line}")
        return Finding(
            signature.id,
            cause,
            fix,
            signature.severity,
            evidence=self.sighting.line,
            program=self._program.name if self._program else None,
            clues=tuple(dict.fromkeys(clues)),
            check=check,
            alternatives=tuple(told[1:]),
        )

    def _could_be(self, cause: Cause) -> bool:
        elsewhere = self._program and cause.programs and not {*cause.programs} & {*self._names}
        return not (elsewhere or _first(cause.unless, self.seen))

    def _told(self, cause: Cause) -> Alternative:
        return Alternative(cause.id, *map(self._say, (cause.cause, cause.check, cause.fix)))

    def _say(self, advice: Advice) -> str:
        text = next(advice[name] for name in (*self._names, ANY_PROGRAM) if name in advice)
        return text.format_map(self._fields)

    @property
    def _names(self) -> list[str]:
        """The failed program's, and then that of the one that it runs on."""
        program = self._program
        return [name for name in (program.name, program.runs_on) if name] if program else []

    @cached_property
    def _program(self) -> Program | None:
        """Marks beside the error count first: a log may name every package that is installed."""
        near = Passage(self.sighting.surroundings)
        present = [each for each in signatures.programs() if _first(each.marks, self.seen)]
        beside = [each for each in present if any(mark.search(near) for mark in each.marks)]
        # Further away, only the program that the others run on is a safe guess.
        return next(iter(beside or [each for each in present if not each.runs_on]), None)

    @cached_property
    def _fields(self) -> "_Fields":
        fields = _Fields()
        details = [self.seen[each] for each in self.signature.details if each in self.seen]
        for source in (self.sighting, *details):
            for name, value in source.fields.items():
                fields.setdefault(name, _Field(printable(value)))
        packages = signatures.packages_for(fields["rocm_package"] or fields["rocm_header"])
        fields.update({name: _Field(package) for name, package in packages.items()})
        return fields


class _Field(str):
    def __format__(self, fallback: str) -> str:
        return str(self) or fallback


class _Fields(dict[str, _Field]):
    def __missing__(self, name: str) -> _Field:
        return _Field()
