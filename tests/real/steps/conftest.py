from pathlib import Path

import pytest

from tests.support import tiny


@pytest.fixture(scope="session")
def stored(shared_home, debian_toolchain):
    """The small HIP project for gfx908, with the bundled runtime."""
    built = tiny.build("--set", "runtime=bundled", env={"BUILDKIT_HOME": shared_home})
    return Path(built["path"])
