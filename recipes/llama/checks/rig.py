"""An artifact on its cards: what every rung above the first runs its programs through."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from buildkit.errors import CheckError
from buildkit.gpu.model import Gpu
from buildkit.machines import cards
from buildkit.machines.runner import Watch
from buildkit.support import process
from buildkit.validate.model import Subject, how_it_ended

from . import models, readers
from .settings import RunSettings

_SECONDS_BETWEEN_READINGS = 2


class RunError(CheckError):
    """A program crashed, hung, or did not do what was asked of it."""

    def __init__(self, cause: str, subject: Subject) -> None:
        super().__init__(cause, "`buildkit explain LOG` may know the cause.", subject.runner.log)
        self.subject = subject


class TooHotError(CheckError):
    """A card reached the user's limit. That says nothing about the build."""


@dataclass
class Heat:
    """What the sensors showed while a program ran."""

    temperature: float | None = None
    throttled: bool = False


@dataclass(frozen=True)
class Run:
    result: process.Result
    heat: Heat

    @property
    def output(self) -> str:
        return f"{self.result.stderr}\n{self.result.stdout}"


@dataclass(frozen=True)
class Rig:
    """Get one from `opened`."""

    subject: Subject
    devices: tuple[readers.Device, ...]
    """As ggml lists them: one for each of `subject.gpus`, in the same order."""
    scratch: Path
    """A folder where the programs run."""
    references: dict[tuple[Path, int], bytes] = field(default_factory=dict)
    """The CPU's logits for a model and a context length, so that they are computed once."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(device.name for device in self.devices)

    @cached_property
    def driver(self) -> str:
        return self.subject.runner.driver()

    def gpu(self, name: str) -> Gpu:
        return self.subject.gpus[self.names.index(name)]

    def device(self, name: str) -> readers.Device:
        return self.devices[self.names.index(name)]

    def pinned(self, settings: RunSettings) -> RunSettings:
        """The settings with their devices named, so that no other back end can step in."""
        names = settings.devices or self.names
        return replace(settings, devices=names[:1] if settings.split_mode == "none" else names)

    def place(self, model: Path) -> Path:
        return self.subject.runner.place(model, *models.other_parts(model))

    def run(
        self,
        program: str,
        *arguments: str | Path,
        timeout: float | None = None,
        watch: Watch | None = None,
        must_succeed: bool = True,
    ) -> Run:
        """Run a program with an eye on the temperature. Raises `RunError` or `TooHotError`."""
        heat, last_reading = Heat(), time.monotonic()

        def keep_watch() -> bool:
            nonlocal last_reading
            if time.monotonic() - last_reading >= _SECONDS_BETWEEN_READINGS:
                self._take_temperature(heat)
                last_reading = time.monotonic()
            return bool(watch and watch())

        self._take_temperature(heat)
        limit = timeout or self.subject.settings.time_limit
        result = self.subject.run(program, *arguments, timeout=limit, watch=keep_watch)
        if must_succeed and not result.ok:
            raise self.error(f"{program} {how_it_ended(result)}")
        self._take_temperature(heat)
        return Run(result, heat)

    def require_weights_on(self, names: Sequence[str], run: Run) -> None:
        """Raise `RunError` unless a verbose run kept its model on these devices.

        A small model may have too few layers to reach every one of many.
        """
        used = [name for name in names if readers.weights_on(name, run.output)]
        if len(used) < min(len(names), 2):
            idle = ", ".join(name for name in names if name not in used)
            raise self.error(f"No layer was offloaded to {idle}.")

    def error(self, cause: str) -> RunError:
        return RunError(cause, self.subject)

    def _take_temperature(self, heat: Heat) -> None:
        gpus, limit = self.subject.gpus, self.subject.settings.max_temperature
        for gpu, reading in zip(gpus, self.subject.runner.readings(gpus), strict=True):
            heat.throttled |= reading.throttled
            if reading.temperature is None:
                continue
            heat.temperature = max(heat.temperature or 0, reading.temperature)
            if reading.temperature >= limit:
                raise TooHotError(
                    f"Stopped: {cards.label(gpu)} reached {reading.temperature:.0f} °C, "
                    f"and the limit is {limit} °C.",
                    "Cool the card, or change max_temperature in buildkit.toml.",
                )


@contextmanager
def opened(subject: Subject) -> Iterator[Rig]:
    """Raises `RunError` unless the artifact finds exactly the subject's GPUs."""
    if not subject.gpus:
        raise RunError(f"No free {' or '.join(subject.manifest.targets)} GPU is here.", subject)
    result = subject.run("llama-bench", "--list-devices", timeout=subject.settings.time_limit)
    if not result.ok:
        raise RunError(f"llama-bench {how_it_ended(result)}", subject)
    listed = readers.devices(result.stdout)
    devices = tuple(each for each in listed if each.name.startswith(subject.runner.backend))
    if len(devices) != len(subject.gpus):
        expected = ", ".join(map(cards.label, subject.gpus))
        raise RunError(
            f"The driver lists {expected}, but the build finds {len(devices) or 'none'}. "
            f"`buildkit doctor` checks the machine.\n{result.tail()}",
            subject,
        )
    with subject.runner.scratch() as scratch:
        yield Rig(subject, devices, scratch)
