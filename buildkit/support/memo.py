"""Remembered answers to slow questions. Losing one costs only time."""

import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from buildkit.support import files, home

Answer = TypeVar("Answer")


def stamp(paths: Iterable[Path]) -> list[object]:
    """Part of a question: it changes whenever one of these files does."""
    return [[str(path), *stamp_of(path.stat())] for path in paths]


def stamp_of(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def recall(question: object) -> Any:
    """The answer last kept for a JSON `question`, or None."""
    with suppress(OSError, ValueError):
        return json.loads(_path(question).read_bytes())
    return None


def keep(question: object, answer: object) -> None:
    with suppress(OSError):  # the home may be read-only
        files.write_json(_path(question), answer)


def remembered(question: object, work_out: Callable[[], Answer]) -> Answer:
    """`work_out()`, once for each question. The answer must be plain JSON, and not None."""
    answer: Answer | None = recall(question)
    if answer is None:
        answer = work_out()
        keep(question, answer)
    return answer


def _path(question: object) -> Path:
    return home.root() / "memo" / f"{files.digest(question)[:32]}.json"
