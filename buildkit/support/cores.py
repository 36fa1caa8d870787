"""One pool of cores for all the work of a run."""

import heapq
import itertools
import math
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class Pool:
    """Free cores go to the most urgent of those who wait, and among equals to the first."""

    def __init__(self, size: int) -> None:
        self.size = self._free = size
        self._changed = threading.Condition()
        self._queue: list[tuple[float, int]] = []
        self._arrivals = itertools.count()
        self._turns: dict[str, threading.Lock] = defaultdict(threading.Lock)

    @contextmanager
    def taken(self, name: str, cores: int = 1, urgency: float = math.inf) -> Iterator[None]:
        """Jobs of one name take turns, so that the second finds the first's result in a cache."""
        with self._changed:
            turn = self._turns[name]
        with turn:
            if cores:
                self._take(cores, urgency)
            try:
                yield
            finally:
                with self._changed:
                    self._free += cores
                    self._changed.notify_all()

    def _take(self, cores: int, urgency: float) -> None:
        with self._changed:
            place = (-urgency, next(self._arrivals))
            heapq.heappush(self._queue, place)
            self._changed.wait_for(lambda: self._queue[0] == place and self._free >= cores)
            heapq.heappop(self._queue)
            self._free -= cores
            self._changed.notify_all()
