"""Runs the rows that are named."""

import argparse
from pathlib import Path

from buildkit.engine import jobs
from ci.benchmark import baseline
from ci.benchmark.bench import Bench

ROWS = {"baseline": baseline.run}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m ci.benchmark")
    parser.add_argument("results", type=Path)
    parser.add_argument("rows", nargs="+", choices=ROWS)
    parser.add_argument("--jobs", type=int, default=jobs.affordable())
    parser.add_argument("--arch", default="gfx908")
    parser.add_argument("--second-arch", default="gfx906")
    args = parser.parse_args()
    bench = Bench(args.results.resolve(), args.jobs, args.arch, args.second_arch)
    for row in args.rows:
        ROWS[row](bench)


if __name__ == "__main__":
    main()
