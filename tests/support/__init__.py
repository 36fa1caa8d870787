"""Running buildkit as its users do."""

import json
import os
import subprocess
import sys
from pathlib import Path

COMMAND = [sys.executable, "-m", "buildkit"]
CHECKOUT = Path(__file__).parents[2]
TINY_PROJECT = CHECKOUT / "tests/data/tiny"


def buildkit(*arguments, env=None, status=0, **options):
    """Run the command, with `env` added to the environment, and insist on its exit status."""
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        env=os.environ | {name: str(value) for name, value in (env or {}).items()},
        capture_output=True,
        text=True,
        **options,
    )
    assert result.returncode == status, result.stdout + result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


def buildkit_json(*arguments, **options):
    return json.loads(buildkit(*arguments, "--json", **options).stdout)
