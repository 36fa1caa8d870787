"""Node and npm for a build that needs them: the host's, or Debian's unpacked without root."""

import mmap
import platform
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from buildkit.errors import ToolchainError
from buildkit.support import files, process, progress
from buildkit.toolchain import lock, managed, packages, unpack
from buildkit.toolchain.model import LOADER

_MODULES = "/usr/share/nodejs"
# Debian's Node reads parts of itself from _MODULES as it starts. No variable moves them.
_BUILT_IN_PATH = re.compile(rb"%s(?=/[\w/.-]+\.js\0)" % _MODULES.encode())
# Native add-ons ask for these. One with its own RUNPATH would get the host's, of another glibc.
_GLIBC_PARTS = ("libdl.so.2", "libpthread.so.0", "libresolv.so.2", "librt.so.1", "libutil.so.1")


def on_path(at_least: tuple[int, int]) -> Path | None:
    """Gives the folder of the host's Node, if it is recent enough and has npm."""
    found = shutil.which("node")
    if not (found and shutil.which("npm")):
        return None
    version = process.run([found, "--version"]).stdout
    return Path(found).parent if tuple(map(int, re.findall(r"\d+", version))) >= at_least else None


@contextmanager
def from_debian(scratch: Path) -> Iterator[Path]:
    """Yields a folder with `node` and `npm`. Only their packages are kept, for the next build."""
    if platform.machine() != "x86_64":
        raise ToolchainError("Node can be fetched only on an x86-64 host.", "Install Node and npm.")
    root = scratch / "node"
    files.remove(root)
    try:
        _fetch(root)
        with _short_name(root / _MODULES.lstrip("/")) as modules:
            _relocate(root, modules)
            yield _only_node_and_npm(root)
    finally:
        files.remove(root)


def _fetch(root: Path) -> None:
    # The toolchains' downloads are in the same folder, and some packages are in both sets.
    with managed.changing(), progress.step("Fetching Node from Debian"):
        debs = [package.path for package in packages.download_pinned(lock.NODE)]
        unpack.extract(debs, root)


@contextmanager
def _short_name(folder: Path) -> Iterator[str]:
    """Yields a link to `folder` whose path is as long as _MODULES, and so fits in its place."""
    with tempfile.TemporaryDirectory(prefix="", dir="/tmp") as private:
        link = f"{private}/".ljust(len(_MODULES), "n")
        Path(link).symlink_to(folder)
        yield link


def _relocate(root: Path, modules: str) -> None:
    libraries, program = root / unpack.LIBRARIES, root / "usr/bin/node"
    for library in libraries.glob("libnode.so.*"):
        with library.open("r+b") as stream, mmap.mmap(stream.fileno(), 0) as content:
            for start, end in [found.span() for found in _BUILT_IN_PATH.finditer(content)]:
                content[start:end] = modules.encode()
    needs = [word for name in _GLIBC_PARTS for word in ("--add-needed", name)]
    patchelf = process.own_program("patchelf")
    commands: tuple[process.Command, ...] = (
        [patchelf, *needs, program],
        [patchelf, "--force-rpath", "--set-rpath", libraries, program],
        [patchelf, "--set-interpreter", libraries / LOADER, program],
        [program, "--eval", ""],
    )
    for command in commands:
        if not (result := process.run(command)).ok:
            raise ToolchainError(
                f"Debian's Node does not run here: {Path(command[0]).name} {result.how_it_ended()}",
                "Install Node and npm.",
            )


def _only_node_and_npm(root: Path) -> Path:
    """Links Node's programs into a folder. The rest of usr/bin would hide the host's programs."""
    folder = root / "on-path"
    folder.mkdir()
    for name in ("node", "npm", "npx"):
        (folder / name).symlink_to(f"../usr/bin/{name}")
    return folder
