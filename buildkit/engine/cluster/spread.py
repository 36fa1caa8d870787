"""Dividing components between a cluster and this machine."""

import dataclasses
import pickle
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from buildkit.engine import execute
from buildkit.engine.cluster import client, worker
from buildkit.errors import BuildkitError
from buildkit.plan import Component
from buildkit.sources.model import Source
from buildkit.support import progress
from buildkit.toolchain.model import Toolchain


def make_all(
    components: list[Component], scheduler: str, parallel_jobs: int | None
) -> dict[str, BuildkitError]:
    """Make all that can be made, and return why each of the others was not."""
    waiting = {component.key: component for component in components}
    parcels = {key: parcel for key in waiting if (parcel := parcel_for(waiting[key]))}
    running: dict[Future[bool], Component] = {}
    unfinished = set(waiting)
    failures: dict[str, BuildkitError] = {}

    def finish(component: Component, error: BuildkitError | None = None) -> None:
        unfinished.remove(component.key)
        if error:
            failures[component.key] = error

    # The connection closes first, which is what ends the threads after an interrupt.
    with (
        ThreadPoolExecutor(len(components)) as threads,
        client.connected(scheduler) as workers,
        progress.step("Building on the cluster") as advance,
    ):
        while unfinished:
            advance(len(components) - len(unfinished), len(components))
            ready = [c for c in waiting.values() if not _keys_read(c) & unfinished]
            # Workers get their share before this thread gets busy with its own.
            if component := min(ready, key=lambda c: c.key not in parcels, default=None):
                del waiting[component.key]
                if failed := _keys_read(component) & failures.keys():
                    finish(component, failures[min(failed)])
                elif parcel := parcels.pop(component.key, None):
                    running[threads.submit(workers.make, component, parcel)] = component
                else:
                    finish(component, _make_here(component, parallel_jobs))
                continue
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                component = running.pop(future)
                try:
                    if future.result():
                        finish(component)
                    else:
                        waiting[component.key] = component  # now without a parcel
                except BuildkitError as error:
                    progress.warn(f"{component.name} failed. The rest is being finished first.")
                    finish(component, error)
    return failures


def _keys_read(component: Component) -> set[str]:
    return {need.key for need in execute.reads(component)}


def _make_here(component: Component, parallel_jobs: int | None) -> BuildkitError | None:
    try:
        execute.make(component, execute.pool_of(parallel_jobs))
    except BuildkitError as error:
        return error
    return None


def parcel_for(component: Component) -> bytes | None:
    """The component as a worker gets it, if it is one that a worker can make.

    That is one of buildkit's own steps, given a toolchain and nothing that only this machine has.
    """
    step = component.step
    is_ours = type(step).__module__.partition(".")[0] in ("buildkit", "buildkit_recipes")
    if is_ours and execute.uses_toolchain(component) and not _is_tied_here(step):
        with suppress(pickle.PicklingError, AttributeError, TypeError):
            return worker.parcel(component)
    return None


def _is_tied_here(value: object) -> bool:
    match value:
        case Source() | Path():
            return True
        case Component() | Toolchain():
            return False
        case Mapping():
            return _is_tied_here(tuple(value.values()))
        case tuple():
            return any(map(_is_tied_here, value))
    return dataclasses.is_dataclass(value) and _is_tied_here(vars(value))
