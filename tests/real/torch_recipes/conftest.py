import subprocess
import sys

import pytest

from buildkit.sources import sdist
from tests.support import buildkit, buildkit_json
from tests.torch_support import BITSANDBYTES_SDIST, made_once, venv


@pytest.fixture(scope="session")
def wheels_home(shared_home, debian_toolchain):
    """One home for all these tests, so that each wheel is built once."""

    def make(folder):
        folder.mkdir()
        for name in ("toolchains", "downloads", "memo"):
            (shared_home / name).mkdir(exist_ok=True)
            (folder / name).symlink_to(shared_home / name)

    return made_once(shared_home / "test-inputs/torch home", make)


@pytest.fixture(autouse=True)
def in_wheels_home(home, wheels_home, monkeypatch):
    monkeypatch.setenv("BUILDKIT_HOME", str(wheels_home))


@pytest.fixture
def bitsandbytes_source(shared_home):
    folder = shared_home / "test-inputs/bitsandbytes-sdist"
    return made_once(folder, lambda draft: sdist.exactly(*BITSANDBYTES_SDIST).copy_to(draft))


@pytest.fixture
def bitsandbytes_build(bitsandbytes_source):
    return buildkit_json(
        *("bitsandbytes", "--arch", "gfx906", "--source", bitsandbytes_source),
        *("--toolchain", "debian", "--torch-rocm", "6.3", "--python", sys.executable),
    )


@pytest.fixture
def flash_build():
    return buildkit_json("flash-attn", "--arch", "gfx908", "--python", sys.executable)


@pytest.fixture
def install_from_index(tmp_path):
    """Installs a build's wheel, with its dependencies, and returns the site-packages."""

    def install(build):
        buildkit("index", "build", tmp_path / "index")
        project, version = build["wheels"][0].rpartition("/")[2].split("-")[:2]
        site = venv(tmp_path / "user")
        index = (tmp_path / "index" / build["targets"][0] / "simple").as_uri()
        pip = [sys.executable, "-m", "pip", "--python", tmp_path / "user/bin/python", "install"]
        wanted = ["--no-compile", "--extra-index-url", index, f"{project}=={version}"]
        subprocess.run([*pip, *wanted], check=True, capture_output=True)
        return site

    return install
