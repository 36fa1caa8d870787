"""Checks, what they are run on, and the verdict that they add up to."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from buildkit import process
from buildkit.artifact.manifest import Manifest
from buildkit.gpu.model import Gpu
from buildkit.validate.runner import Runner

Status = Literal["passed", "failed", "skipped"]
Verdict = Literal["gpu-validated", "not-run-on-gpu", "failed"]


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    detail: str
    on_gpu: bool = False
    """Whether it has proof that the artifact's own code ran on a GPU."""


def passed(name: str, detail: str, *, on_gpu: bool = False) -> Check:
    return Check(name, "passed", detail, on_gpu)


def failed(name: str, detail: str) -> Check:
    return Check(name, "failed", detail)


def skipped(name: str, detail: str) -> Check:
    return Check(name, "skipped", detail)


def failed_run(name: str, result: process.Result) -> Check:
    """A program crashed, hung or gave up."""
    how = "ran out of time" if result.timed_out else f"ended with status {result.status}"
    return failed(name, f"The program {how}:\n{result.tail()}")


@dataclass(frozen=True)
class Validation:
    checks: tuple[Check, ...]

    @property
    def verdict(self) -> Verdict:
        if any(check.status == "failed" for check in self.checks):
            return "failed"
        return "gpu-validated" if any(check.on_gpu for check in self.checks) else "not-run-on-gpu"

    def requiring_gpu(self) -> "Validation":
        """The same, except that not having run on a GPU is a failure."""
        if self.verdict != "not-run-on-gpu":
            return self
        detail = "A GPU run was required, and none took place. `buildkit detect` may say why."
        return Validation((*self.checks, failed("require-gpu", detail)))

    def to_json(self) -> dict[str, Any]:
        return {"verdict": self.verdict, "checks": [asdict(check) for check in self.checks]}


@dataclass(frozen=True)
class Subject:
    """An artifact under test."""

    folder: Path
    """On this machine. `runner.place` gives its path where programs run."""
    manifest: Manifest
    runner: Runner
    gpus: tuple[Gpu, ...]
    """The runner's GPUs that the artifact was built for."""
    options: Mapping[str, str] = field(default_factory=dict)
    """The recipe's options in this run, such as the Python to import a wheel in."""

    def run(
        self,
        program: str,
        *arguments: str | Path,
        env: Mapping[str, str] | None = None,
        timeout: float = 120,
    ) -> process.Result:
        """Run one of the artifact's programs."""
        command = [self.runner.place(self.folder) / "bin" / program, *arguments]
        return self.runner.run(command, env=env, timeout=timeout)


Checker = Callable[[Subject], Iterable[Check]]
