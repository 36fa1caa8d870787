"""Each command still prints the JSON keys that a release printed."""

import json
from pathlib import Path

import pytest

from tests.support import TINY_PROJECT, buildkit_json, released, tiny
from tests.support.gpu_hosts import MI100, rocminfo_output
from tests.support.indexes import make_wheel
from tests.support.stack import small_artifact

CONFIG = f"""
[profiles.default]
recipe = "tiny"
arch = "gfx908"
toolchain = "debian"
source = {json.dumps(str(TINY_PROJECT))}

[[matrix]]
recipe = "tiny"
arch = "gfx908"
toolchain = "debian"
source = {json.dumps(str(TINY_PROJECT))}
"""


def check(command, *arguments, pins=None, **options):
    document = buildkit_json(*command.split(), *arguments, **options)
    assert released.lost_keys(pins or command, document) == []
    return document


def test_building_and_keeping(ready_home):
    (ready_home / "buildkit.toml").write_text(CONFIG)
    env = tiny.ENVIRONMENT
    build = tiny.arguments()[1:]
    check("build", *build, "--dry-run", pins="build --dry-run", env=env)
    made = check("build", *build, env=env)
    loud = check("build", *build, "-DTINY_LOUD=ON", env=env)
    check("validate", made["key"], env=env)
    check("inspect", made["path"])
    check("compare", made["key"], loud["key"])
    check("use", loud["key"])
    check("upgrade", env=env)
    check("sync", env=env)
    for command in (
        "rollback",
        "profiles",
        "status",
        "report",
        "recipes",
        "cache list",
        "cache verify",
    ):
        check(command)
    check("cache show", made["key"])
    check("cache gc", "--dry-run")
    check("toolchain list")
    check("toolchain install")
    check("validate", "no-such-key", pins="error", status=2)


def test_looking_at_a_machine():
    Path("rocminfo.txt").write_text(rocminfo_output(MI100))
    Path("log.txt").write_text("hipErrorNoBinaryForGpu: Unable to find code object for all current")
    check("detect", "--rocminfo", "rocminfo.txt")
    check("doctor")
    assert check("explain", "log.txt")["findings"]


def test_the_index(home):
    released.restore(home)
    check("index build", "index")
    check("index add", "index", make_wheel(Path("more"), "other", "1.0"))
    check("index yank", "index", "other==1.0")


def test_the_stack(tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "requirements.txt").write_text("torch\nrich\n")
    check("stack torch", "--arch", "gfx908")
    check("stack env", "--arch", "gfx1100")
    check("stack requirements", project / "requirements.txt")
    check("stack docker llama", small_artifact(tmp_path / "artifact"), pins="stack docker")
    check("stack docker training", project, "--arch", "gfx908", pins="stack docker")


@pytest.mark.parametrize("document", [{}, {"findings": [{}]}])
def test_a_lost_key_is_noticed(document):
    assert "findings.cause" in released.lost_keys("explain", document)
