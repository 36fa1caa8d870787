"""Times both torch recipes for both cards, from an empty store and an empty ccache.

    python -m ci.bench_torch_recipes [--source BITSANDBYTES_TREE]

The toolchain, downloads and build environments are those of BUILDKIT_HOME. Checks are included.
Whatever a first run has to fetch counts towards its time.
"""

import argparse
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

from buildkit.cli.output import table
from buildkit.support import home, process

TARGETS = ("gfx906", "gfx908")
KEPT = ("toolchains", "downloads", "memo", "build-environments")


def measure(arguments: list[str]) -> tuple[float, float]:
    """The CPU and wall seconds of one build."""
    with tempfile.TemporaryDirectory(dir=home.folder("work")) as cold:
        for name in KEPT:
            Path(cold, name).symlink_to(home.folder(name))
        command = [sys.executable, "-m", "buildkit", *arguments]
        cpu, wall = _cpu_seconds(), time.monotonic()
        result = process.run(command, env=os.environ | {"BUILDKIT_HOME": cold})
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
            cpu, wall = measure([recipe, "--arch", target, *flags])
            rows.append((recipe, target, f"{cpu:.0f}", f"{wall:.0f}", f"{os.getloadavg()[0]:.1f}"))
    print(table(("Recipe", "Target", "CPU s", "Wall s", f"Load ({os.cpu_count()} cores)"), rows))


if __name__ == "__main__":
    main()
