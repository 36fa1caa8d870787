"""Runs the rows that are named, and prints all that the folder of results holds."""

import argparse
import os
import sys
from pathlib import Path

from buildkit.engine import jobs
from buildkit.errors import BuildkitError
from ci.benchmark import baseline, builds
from ci.benchmark.bench import Bench

ROWS = {
    "baseline": baseline.run,
    "cold": builds.cold,
    "second-target": builds.second_target,
    "warm": builds.warm,
    "edit": builds.edit,
    "host-option": builds.host_option,
    "unchanged": builds.unchanged,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m ci.benchmark")
    parser.add_argument("results", type=Path)
    parser.add_argument("rows", nargs="+", choices=ROWS)
    parser.add_argument("--jobs", type=int, default=jobs.affordable())
    parser.add_argument("--arch", default="gfx908")
    parser.add_argument("--second-arch", default="gfx906")
    args = parser.parse_args()
    bench = Bench(args.results.resolve(), args.jobs, args.arch, args.second_arch)
    os.environ["BUILDKIT_HOME"] = str(bench.folder / "home")  # the rows empty it
    try:
        for row in args.rows:
            ROWS[row](bench)
    except BuildkitError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
