"""Building the small HIP project through the whole engine, with the real compiler."""

import shutil

from tests.support import CHECKOUT, TINY_PROJECT, buildkit_json

ENVIRONMENT = {"BUILDKIT_RECIPES_FOLDER": str(CHECKOUT / "tests/data/recipes")}


def arguments(*more, source=TINY_PROJECT, arch="gfx908", toolchain="debian"):
    return ["build", "tiny", "--source", source, "--arch", arch, "--toolchain", toolchain, *more]


def build(*more, env=None, status=0, **choices):
    """What `buildkit build tiny --json` prints. The test needs the `ready_home` fixture."""
    return buildkit_json(*arguments(*more, **choices), env=ENVIRONMENT | (env or {}), status=status)


def editable_copy(folder):
    return shutil.copytree(TINY_PROJECT, folder / "tiny source")
