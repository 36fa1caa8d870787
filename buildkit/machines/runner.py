"""The interface to a machine that runs programs: this one, or another over ssh."""

import os
import shlex
import socket as sockets
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path

from buildkit.gpu import environment
from buildkit.gpu.model import Gpu, Host
from buildkit.machines import sensors
from buildkit.support import process
from buildkit.support.process import Watch

INHERITED = (
    "BUILDKIT_KFD_NODES",
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "HSA_OVERRIDE_GFX_VERSION",
    "ROCM_PATH",
    "ROCR_VISIBLE_DEVICES",
)
"""The variables that choose GPUs. Checks inherit only these, so a build must work unaided."""

_OWN_VARIABLES = """
set -f
for name in $(env | cut -d= -f1); do
    case $name in
    *[!A-Za-z0-9_]*) ;;
    {names}) eval 'value=$'"$name" && printf '%s=%s\\0' "$name" "$value" ;;
    esac
done
"""
_SECONDS_FOR_A_QUESTION = 60
_AMDGPU_VERSION, _KERNEL_VERSION = "/sys/module/amdgpu/version", "/proc/sys/kernel/osrelease"


class Runner(ABC):
    """A machine that programs can be run on."""

    destination: str | None = None
    """The name that ssh is given. None for this machine."""
    backend = "ROCm"
    """What drives the machine's GPUs."""
    log: Path | None = None
    """A file on this machine that commands and their output are added to."""

    @abstractmethod
    def host(self) -> Host:
        """Returns the machine's GPUs."""

    @abstractmethod
    def variables(self) -> dict[str, str]:
        """Returns the variables of `INHERITED` that are set there."""

    @abstractmethod
    def place(self, path: Path, *beside: Path) -> Path:
        """Makes a file or folder of this machine available there, and returns its path there.

        `beside` names more files of a file's folder, which must lie beside it there too.
        """

    @abstractmethod
    def remove_placed(self, names: Collection[str]) -> None:
        """Removes the folders of these names that `place` made there, in this or an earlier run."""

    @abstractmethod
    def run(
        self,
        command: process.Command,
        *,
        env: Mapping[str, str] | None = None,
        timeout: float,
        watch: Watch | None = None,
    ) -> process.Result:
        """Runs a command in a bare environment, with `env` added."""

    @abstractmethod
    def run_hook(self, command: process.Command, *, timeout: float) -> process.Result:
        """Runs a command of the user's, in the user's own environment."""

    @abstractmethod
    def script(
        self,
        script: str,
        data: Iterable[bytes] = (),
        *,
        timeout: float,
        watch: Watch | None = None,
        on_line: Callable[[str], None] | None = None,
    ) -> process.Result:
        """Runs a script for `sh` in the user's environment, unlogged, with `data` as its input."""

    @abstractmethod
    def read(self, patterns: Sequence[str]) -> dict[str, str]:
        """Reads the small files that match absolute patterns with `*`. Returns texts by path."""

    @abstractmethod
    def take(self, path: Path) -> bytes:
        """Removes a file there, and returns what it held: nothing if there is no such file."""

    @abstractmethod
    def scratch(self) -> AbstractContextManager[Path]:
        """Makes an empty private folder there, and removes it on exit."""

    @abstractmethod
    def connect(self, address: str, port: int) -> AbstractContextManager[sockets.socket]:
        """Connects from there. A refusal is an `OSError`, or an end without data."""

    def refuses_forwarding(self, unused_port: int) -> bool:
        """Returns whether `connect` is forbidden, as opposed to finding nothing at the port."""
        return False

    def host_name(self) -> str:
        """Returns its name on the network, which an alias in the user's ssh config is not."""
        return self.name

    @property
    def name(self) -> str:
        return self.destination or os.uname().nodename

    def state(self) -> object:
        """Returns JSON that changes when the machine or its GPUs do."""
        return [self.destination, [asdict(gpu) for gpu in self.host().gpus], self.variables()]

    def own_variables(self) -> dict[str, str]:
        """Returns the user's variables that bear on ROCm. Checks run without most of them."""
        names = "|".join([*(f"{start}*" for start in environment.TUNING), *environment.OTHERS])
        script = _OWN_VARIABLES.format(names=names)
        printed = self.script(script, timeout=_SECONDS_FOR_A_QUESTION).stdout
        pairs = (pair.partition("=") for pair in printed.split("\0") if pair)
        return {name: value for name, _, value in pairs}

    def can_write(self, folder: str) -> bool:
        """Returns whether the user can make files in a folder there."""
        script = shlex.join(["test", "-w", f"{folder}/."])
        return self.script(script, timeout=_SECONDS_FOR_A_QUESTION).ok

    def readings(self, gpus: Sequence[Gpu]) -> list[sensors.Reading]:
        found = self.read(sorted({pattern for gpu in gpus for pattern in sensors.patterns(gpu)}))
        return [sensors.reading(gpu, found) for gpu in gpus]

    def driver(self) -> str:
        """Returns the versions of the kernel, and of amdgpu unless that is the kernel's own."""
        found = self.read([_AMDGPU_VERSION, _KERNEL_VERSION])
        names = {_AMDGPU_VERSION: "amdgpu", _KERNEL_VERSION: "Linux"}
        return ", ".join(f"{names[path]} {found[path].strip()}" for path in names if path in found)
