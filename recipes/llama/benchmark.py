"""Measuring a build with llama-bench: on the cards, or else on the CPU."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from buildkit.errors import InputError
from buildkit.machines.runner import Runner
from buildkit.validate.benchmark import STANDARD, Benchmark, Dimension, Workload

from . import tuning, user_model
from .checks import models
from .checks.rig import Rig, opened
from .checks.settings import ALL_LAYERS, RunSettings

if TYPE_CHECKING:
    from buildkit.validate.history import Speed


class LlamaBench(Benchmark):
    programs = ("llama-bench",)
    switches = tuning.SWITCHES

    @classmethod
    def model(cls, name: str, runner: Runner) -> str:
        return str(user_model.find(name))

    def measure(
        self, settings: RunSettings | None = None, workload: Workload = STANDARD
    ) -> Sequence["Speed"]:
        from .checks import bench

        rig = self._rig
        found = bench.measure(rig, self._model, settings or RunSettings(), workload, record=False)
        if not rig.devices and (stray := found.rows[0].gpus):
            raise InputError(
                f"llama-bench found {stray}, which is not among the build's free cards.",
                "`buildkit detect` lists the cards. Tune a build for them.",
            )
        return found.speeds

    @property
    def cards(self) -> list[str]:
        return [device.description for device in self._rig.devices]

    def dimensions(self, workload: Workload) -> list[Dimension]:
        from .checks import agreement

        if not self.subject.has(agreement.PROGRAM):
            raise InputError(
                f"{self.subject.manifest.key} has no {agreement.PROGRAM}, which tuning needs.",
                "Name a build that has it.",
            )
        return tuning.dimensions(workload.prompt, len(self.subject.gpus))

    def fault(self, settings: RunSettings | None) -> str | None:
        from .checks import agreement

        check = agreement.check(self._rig, settings or RunSettings(), self._model)
        if check.status == "passed":
            return None
        return check.detail if self.subject.gpus else "Its output does not match the reference's."

    def command(self, folder: Path, settings: RunSettings | None) -> list[str]:
        offload = ALL_LAYERS if self.subject.gpus else ()
        flags = settings.flags() if settings else []
        return [str(folder / "bin/llama-server"), "-m", str(self._model), *offload, *flags]

    @cached_property
    def _model(self) -> Path:
        named = self.subject.settings.model
        return user_model.find(named) if named else models.for_speed()

    @cached_property
    def _rig(self) -> Rig:
        if self.subject.gpus:
            return self.cleanup.enter_context(opened(self.subject))
        return Rig(self.subject, (), self.cleanup.enter_context(self.subject.runner.scratch()))
