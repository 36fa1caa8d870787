"""Shows progress on standard error: bars on a terminal, plain lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from buildkit.support.progress import Advance, Listener

_SECONDS_BETWEEN_LINES = 60


class Terminal(Listener):
    def __init__(self) -> None:
        self._drawing = False

    def note(self, message: str) -> None:
        print(message, file=sys.stderr, flush=True)

    def warn(self, message: str) -> None:
        self.note(f"warning: {message}")

    @contextmanager
    def step(self, title: str) -> Iterator[Advance]:
        start = time.monotonic()
        use_bar = sys.stderr.isatty() and not self._drawing
        with self._bar(title, start) if use_bar else self._lines(title, start) as advance:
            yield advance
        self.note(f"{title}: done in {_clock(time.monotonic() - start)}")

    @contextmanager
    def _bar(self, title: str, start: float) -> Iterator[Advance]:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[status]}"),
        )
        self._drawing = True
        try:
            with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
                task = bar.add_task(title, total=None, status="")
                yield lambda done, total: bar.update(
                    task, completed=done, total=total, status=_status(done, total, start)
                )
        finally:
            self._drawing = False

    @contextmanager
    def _lines(self, title: str, start: float) -> Iterator[Advance]:
        last = start

        def advance(done: float, total: float) -> None:
            nonlocal last
            if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
                last = time.monotonic()
                self.note(f"{title}: {_status(done, total, start)}")

        self.note(f"{title} ...")
        yield advance


def _status(done: float, total: float, start: float) -> str:
    if not (done and total):
        return ""
    left = (time.monotonic() - start) * (total - done) / done
    return f"{done / total:.0%}, about {_clock(left)} left"


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{seconds:.1f} s"
