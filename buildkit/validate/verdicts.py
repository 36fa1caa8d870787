"""The verdict that stands for each build."""

from contextlib import suppress
from dataclasses import dataclass

from buildkit.store import builds
from buildkit.support import files
from buildkit.validate.model import Status, Validation, Verdict

FORMAT = 1


@dataclass(frozen=True)
class Record:
    validation: Validation
    circumstances: str | None = None
    """A digest of the machine, options and checks, if checking again would add nothing."""
    emulated_by: str | None = None
    """A digest of the emulator and the checks that ran on it."""


def last(key: str) -> Record | None:
    with suppress(FileNotFoundError, files.DamagedRecordError, KeyError, TypeError):
        found = files.read_record(builds.verdict_file(key), FORMAT)
        return Record(Validation.from_json(found), found.get("of"), found.get("emulated_by"))
    return None


def of(key: str | None) -> Verdict | None:
    record = last(key) if key else None
    return record.validation.verdict if record else None


def emulated(key: str | None) -> Status:
    record = last(key) if key else None
    return record.validation.emulated if record else "skipped"


def keep(key: str, record: Record) -> None:
    document = {"format": FORMAT, **record.validation.to_json(), "of": record.circumstances}
    files.write_json(builds.verdict_file(key), document | {"emulated_by": record.emulated_by})
