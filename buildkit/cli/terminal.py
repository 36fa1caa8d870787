"""Shows progress on standard error: bars on a terminal, plain lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from buildkit.support.progress import Advance, Listener

_SECONDS_BETWEEN_LINES = 60


class _Titles(list[str]):
    def __str__(self) -> str:
        return "".join(f"({title})" for title in self[-1:])


class Terminal(Listener):
    """On a terminal, a step within another only shows in that one's bar, unless `verbose`."""

    def __init__(self, *, verbose: bool = False) -> None:
        self._verbose = verbose
        self._inner: list[str] | None = None
        """While a bar is drawn, the titles of the steps within it."""

    def note(self, message: str) -> None:
        print(f"{message}\n", end="", file=sys.stderr, flush=True)  # in one piece, from any thread

    def warn(self, message: str) -> None:
        self.note(f"warning: {message}")

    @contextmanager
    def step(self, title: str) -> Iterator[Advance]:
        start, in_a_bar = time.monotonic(), self._inner is not None
        if self._inner is not None:
            shown = _listed(title, self._inner)
        else:
            shown = self._bar(title, start) if sys.stderr.isatty() else self._lines(title, start)
        with shown as advance:
            yield advance
        if self._verbose or not in_a_bar:
            self.note(f"{title}: done in {_clock(time.monotonic() - start)}")

    @contextmanager
    def _bar(self, title: str, start: float) -> Iterator[Advance]:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

        inner = self._inner = _Titles()
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TimeElapsedColumn(),
            TextColumn("{task.fields[status]} {task.fields[inner]}", markup=False),
        )
        try:
            with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
                task = bar.add_task(title, total=None, status="", inner=inner)
                yield lambda done, total: bar.update(
                    task, completed=done, total=total, status=_status(done, total, start)
                )
        finally:
            self._inner = None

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


@contextmanager
def _listed(title: str, titles: list[str]) -> Iterator[Advance]:
    titles.append(title)
    try:
        yield lambda done, total: None
    finally:
        titles.remove(title)


def _status(done: float, total: float, start: float) -> str:
    if not (done and total):
        return ""
    left = (time.monotonic() - start) * (total - done) / done
    return f"{done / total:.0%}, about {_clock(left)} left"


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{seconds:.1f} s"
