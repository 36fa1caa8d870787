"""The verdict that stands for each build."""

from contextlib import suppress
from dataclasses import dataclass

from buildkit.store import builds
from buildkit.support import files
from buildkit.validate.model import Validation, Verdict

FORMAT = 1


@dataclass(frozen=True)
class Record:
    validation: Validation
    circumstances: str | None = None
    """A digest of the machine and options, if checking again under those would add nothing."""


def last(key: str) -> Record | None:
    with suppress(FileNotFoundError, files.DamagedRecordError, KeyError, TypeError):
        found = files.read_record(builds.verdict_file(key), FORMAT)
        return Record(Validation.from_json(found), found.get("of"))
    return None


def of(key: str | None) -> Verdict | None:
    record = last(key) if key else None
    return record.validation.verdict if record else None


def keep(key: str, record: Record) -> None:
    document = {"format": FORMAT, **record.validation.to_json(), "of": record.circumstances}
    files.write_json(builds.verdict_file(key), document)
