"""One thing that is wrong, and its fix."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Finding:
    id: str
    cause: str
    fix: str
    severity: Severity = "error"
    evidence: str | None = None
    """The line of a log that shows it."""


def for_people(findings: Iterable[Finding]) -> str:
    """A paragraph for each finding. Lines are not wrapped, so that commands can be copied."""
    return "\n\n".join(map(_paragraph, findings))


def printable(text: str) -> str:
    """One line that cannot steer a terminal."""
    return "".join(each if each.isprintable() else "?" for each in " ".join(text.split()))


def _paragraph(finding: Finding) -> str:
    parts = {"Seen: ": finding.evidence, "Cause:": finding.cause, "Fix:  ": finding.fix}
    lines = [f"  {label} {printable(words)}" for label, words in parts.items() if words]
    return "\n".join([f"{finding.id} ({finding.severity})", *lines])
