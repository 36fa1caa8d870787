"""The toolchains that buildkit installs in its home."""

from buildkit import files, home
from buildkit.errors import InputError, did_you_mean
from buildkit.toolchain import debian
from buildkit.toolchain.apt import Package
from buildkit.toolchain.model import Toolchain


def installed(name: str) -> Toolchain | None:
    if name not in debian.SUITES:
        raise InputError(f"There is no toolchain {name}.", did_you_mean(name, debian.SUITES))
    pointer = home.root() / "toolchains" / f"{name}.json"
    if not pointer.exists():
        return None
    identity = files.read_record(pointer, 1)["id"]
    record = files.read_record(pointer.with_name(f"{name}-{identity}") / "toolchain.json", 1)
    parts = (tuple(Package(**row) for row in record[part]) for part in ("compiler", "sysroot"))
    return debian.Lock(name, *parts).toolchain()


def planned(name: str) -> Toolchain:
    return installed(name) or debian.resolve(name).toolchain()


def install(name: str) -> Toolchain:
    with home.lock(f"toolchain-{name}", f"the {name} toolchain"):
        return installed(name) or debian.install(debian.resolve(name))
