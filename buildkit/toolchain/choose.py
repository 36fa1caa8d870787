"""Which toolchain a build will use. Nothing is installed here."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.errors import InputError, ToolchainError, did_you_mean
from buildkit.support import progress
from buildkit.toolchain import capability, managed, package_set, system
from buildkit.toolchain.model import Toolchain, version_numbers
from buildkit.toolchain.package_set import AMD_PIP, NAMES


@dataclass(frozen=True)
class _Needs:
    targets: Sequence[str]
    hip_at_least: str | None
    hip_major: int | None

    def fault_of(self, hip_version: str) -> str | None:
        numbers = version_numbers(hip_version)
        if self.hip_at_least and numbers < version_numbers(self.hip_at_least):
            return f"it has HIP {hip_version}, and this build needs {self.hip_at_least} or later"
        if self.hip_major is not None and numbers[:1] != (self.hip_major,):
            return f"it has HIP {hip_version}, and this build needs HIP {self.hip_major}"
        return None


def choose(
    wanted: str | None,
    targets: Sequence[str],
    *,
    hip_at_least: str | None = None,
    hip_major: int | None = None,
) -> Toolchain:
    """`wanted` is a name or a folder. Without it: an installed ROCm, or else a managed one."""
    needs = _Needs(targets, hip_at_least, hip_major)
    if not wanted:
        return _first_installed(system.prefixes(), needs) or _default_managed(needs)
    name = wanted.strip().lower()
    if name in NAMES:
        return _checked(managed.planned(name), needs)
    if name == system.NAME:
        if found := _first_installed(system.prefixes(), needs):
            return found
        raise ToolchainError(
            "No ROCm installed on this host can serve this build.",
            capability.advice(targets, system.NAME),
        )
    return _in_folder(wanted, needs)


def _in_folder(wanted: str, needs: _Needs) -> Toolchain:
    folder = Path(os.path.expanduser(wanted)).resolve()  # noqa: PTH111 (it never raises)
    if not folder.is_dir():
        names = (*NAMES, system.NAME)
        raise InputError(
            f"The toolchain {wanted} is neither a known name nor a folder.",
            "Give the top folder of a ROCm install."
            if "/" in wanted
            else did_you_mean(wanted, names),
        )
    if found := package_set.read(folder):
        return _checked(replace(found.toolchain(), path=folder), needs)
    if not (prefixes := system.prefixes_in(folder)):
        raise ToolchainError(
            f"There is no ROCm in {folder}.",
            "Name the folder that holds include/hip, such as /opt/rocm; "
            "`buildkit toolchain list` shows those found.",
        )
    try:
        return _installed(prefixes[0], needs)
    except ToolchainError as error:
        cause = f"The ROCm in {prefixes[0]} cannot be used: {error.cause}."
        raise ToolchainError(cause, error.next_step) from error


def _first_installed(prefixes: Sequence[Path], needs: _Needs) -> Toolchain | None:
    for prefix in prefixes:
        try:
            return _installed(prefix, needs)
        except ToolchainError as error:
            progress.note(f"Not using the ROCm in {prefix}: {error.cause}.")
    return None


def _installed(prefix: Path, needs: _Needs) -> Toolchain:
    install = system.survey(prefix)
    fault = needs.fault_of(install.hip_version)
    if fault := fault or capability.obstacle(install.rocm, install.stamp, needs.targets):
        raise ToolchainError(fault, capability.advice(needs.targets, system.NAME))
    return install.toolchain()


def _default_managed(needs: _Needs) -> Toolchain:
    name = capability.hinted(needs.targets)
    if name is None or name == AMD_PIP:
        raise ToolchainError(
            f"Debian's toolchains are not known to serve {', '.join(needs.targets)}.",
            capability.advice(needs.targets, "debian"),
        )
    toolchain = managed.planned(name)
    if name == "debian" and (fault := needs.fault_of(toolchain.hip_version)):
        progress.note(f"Not using the debian toolchain: {fault}.")
        toolchain = managed.planned("debian-experimental")
    return _checked(toolchain, needs)


def _checked(toolchain: Toolchain, needs: _Needs) -> Toolchain:
    if fault := needs.fault_of(toolchain.hip_version):
        others = ", ".join(name for name in NAMES if name != toolchain.name)
        raise ToolchainError(
            f"The {toolchain.name} toolchain cannot be used: {fault}.",
            f"Give --toolchain another ({others}), or the folder of such a ROCm.",
        )
    return toolchain
