"""Runs programs on this machine."""

import glob
import os
import socket as sockets
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from buildkit.gpu import kfd
from buildkit.gpu.detect import detect
from buildkit.gpu.model import Host
from buildkit.machines import shell
from buildkit.machines.runner import INHERITED, Runner
from buildkit.support import process
from buildkit.support.process import Watch


class LocalRunner(Runner):
    def __init__(self, log: Path | None = None, variables: Mapping[str, str] | None = None) -> None:
        """`variables` go on top of the inherited ones."""
        self.log = log
        self._given = dict(variables or {})

    def host(self) -> Host:
        return detect(variables=self._given)

    def state(self) -> object:
        """Reads only the driver's list: every cached build asks, and rocminfo is slow."""
        return [None, [asdict(gpu) for gpu in kfd.usable_gpus()], self.variables()]

    def variables(self) -> dict[str, str]:
        return {name: os.environ[name] for name in INHERITED if name in os.environ} | self._given

    def own_variables(self) -> dict[str, str]:
        return dict(os.environ)

    def can_write(self, folder: str) -> bool:
        return os.access(f"{folder}/.", os.W_OK)

    def place(self, path: Path, *beside: Path) -> Path:
        return path.absolute()

    def remove_placed(self, names: Collection[str]) -> None:
        """Does nothing, since `place` makes no copy here."""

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

    def script(
        self,
        script: str,
        data: Iterable[bytes] = (),
        *,
        timeout: float,
        watch: Watch | None = None,
        on_line: Callable[[str], None] | None = None,
    ) -> process.Result:
        with shell.fed(script, data) as (line, stdin):
            command = ["/bin/sh", "-c", line]
            return process.run(command, timeout=timeout, stdin=stdin, watch=watch, on_line=on_line)

    def connect(self, address: str, port: int) -> sockets.socket:
        return sockets.create_connection((address, port))

    def read(self, patterns: Sequence[str]) -> dict[str, str]:
        found = {}
        only_stars = ("*".join(map(glob.escape, each.lstrip("/").split("*"))) for each in patterns)
        for path in (path for each in only_stars for path in Path("/").glob(each)):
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
