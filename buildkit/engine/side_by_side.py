"""Making components at the same time, each as soon as what it reads is stored."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial

from buildkit.engine import execute
from buildkit.plan import Component
from buildkit.support import background, progress, stopping

Make = Callable[[Component, progress.Advance], None]
_SECONDS_TO_STOP = 10


def make_all(components: Sequence[Component], make: Make, advance: progress.Advance) -> None:
    """The first failure, or Ctrl-C, stops the others. The next run resumes their work."""
    stop = threading.Event()
    shares = {component.key: 0.0 for component in components}
    whole = sum(component.step.rough_seconds for component in components)

    def report(component: Component, done: float, total: float) -> None:
        shares[component.key] = component.step.rough_seconds * (done / total if total else 0)
        advance(sum(shares.values()), whole)

    def work(component: Component) -> None:
        stopping.signal.set(stop)
        make(component, partial(report, component))
        report(component, 1, 1)

    waiting = sorted(components, key=lambda component: -component.step.rough_seconds)
    running: dict[Future[None], Component] = {}
    try:
        while waiting or running:
            unmade = {component.key for component in (*waiting, *running.values())}
            for component in list(waiting):
                if unmade.isdisjoint(need.key for need in execute.reads(component)):
                    waiting.remove(component)
                    running[background.start(partial(work, component))] = component
            for finished in wait(running, return_when=FIRST_COMPLETED).done:
                del running[finished]
                finished.result()
    finally:
        stop.set()
        wait(running, _SECONDS_TO_STOP)
