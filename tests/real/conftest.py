"""Fixtures with the real compiler. What is slow to make stays in BUILDKIT_TEST_HOME."""

import os
import shutil
from pathlib import Path

import pytest
from platformdirs import user_cache_path

from buildkit.toolchain import unpack
from tests.support import buildkit_json


@pytest.fixture(scope="session")
def shared_home():
    folder = Path(os.environ.get("BUILDKIT_TEST_HOME") or user_cache_path("buildkit-tests"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder.resolve()


@pytest.fixture(scope="session")
def debian_toolchain(shared_home):
    """The folder of the real `debian` toolchain."""
    installed = buildkit_json("toolchain", "install", "debian", env={"BUILDKIT_HOME": shared_home})
    return Path(installed["path"])


@pytest.fixture(scope="session")
def rocm(debian_toolchain):
    return unpack.layout(debian_toolchain)


@pytest.fixture
def ready_home(home, shared_home, debian_toolchain):
    """This test's own home, with an empty store but the shared toolchain. Do not remove that."""
    for name in ("toolchains", "downloads", "memo"):
        (shared_home / name).mkdir(exist_ok=True)
        (home / name).symlink_to(shared_home / name)
    yield home
    shutil.rmtree(home)
