"""Keeps a change to a step's code from serving what the old code stored.

After changing a step, raise its `revision` if its output changes. Then record the new code with
`python -m ci.step_revisions`, adding `--same-output` to vouch for the steps that you did not raise.
"""

import argparse
import json
import pkgutil
import sys
from importlib import import_module
from pathlib import Path
from typing import TypedDict

from buildkit.plan import OWN_PACKAGES, Step
from buildkit.support import code, files

RECORD = Path(__file__).parents[1] / "tests/data/step_revisions.json"
_HOMES_OF_STEPS = ("buildkit.steps", "buildkit_recipes")
# The code that shapes what steps leave. The rest only fetches, stores and reports.
_SHAPING = (
    *_HOMES_OF_STEPS,
    *("buildkit.artifact", "buildkit.binaries", "buildkit.emulator", "buildkit.sources"),
    *("buildkit.toolchain.model", "buildkit.wheels"),
)
# A tree is unpacked by whichever kind of source it is given.
_REACHED_WITHOUT_IMPORT = {"PatchedTree": ["buildkit.sources.resolve"]}


class Described(TypedDict):
    revision: int
    code: dict[str, str]
    """A digest for each module."""


def current() -> dict[str, Described]:
    for name in (*_HOMES_OF_STEPS, "buildkit.sources"):
        for module in pkgutil.walk_packages(import_module(name).__path__, f"{name}."):
            import_module(module.name)
    steps = Step.__subclasses__()
    for step in steps:  # which grows meanwhile
        steps += step.__subclasses__()
    ours = (step for step in steps if step.__module__.partition(".")[0] in OWN_PACKAGES)
    return {step.__name__: {"revision": step.revision, "code": _code_of(step)} for step in ours}


def recorded() -> dict[str, Described]:
    steps: dict[str, Described] = json.loads(RECORD.read_bytes())["steps"]
    return steps


def unraised(before: dict[str, Described], now: dict[str, Described]) -> dict[str, list[str]]:
    """The steps that kept their revision, each with its modules that changed."""
    found = {}
    for name in sorted(before.keys() & now.keys()):
        changed = before[name]["code"].items() ^ now[name]["code"].items()
        if changed and now[name]["revision"] <= before[name]["revision"]:
            found[name] = sorted({module for module, _ in changed})
    return found


def _code_of(step: type[Step]) -> dict[str, str]:
    starts = [step.__module__, *_REACHED_WITHOUT_IMPORT.get(step.__name__, ())]
    modules = (found for start in starts for found in code.reached_from(start, _SHAPING).items())
    return {name: code.digest(path)[:12] for name, path in modules}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--same-output", action="store_true")
    vouched = parser.parse_args().same_output
    now = current()
    doubtful = unraised(recorded(), now)
    for name, modules in doubtful.items():
        print(f"{name} keeps its revision, with changes in {', '.join(modules)}")
    if doubtful and not vouched:
        sys.exit("Raise `revision` where the output changes. For the rest, give --same-output.")
    files.write_json(RECORD, {"format": 1, "steps": now})


if __name__ == "__main__":
    main()
