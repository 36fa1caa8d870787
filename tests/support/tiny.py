"""Building the small HIP project through the whole engine, with the real compiler."""

import shutil
from functools import cache
from pathlib import Path

from tests.support import CHECKOUT, TINY_PROJECT, buildkit_json

ENVIRONMENT = {"BUILDKIT_RECIPES_FOLDER": str(CHECKOUT / "tests/data/recipes")}


def arguments(*more, source=TINY_PROJECT, arch="gfx908", toolchain="debian"):
    return ["build", "tiny", "--source", source, "--arch", arch, "--toolchain", toolchain, *more]


def build(*more, env=None, status=0, **choices):
    """What `buildkit build tiny --json` prints. The test needs the `ready_home` fixture."""
    return buildkit_json(*arguments(*more, **choices), env=ENVIRONMENT | (env or {}), status=status)


def editable_copy(folder):
    return shutil.copytree(TINY_PROJECT, folder / "tiny source")


@cache
def bundled(shared_home):
    """The folder of a build for gfx908 with the bundled runtime. Do not write to it."""
    return Path(build("--set", "runtime=bundled", env={"BUILDKIT_HOME": shared_home})["path"])
