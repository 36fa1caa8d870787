"""GitHub and AMD are out of reach, so the projects here are stand-ins. Their GPU code is real."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from buildkit.engine import planning
from buildkit.engine.build import Builder
from buildkit.request import Request
from tests.support import CHECKOUT, TINY_PROJECT, buildkit, buildkit_json
from tests.support.indexes import make_wheel
from tests.support.sources import commit, git, serving
from tests.support.stack import as_index
from tests.support.torch_environments import statuses, torch_in_name_only
from tests.support.wheels import described

ABI = f"cp3{sys.version_info.minor}"


@pytest.fixture(scope="module")
def library(rocm, tmp_path_factory):
    """A library with code for gfx1100 and gfx942."""
    path = tmp_path_factory.mktemp("library") / "library.so"
    command = [*rocm.hip_command(["gfx1100", "gfx942"]), "-shared", "-fPIC", "-o", path]
    subprocess.run([*command, TINY_PROJECT / "scale.hip"], env=rocm.environment(), check=True)
    return path.read_bytes()


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    """Makes a tagged repository, which git then takes for any project's on GitHub."""

    def make(name, tag, contents):
        folder = tmp_path / "github" / name
        commit(folder, contents)
        git(folder, "tag", tag)

    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", f"url.{(tmp_path / 'github').as_uri()}/.insteadOf")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", "https://github.com/")
    return make


def release_archive(folder, content, abis=("cp39", ABI)):
    for abi in abis:
        tag = f"{abi}-{abi}-manylinux_2_27_x86_64.manylinux_2_28_x86_64"
        make_wheel(folder / "zip/temp-linux", "ctranslate2", "4.7.1", content=content, tag=tag)
    return Path(shutil.make_archive(folder / "rocm-python-wheels-Linux", "zip", folder / "zip"))


def test_both_say_how_they_were_tested():
    summaries = {each["name"]: each["summary"] for each in buildkit_json("recipes")["recipes"]}
    for name in ("ctranslate2", "monai"):
        assert "tested on local stand-ins only" in summaries[name]


def test_ctranslate2_comes_from_the_archive_of_its_tag(library, upstream, tmp_path, monkeypatch):
    upstream("OpenNMT/CTranslate2", "v4.7.1", {"README.md": ""})
    with serving() as server:
        server.files["/v4.7.1/wheels.zip"] = release_archive(tmp_path, library).read_bytes()
        monkeypatch.setattr(
            "buildkit_recipes.ctranslate2.ARCHIVE", server.url + "/{tag}/wheels.zip"
        )
        plan = planning.make_plan(Request("ctranslate2", ("gfx1100",)))
    (wheel,) = Builder().build(plan).wheels
    assert plan.source.version == "v4.7.1"
    assert wheel.name.startswith("ctranslate2-4.7.1+")
    assert f"-{ABI}-{ABI}-" in wheel.name


def test_ctranslate2_passes_only_with_the_cards_code(library, tmp_path):
    command = ["build", "ctranslate2", "--source", release_archive(tmp_path, library), "--arch"]
    assert statuses(buildkit_json(*command, "gfx1100"))["code-objects"] == "passed"
    assert "but not for gfx908" in buildkit(*command, "gfx908", status=7).stderr


@pytest.mark.parametrize(
    ("abis", "status", "message"),
    [(["cp39"], 2, "It has them for cp39"), ([ABI], 7, "CPU or CUDA build")],
)
def test_an_archive_without_a_usable_wheel(tmp_path, abis, status, message):
    source = ["--source", release_archive(tmp_path, b"", abis)]
    result = buildkit("build", "ctranslate2", "--arch", "gfx1100", *source, status=status)
    assert message in result.stderr


def test_monai_is_compiled_for_the_card_and_leaves_torch_alone(ready_home, upstream, tmp_path):
    contents = {
        "setup.py": (CHECKOUT / "tests/data/monai/setup.py").read_text(),
        "scale.hip": (TINY_PROJECT / "scale.hip").read_text(),
        "monai/__init__.py": "",
    }
    upstream("AMD-Ecosystem/monai", "v1.5.2", contents)
    python = torch_in_name_only(tmp_path / "env", "2.9.1+rocm6.4", hip="6.4.43484")
    flags = ["--arch", "gfx908", "--python", python, "--toolchain", "debian"]
    built = buildkit_json("build", "monai", *flags)
    assert statuses(built)["code-objects"] == "passed"
    metadata = described(Path(built["wheels"][0]))
    assert metadata["Version"].startswith("1.5.2+")
    assert metadata.get_all("Requires-Dist") == ["numpy>=1.24,<2.5"]


def test_amds_monai_wheels_come_without_a_torch(library, upstream, tmp_path):
    upstream("AMD-Ecosystem/monai", "v1.5.2", {"README.md": ""})
    make_wheel(tmp_path / "amd", "amd-monai", "1.5.2", requires=["torch"])
    make_wheel(
        tmp_path / "amd", "amd-hipcim", "25.10", content=library, tag="cp312-cp312-linux_x86_64"
    )
    command = ["build", "monai", "--set", "origin=amd", "--torch-rocm", "10.0"]
    command += ["--set", f"index={as_index(tmp_path / 'amd')}", "--arch"]
    built = buildkit_json(*command, "gfx942")
    monai, hipcim = (described(Path(wheel)) for wheel in built["wheels"])
    assert (monai["Name"], hipcim["Name"]) == ("amd-monai", "amd-hipcim")
    assert monai.get_all("Requires-Dist") == ["numpy>=1.24,<2.5"]
    assert "are for gfx942 and gfx950" in buildkit(*command, "gfx908", status=2).stderr
