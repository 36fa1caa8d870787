"""Shows which of the shortcuts' proofs another llama.cpp disturbs, and by which files.

    python -m ci.proofs --ref latest

The exit status is 1 if any is disturbed.
"""

import argparse
import sys
from pathlib import Path

from buildkit.engine import execute
from buildkit.engine.planning import make_plan
from buildkit.errors import BuildkitError
from buildkit.request import Request
from buildkit.steps.tree import PatchedTree
from buildkit.support import files
from recipes.llama.shortcuts import KERNEL_FAMILIES


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--ref", help="as for `buildkit llama`")
    parser.add_argument("--source", help="as for `buildkit llama`")
    arguments = parser.parse_args()
    try:
        proven, other = _tree(None, None), _tree(arguments.source, arguments.ref)
    except BuildkitError as error:
        print(error, file=sys.stderr)
        return error.exit_code
    print(f"Proven for: {proven}\nCompared:   {other}")
    for label, premise in KERNEL_FAMILIES.items():
        if premise.holds_in(other):
            print(f"{label}: holds.")
            continue
        before, after = premise.files_in(proven), premise.files_in(other)
        print(f"{label}: disturbed. Once proven again, its digest is {files.digest(after)}.")
        for name in sorted({name for name, _ in before.items() ^ after.items()}):
            change = "new" if name not in before else "changed" if name in after else "gone"
            print(f"  {change:8}{name}")
    return 0 if all(premise.holds_in(other) for premise in KERNEL_FAMILIES.values()) else 1


def _tree(source: str | None, ref: str | None) -> Path:
    plan = make_plan(Request("llama", ("gfx908",), source, ref, wheels=False))
    tree = plan.components[0]
    assert isinstance(tree.step, PatchedTree)
    return execute.make(tree).path / tree.step.subfolder


if __name__ == "__main__":
    sys.exit(main())
