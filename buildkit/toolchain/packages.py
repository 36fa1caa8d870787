"""From a managed toolchain's name to its packages, and from those to a working folder."""

import platform
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from buildkit import config
from buildkit.errors import DownloadError, ToolchainError
from buildkit.support import files, home, progress
from buildkit.toolchain import amd_pip, debian, package_set, unpack
from buildkit.toolchain.model import Rocm
from buildkit.toolchain.package_set import AMD_PIP, Package, PackageSet

_FRESH_SECONDS = 3600


def resolve(name: str) -> PackageSet:
    """The packages that `name` has today."""
    if platform.machine() != "x86_64":
        raise ToolchainError(
            f"The managed toolchains run on x86-64, and this host is {platform.machine()}.",
            "Build on an x86-64 host, or name an installed ROCm with --toolchain.",
        )
    with progress.step(f"Looking up the {name} toolchain"):
        if name == AMD_PIP:
            (sysroot,), compiler = debian.resolve(debian.SYSROOT), amd_pip.resolve()
        else:
            compiler, sysroot = debian.resolve(name, debian.SYSROOT)
    resolved = PackageSet(name, compiler, sysroot)
    files.write_json(_plan(name), resolved.record() | {"asked": _question(), "at": time.time()})
    return resolved


def recently_resolved(name: str) -> PackageSet | None:
    """The last hour's answer, which gives a dry run and the build after it the same key."""
    with suppress(FileNotFoundError, files.DamagedRecordError, KeyError, ValueError):
        record = files.read_record(_plan(name), package_set.FORMAT)
        if record["asked"] == _question() and 0 <= time.time() - record["at"] < _FRESH_SECONDS:
            return package_set.parse(record)
    return None


def download(wanted: PackageSet) -> None:
    """Have every package in the downloads folder, with the right hash."""
    try:
        download_part(wanted.name, wanted.compiler)
        download_part(debian.SYSROOT, wanted.sysroot)
    except DownloadError:
        _plan(wanted.name).unlink(missing_ok=True)  # the mirror may have moved on
        raise


def unpack_whole(wanted: PackageSet) -> None:
    """Make the toolchain's folder from downloaded packages: all of it, or nothing."""
    folder = wanted.toolchain().path
    compiler, sysroot = ([p.path for p in part] for part in (wanted.compiler, wanted.sysroot))
    files.remove(folder)  # whatever is there has no record
    with progress.step(f"Unpacking the {wanted.name} toolchain"), files.atomically(folder) as draft:
        if wanted.name == AMD_PIP:
            amd_pip.unpack(draft, compiler, sysroot)
        else:
            unpack.unpack(draft, compiler, sysroot)
            unpack.settle(draft, folder)
        files.write_json(draft / package_set.RECORD, wanted.record())


def layout(name: str, folder: Path) -> Rocm:
    return amd_pip.layout(folder) if name == AMD_PIP else unpack.layout(folder)


def download_part(
    set_name: str, packages: Sequence[Package], present: Sequence[Package] = ()
) -> None:
    """Have these packages of one set. `present` are those that they were resolved on top of."""
    missing = [package for package in packages if not package.is_downloaded()]
    if not missing:
        return
    for package in missing:
        package.path.unlink(missing_ok=True)  # apt would trust it for its size
    if set_name == AMD_PIP:
        amd_pip.download(missing)
    else:
        debian.download(set_name, packages, missing, present)
    for package in missing:
        if not package.is_downloaded():
            package.path.unlink(missing_ok=True)
            raise DownloadError(
                f"{package.file} did not arrive with the hash that was listed for it.",
                "Run the command again. If that fails too, use another mirror.",
            )


def _plan(name: str) -> Path:
    return home.root() / "downloads" / f"{name}.plan.json"


def _question() -> str:
    settings = config.load()
    places = (settings.debian_mirror, settings.debian_keyring, settings.rocm_index)
    return files.digest([package_set.LAYOUT, places])
