"""Times both torch recipes for both cards, from an empty store and an empty ccache.

    python -m ci.bench_torch_recipes [--source BITSANDBYTES_TREE]

The toolchain, downloads and build environments are those of BUILDKIT_HOME. Checks are included.
Whatever a first run has to fetch counts towards its time. The short form of the emulated checks is
timed apart, as a second call of the build, and without the one compile of the virtual card.
"""

import argparse
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

from buildkit.cli.output import table
from buildkit.engine import virtual
from buildkit.support import files, home, process
from buildkit.validate import probing

TARGETS = ("gfx906", "gfx908")
KEPT = ("toolchains", "downloads", "memo")


def measure(arguments: list[str]) -> list[float]:
    """The CPU and wall seconds of one build, then those of its emulated checks."""
    with tempfile.TemporaryDirectory(dir=home.folder("work")) as cold:
        for name in KEPT:
            Path(cold, name).symlink_to(home.folder(name))
        Path(cold, "build-environments").mkdir()
        for kept in home.folder("build-environments").iterdir():
            if kept.name != probing.COMPILED_KERNELS:
                Path(cold, "build-environments", kept.name).symlink_to(kept)
        card = virtual.library().parents[1]
        build = _timed([*arguments, "--no-emulate"], cold)
        files.copy_tree(card, Path(cold, "store", card.name))
        return [*build, *_timed(arguments, cold)]


def _timed(arguments: list[str], folder: str) -> tuple[float, float]:
    command = [sys.executable, "-m", "buildkit", *arguments]
    cpu, wall = _cpu_seconds(), time.monotonic()
    result = process.run(command, env=os.environ | {"BUILDKIT_HOME": folder})
    if not result.ok:
        sys.exit(result.tail(20))
    return _cpu_seconds() - cpu, time.monotonic() - wall


def _cpu_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", help="bitsandbytes' source. Default: upstream's tag.")
    source = parser.parse_args().source
    recipes = {
        "bitsandbytes": ["--torch-rocm", "6.4", *(["--source", source] if source else [])],
        "flash-attn": [],
    }
    rows = []
    for recipe, flags in recipes.items():
        for target in TARGETS:
            seconds = (f"{each:.0f}" for each in measure([recipe, "--arch", target, *flags]))
            rows.append((recipe, target, *seconds, f"{os.getloadavg()[0]:.1f}"))
    times = ("CPU s", "Wall s", "Emulated CPU s", "Emulated wall s")
    print(table(("Recipe", "Target", *times, f"Load ({os.cpu_count()} cores)"), rows))


if __name__ == "__main__":
    main()
