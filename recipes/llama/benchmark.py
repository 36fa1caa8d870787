"""Measuring setups with the real programs: on the cards, or else on the CPU."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from buildkit.engine import validation
from buildkit.errors import InputError
from buildkit.features.tuning.search import UnusableError
from buildkit.features.tuning.space import Setup
from buildkit.validate.history import Speed
from buildkit.validate.model import Subject

from .checks import agreement, bench
from .checks.rig import Rig, RunError, opened
from .checks.settings import Workload


class LlamaBench:
    def __init__(
        self,
        subject: Subject,
        variants: Mapping[str, Path],
        model: Path,
        workload: Workload,
        cleanup: ExitStack,
    ) -> None:
        self._subject, self._variants = subject, variants
        self._model, self._workload = model, workload
        self._cleanup = cleanup
        self._rigs: dict[str, Rig] = {}

    @property
    def cards(self) -> list[str]:
        return [device.description for device in self._rig("").devices]

    def measure(self, setup: Setup, *, record: bool) -> Sequence[Speed]:
        try:
            rig = self._rig(setup.variant)
            record &= bool(rig.devices)  # the history is of cards
            measured = bench.measure(
                rig, self._model, setup.settings, self._workload, record=record
            )
        except RunError as error:
            if setup == Setup():
                raise
            raise UnusableError(error.cause) from error
        if not rig.devices and (stray := measured.rows[0].gpus):
            raise InputError(
                f"llama-bench found {stray}, which is not among the build's free cards.",
                "`buildkit detect` lists the cards. Tune a build for them.",
            )
        return measured.speeds

    def fault(self, setup: Setup) -> str | None:
        rig = self._rig(setup.variant)
        check = agreement.check(rig, setup.settings, self._model)
        if check.status == "passed":
            return None
        return check.detail if rig.devices else "Its output does not match the reference run's."

    def _rig(self, variant: str) -> Rig:
        if variant not in self._rigs:
            subject = self._subject
            if variant:
                subject = validation.beside(subject, self._variants[variant])
            if subject.gpus:
                self._rigs[variant] = self._cleanup.enter_context(opened(subject))
            else:
                scratch = self._cleanup.enter_context(subject.runner.scratch())
                self._rigs[variant] = Rig(subject, (), scratch)
        return self._rigs[variant]
