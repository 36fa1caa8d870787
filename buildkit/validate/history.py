"""Every measured speed and every verdict, in SQLite. Rows outlive the builds that they are of."""

import json
import sqlite3
import statistics
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from buildkit.errors import StoreError
from buildkit.support import home
from buildkit.validate.model import Validation, Verdict

# Each brings the schema from the version that is its index to the next. Only ever add to them.
_MIGRATIONS = (
    (
        """CREATE TABLE speeds (
            time TEXT NOT NULL, build TEXT NOT NULL, version TEXT NOT NULL, machine TEXT NOT NULL,
            card TEXT NOT NULL, driver TEXT NOT NULL, model TEXT NOT NULL, model_id TEXT NOT NULL,
            settings TEXT NOT NULL, test TEXT NOT NULL, samples TEXT NOT NULL,
            temperature REAL, throttled INTEGER NOT NULL
        )""",
        "CREATE INDEX speeds_of_build ON speeds (build)",
        """CREATE TABLE outcomes (
            time TEXT NOT NULL, build TEXT NOT NULL, machine TEXT NOT NULL,
            verdict TEXT NOT NULL, checks TEXT NOT NULL
        )""",
    ),
)
_JSON_COLUMNS = ("samples", "checks")
_SECONDS_TO_WAIT = 30


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class Speed:
    """One test in one run of a benchmark."""

    build: str
    """The artifact's key."""
    version: str
    """Of its source."""
    machine: str
    card: str
    """The cards that the model lay on, such as "2 x AMD Instinct MI100 (gfx908)"."""
    driver: str
    model: str
    """The file's name."""
    model_id: str
    """What it holds, by its kind and size. Renaming does not change it."""
    settings: str
    """The flags that differ from the defaults, such as "-ub 1024 -fa on"."""
    test: str
    """Such as pp512, tg128, "tg128 @ d4096"."""
    samples: list[float]
    """Tokens a second in each repetition."""
    temperature: float | None = None
    """The highest seen during the run, in °C."""
    throttled: bool = False
    time: str = field(default_factory=_now)

    @property
    def tokens_per_second(self) -> float:
        return statistics.median(self.samples)

    @property
    def series(self) -> tuple[str, ...]:
        """Speeds of two builds can be compared only if they agree in this."""
        return (self.machine, self.card, self.driver, self.model_id, self.settings, self.test)


@dataclass(frozen=True)
class Outcome:
    """One validation."""

    build: str
    machine: str
    validation: Validation
    time: str = field(default_factory=_now)

    @property
    def verdict(self) -> Verdict:
        return self.validation.verdict


def path() -> Path:
    return home.folder() / "history.sqlite"


def add_speeds(measured: Iterable[Speed]) -> None:
    _insert("speeds", [asdict(speed) for speed in measured])


def add_outcome(outcome: Outcome) -> None:
    place = {"time": outcome.time, "build": outcome.build, "machine": outcome.machine}
    found = outcome.validation.to_json()
    _insert("outcomes", [place | {name: found[name] for name in ("verdict", "checks")}])


def speeds(build: str | None = None) -> list[Speed]:
    """Those of one build, or of all. The oldest come first."""
    rows = _select("speeds", build)
    return [Speed(throttled=bool(row.pop("throttled")), **row) for row in rows]


def outcomes(build: str | None = None) -> list[Outcome]:
    """Those of one build, or of all. The oldest come first."""
    rows = _select("outcomes", build)
    return [Outcome(r["build"], r["machine"], Validation.from_json(r), r["time"]) for r in rows]


def _insert(table: str, rows: list[dict[str, Any]]) -> None:
    with _transaction() as database:
        for row in rows:
            values = [json.dumps(v) if k in _JSON_COLUMNS else v for k, v in row.items()]
            marks = ", ".join("?" * len(row))
            database.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", values)


def _select(table: str, build: str | None) -> list[dict[str, Any]]:
    query = f"SELECT * FROM {table} WHERE :build IS NULL OR build = :build ORDER BY rowid"
    with _transaction() as database:
        rows = map(dict, database.execute(query, {"build": build}))
        return [{k: json.loads(v) if k in _JSON_COLUMNS else v for k, v in r.items()} for r in rows]


@contextmanager
def _transaction() -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path(), _SECONDS_TO_WAIT, isolation_level=None)) as database:
            database.row_factory = sqlite3.Row
            database.execute("BEGIN IMMEDIATE")  # two first runs must not both make the tables
            _migrate(database)
            yield database
            database.execute("COMMIT")
    except sqlite3.Error as error:
        raise StoreError(
            f"Cannot use the history in {path()}: {error}.",
            "Check that the disk has room. If the file is damaged, move it away to start anew.",
        ) from error


def _migrate(database: sqlite3.Connection) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > len(_MIGRATIONS):
        raise StoreError(
            f"{path()} was written by a newer buildkit (schema {version}).",
            "Upgrade buildkit, or set BUILDKIT_HOME to another folder.",
        )
    for reached, statements in enumerate(_MIGRATIONS[version:], version + 1):
        for statement in (*statements, f"PRAGMA user_version = {reached}"):
            database.execute(statement)
