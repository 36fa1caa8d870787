"""Getting a virtual machine ready: its library compiled, and its files written."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from buildkit import config
from buildkit.emulator import preload, sysfs
from buildkit.emulator.machine import VirtualMachine
from buildkit.engine import execute
from buildkit.errors import ToolchainError
from buildkit.machines.virtual import VirtualRunner
from buildkit.plan import Component
from buildkit.steps.virtual_card import VirtualCard
from buildkit.store import entries
from buildkit.support import files, home
from buildkit.toolchain import shelf, system
from buildkit.toolchain.choose import choose
from buildkit.toolchain.model import Toolchain
from buildkit.toolchain.package_set import NAMES


def enter(machine: VirtualMachine) -> None:
    """Put every program that this process starts from now on, or becomes, on this machine."""
    os.environ.update(environment(machine, os.environ))


def environment(machine: VirtualMachine, inherited: Mapping[str, str]) -> dict[str, str]:
    """What to add to a program's environment to put it on this machine."""
    return preload.environment(_lasting_library(), _written(machine), inherited)


def runner(machine: VirtualMachine) -> VirtualRunner:
    return VirtualRunner(machine, _written(machine), library())


def library() -> Path:
    """One serves every artifact, whichever toolchain built that, and with whichever HIP."""
    component = Component("virtual-card", VirtualCard(toolchain()))
    return execute.make(component).path / preload.LIBRARY


def toolchain() -> Toolchain:
    """Any will do, so none is downloaded while one is here."""
    return installed_toolchain() or choose(config.load().toolchain, ())


def installed_toolchain(preferred: str | None = None) -> Toolchain | None:
    for name in sorted((*NAMES, system.NAME), key=lambda name: name != preferred):
        if name == system.NAME:
            with suppress(ToolchainError):
                return choose(name, ())
        elif installed := shelf.current(name):
            return installed.toolchain()
    return None


def _lasting_library() -> Path:
    """Out of reach of `cache gc`: without it, a program's next child would get the real cards."""
    with entries.in_use():
        stored = library()
        lasting = home.folder("virtual-machines", stored.parents[1].name) / stored.name
        with files.atomically(lasting) as draft:
            files.link_or_copy(stored, draft)
    return lasting


def _written(machine: VirtualMachine) -> Path:
    """It outlives this process, which a program may replace, so equal machines share a folder."""
    machines = home.folder("virtual-machines")
    with tempfile.TemporaryDirectory(dir=machines) as scratch:
        draft = Path(scratch, "machine")
        sysfs.write(machine, draft)
        texts = {str(p.relative_to(draft)): p.read_text() for p in files.walk(draft) if p.is_file()}
        folder = machines / files.digest(texts)[:16]
        with suppress(OSError):  # it is there already
            draft.rename(folder)
    return folder
