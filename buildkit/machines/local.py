"""This machine."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from buildkit.gpu import kfd
from buildkit.gpu.detect import detect
from buildkit.gpu.model import Host
from buildkit.machines.runner import INHERITED, Runner
from buildkit.support import process
from buildkit.support.process import Watch


class LocalRunner(Runner):
    def __init__(self, log: Path | None = None) -> None:
        self.log = log

    def host(self) -> Host:
        return detect()

    def state(self) -> object:
        """Without waiting for rocminfo: every cached build asks."""
        return [None, [asdict(gpu) for gpu in kfd.read_gpus()], self.variables()]

    def variables(self) -> dict[str, str]:
        return {name: os.environ[name] for name in INHERITED if name in os.environ}

    def place(self, path: Path, *beside: Path) -> Path:
        return path.absolute()

    def run(
        self,
        command: process.Command,
        *,
        env: Mapping[str, str] | None = None,
        timeout: float,
        watch: Watch | None = None,
    ) -> process.Result:
        env = {**self.variables(), **(env or {})}
        cwd = Path("/")  # some programs load plug-ins from the working directory
        return process.run(command, cwd=cwd, env=env, log=self.log, timeout=timeout, watch=watch)

    def run_hook(self, command: process.Command, *, timeout: float) -> process.Result:
        return process.run(command, log=self.log, timeout=timeout)

    def read(self, patterns: Sequence[str]) -> dict[str, str]:
        found = {}
        for path in (path for each in patterns for path in Path("/").glob(each.lstrip("/"))):
            with suppress(OSError):  # a sleeping card refuses to be read
                found[str(path)] = path.read_text(errors="replace")
        return found

    def take(self, path: Path) -> bytes:
        content = path.read_bytes() if path.exists() else b""
        path.unlink(missing_ok=True)
        return content

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="buildkit-", dir="/tmp") as folder:
            yield Path(folder)

    @contextmanager
    def reach(self, socket: Path) -> Iterator[Path]:
        yield socket
