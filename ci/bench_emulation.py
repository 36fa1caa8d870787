"""Times the short form of the emulated checks, which a build with no card runs by itself.

    python -m ci.bench_emulation ARTIFACT_FOLDER

The virtual card's library is compiled first, and timed apart: that happens once on a machine.
It fails if the checks do not pass, or take over 60 CPU-seconds.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from buildkit.artifact import manifest
from buildkit.cli.output import table
from buildkit.engine import emulation, virtual
from buildkit.machines.local import LocalRunner
from buildkit.support import home
from buildkit.validate.model import Subject, Validation

MOST_CPU_SECONDS = 60
KEPT = ("toolchains", "downloads", "memo", "build-environments")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("artifact", type=Path)
    folder = parser.parse_args().artifact.absolute()
    subject = Subject(folder, manifest.require(folder), LocalRunner(), ())
    with tempfile.TemporaryDirectory(dir=home.folder("work")) as cold:
        for name in KEPT:
            Path(cold, name).symlink_to(home.folder(name))
        os.environ |= {"BUILDKIT_HOME": cold, "ROCR_VISIBLE_DEVICES": "-1"}
        start = _cpu_seconds()
        virtual.library()
        compiled = _cpu_seconds()
        found = emulation.briefly(subject, Validation(()))
        checks = _cpu_seconds() - compiled
    rows = [("library", f"{compiled - start:.1f}"), (f"checks: {found.emulated}", f"{checks:.1f}")]
    print(table(("", "CPU-seconds"), rows))
    return int(found.emulated != "passed" or checks > MOST_CPU_SECONDS)


def _cpu_seconds() -> float:
    return sum(os.times()[:4])


if __name__ == "__main__":
    sys.exit(main())
