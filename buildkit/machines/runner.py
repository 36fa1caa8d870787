"""Where checks run: on this machine, or on another over ssh."""

import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO

from buildkit.gpu import kfd
from buildkit.gpu.model import Gpu, Host
from buildkit.machines import sensors
from buildkit.support import process

INHERITED = (
    "BUILDKIT_KFD_NODES",
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "HSA_OVERRIDE_GFX_VERSION",
    "ROCM_PATH",
    "ROCR_VISIBLE_DEVICES",
)
"""These say which GPUs the user wants used, and how. Nothing else may prop up an artifact."""

Watch = Callable[[], bool]
"""Called now and then while a program runs. True stops it, and so does an exception."""

_SECONDS_BETWEEN_WATCHES = 0.5
_AMDGPU_VERSION, _KERNEL_VERSION = "/sys/module/amdgpu/version", "/proc/sys/kernel/osrelease"


class Runner(ABC):
    """A machine that programs can be run on."""

    destination: str | None = None
    """As given to ssh. None for this machine."""
    backend = "ROCm"
    """ggml's name for the machine's GPUs, without their numbers."""
    log: Path | None = None
    """On this machine. Commands and their output are added to it."""

    @abstractmethod
    def host(self) -> Host:
        """The machine's GPUs."""

    @abstractmethod
    def variables(self) -> dict[str, str]:
        """Those of `INHERITED` that are set there."""

    @abstractmethod
    def place(self, path: Path, *beside: Path) -> Path:
        """Make a file or folder of this machine available there, and give its path there.

        `beside` names more files of a file's folder, which must lie beside it there too.
        """

    @abstractmethod
    def run(
        self,
        command: process.Command,
        *,
        env: Mapping[str, str] | None = None,
        timeout: float,
        watch: Watch | None = None,
    ) -> process.Result:
        """Run a command in a bare environment, with `env` added."""

    @abstractmethod
    def run_hook(self, command: process.Command, *, timeout: float) -> process.Result:
        """Run a command of the user's, in the user's own environment."""

    @abstractmethod
    def read(self, patterns: Sequence[str]) -> dict[str, str]:
        """The small, readable files that match absolute patterns with `*`: their texts by path."""

    @abstractmethod
    def take(self, path: Path) -> bytes:
        """Remove a file there, and give what it held. Empty if there is none."""

    @abstractmethod
    def scratch(self) -> AbstractContextManager[Path]:
        """An empty private folder there, with a path short enough to hold a socket."""

    @abstractmethod
    def reach(self, socket: Path) -> AbstractContextManager[Path]:
        """The path on this machine of a Unix socket there, which need not exist yet."""

    @property
    def name(self) -> str:
        return self.destination or os.uname().nodename

    def state(self) -> object:
        """JSON that changes when the machine or its GPUs do."""
        return [self.destination, [asdict(gpu) for gpu in self.host().gpus], self.variables()]

    def readings(self, gpus: Sequence[Gpu]) -> list[sensors.Reading]:
        found = self.read([pattern for gpu in gpus for pattern in sensors.patterns(gpu)])
        return [sensors.reading(gpu, found) for gpu in gpus]

    def driver(self) -> str:
        """The kernel's own amdgpu has no version apart from the kernel's."""
        found = self.read([_AMDGPU_VERSION, _KERNEL_VERSION])
        names = {_AMDGPU_VERSION: "amdgpu", _KERNEL_VERSION: "Linux"}
        return ", ".join(f"{names[path]} {found[path].strip()}" for path in names if path in found)


def for_host(destination: str | None) -> Runner:
    """The machine that `--on` names, or else this one."""
    if destination is None:
        return LocalRunner()
    from buildkit.machines.ssh import SshRunner

    return SshRunner(destination)


class LocalRunner(Runner):
    def __init__(self, log: Path | None = None) -> None:
        self.log = log

    def host(self) -> Host:
        from buildkit.gpu.detect import detect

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
        cwd = Path("/")  # ggml also loads back ends from the working directory
        if watch is None:
            return process.run(command, cwd=cwd, env=env, log=self.log, timeout=timeout)
        result = watched(command, watch, timeout, cwd=cwd, env=env)
        add_to_log(self.log, process.to_paste(command, cwd, env), result)
        return result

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
        import tempfile

        with tempfile.TemporaryDirectory(prefix="buildkit-", dir="/tmp") as folder:
            yield Path(folder)

    @contextmanager
    def reach(self, socket: Path) -> Iterator[Path]:
        yield socket


def watched(
    command: process.Command,
    watch: Watch,
    timeout: float,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: IO[bytes] | None = None,
) -> process.Result:
    """Like `process.run`. A program that `watch` stops counts as having run out of time."""
    output = [b"", b""]
    deadline = time.monotonic() + timeout

    def drain() -> None:
        output[:] = child.communicate()

    if not _can_start(command[0]):
        return process.run(command, cwd=cwd, env=env)  # for its account of why not
    with process.started(command, cwd=cwd, env=env, stdin=stdin) as child:
        reader = threading.Thread(target=drain, daemon=True)
        reader.start()
        stopped = False
        while not stopped:
            reader.join(_SECONDS_BETWEEN_WATCHES)
            if child.poll() is not None:
                break
            stopped = watch() or time.monotonic() > deadline
    reader.join(5)
    stdout, stderr = (each.decode(errors="replace") for each in output)
    return process.Result(child.returncode, stdout, stderr, timed_out=stopped)


def add_to_log(log: Path | None, command: str, result: process.Result) -> None:
    if log:
        with log.open("a", encoding="utf-8") as sink:
            sink.write(f"\n$ {command}\n{result.stderr}{result.stdout}")


def _can_start(program: str | Path) -> bool:
    import shutil

    return shutil.which(program) is not None
