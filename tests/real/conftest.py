"""Fixtures with the real compiler. What is slow to make stays in BUILDKIT_TEST_HOME."""

import fcntl
import os
import shutil
from pathlib import Path

import pytest
from platformdirs import user_cache_path

from buildkit.toolchain import unpack
from tests.support import buildkit_json, models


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


@pytest.fixture(scope="session")
def llama_arguments():
    """The one full build. BUILDKIT_TEST_LLAMA_FLAGS adds flags, such as --plain."""
    return ["llama", "--arch", "gfx908", *os.environ.get("BUILDKIT_TEST_LLAMA_FLAGS", "").split()]


@pytest.fixture(scope="session")
def llama_build(shared_home, llama_arguments):
    """What `buildkit llama --json` printed. Tests that use it are marked `full`."""
    return buildkit_json(*llama_arguments, env={"BUILDKIT_HOME": shared_home}, cwd=shared_home)


@pytest.fixture(scope="session")
def smollm(shared_home):
    """A GGUF of SmolLM2-135M-Instruct, a real model that is small enough to run anywhere."""
    model = shared_home / "test-inputs/smollm2-135m-instruct.gguf"
    with (shared_home / "smollm.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not model.exists():
            models.convert("HuggingFaceTB/SmolLM2-135M-Instruct", model, shared_home)
    return model


def pytest_collection_modifyitems(items):
    for item in items:
        if "llama_build" in item.fixturenames:
            item.add_marker("full")
