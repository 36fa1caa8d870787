"""Where checks run."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from buildkit import process
from buildkit.gpu.model import Host

# These say which GPUs the user wants used, and how. Nothing else may prop up an artifact.
_INHERITED = (
    "BUILDKIT_KFD_NODES",
    "HIP_VISIBLE_DEVICES",
    "HSA_OVERRIDE_GFX_VERSION",
    "ROCM_PATH",
    "ROCR_VISIBLE_DEVICES",
)


class Runner(Protocol):
    def host(self) -> Host:
        """The machine's GPUs."""

    def place(self, path: Path) -> Path:
        """Make a file or folder of this machine available there, and give its path there."""

    def run(
        self, command: process.Command, *, env: Mapping[str, str] | None = None, timeout: float
    ) -> process.Result:
        """Run a command in a bare environment, with `env` added."""


class LocalRunner:
    def __init__(self, log: Path | None = None) -> None:
        self._log = log

    def host(self) -> Host:
        from buildkit.gpu.detect import detect

        return detect()

    def place(self, path: Path) -> Path:
        return path.absolute()

    def run(
        self, command: process.Command, *, env: Mapping[str, str] | None = None, timeout: float
    ) -> process.Result:
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        # ggml also loads back ends from the working directory.
        return process.run(
            command, cwd=Path("/"), env={**inherited, **(env or {})}, log=self._log, timeout=timeout
        )
