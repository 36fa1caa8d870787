"""A deployed profile follows a local repository that has upstream's kinds of tag."""

import re
import shlex
from pathlib import Path

import pytest

from tests.support import buildkit, buildkit_json
from tests.support.gguf_files import write_gguf
from tests.support.sources import commit, git


class Upstream:
    def __init__(self, owner):
        self.folder, self.builds = owner.source, 0
        self.publish("2026-01-01", "v1.0.0", **knowing("llama"))
        recipe = owner.recipes / "parrot.py"
        declared = f'Upstream(git_url={self.folder.as_uri()!r}, default_ref="v1.0.0")'
        recipe.write_text(recipe.read_text().replace("Upstream()", declared))
        owner.config.write_text(owner.config.read_text().replace('source = "parrot source"\n', ""))

    def publish(self, date, release=None, **files):
        """Makes the next nightly, which may also be a release. Its server says which it is."""
        self.builds += 1
        nightly = f"b{self.builds}"
        commit(self.folder, {"version.h": f'#define VERSION "{nightly}"\n', **files}, date)
        for tag in filter(None, [nightly, release]):
            git(self.folder, "tag", tag)


@pytest.fixture
def upstream(owner):
    return Upstream(owner)


def knowing(*architectures):
    """llama.cpp's table of architectures, as a file for `publish`."""
    rows = "".join(f'{{ ARCH, "{name}" }},' for name in architectures)
    return {"src/llama-arch.cpp": f"LLM_ARCH_NAMES = {{ {rows} }};"}


def told():
    (status,) = buildkit_json("status")["profiles"]
    last = status["last_upgrade"]
    return status["version"], status["service"], last and (last["version"], last["status"])


def test_through_a_release_a_nightly_that_does_not_build_and_a_rollback(owner, upstream, served):
    hook = shlex.join(["sh", "-c", 'echo "$UPGRADE_VERSION: $UPGRADE_PROBLEM" >>failures'])
    owner.config.write_text(f"{owner.config.read_text()}failure_hook = '''{hook} '''\n")
    assert told() == ("v1.0.0", "running", None)
    assert "of 2026-01-01" in buildkit("status").stdout

    upstream.publish("2026-02-01", **knowing("llama", "novel"))
    upstream.publish("2026-03-01", "v1.1.0")
    upstream.publish("2026-03-02", **{"version.h": "does not compile"})
    differences = buildkit_json("upgrade", "--dry-run")["differences"]
    assert (differences["in_use"]["date"], differences["builds_between"]) == ("2026-01-01", 2)
    assert differences["new_architectures"] == ["novel"]
    buildkit("upgrade")
    assert (told(), owner.serving()) == (("v1.1.0", "running", ("v1.1.0", "upgraded")), "b3")

    buildkit("upgrade", "--ref", "nightly", status=6)
    assert (told(), owner.serving()) == (("v1.1.0", "running", ("b4", "failed")), "b3")
    said = buildkit("status").stdout
    assert "of 2026-03-01" in said
    assert re.search(r"b4 failed\. .*version\.h:1:1: error", said), said
    assert Path("failures").read_text().startswith("b4: ")

    buildkit("rollback")
    buildkit("upgrade")
    assert (told(), owner.serving()) == (("v1.0.0", "running", ("v1.1.0", "up-to-date")), "b1")

    upstream.publish("2026-04-01", "v1.2.0")
    upstream.publish("2026-04-02")
    buildkit("upgrade", "--ref", "main")
    assert "is older than" in buildkit_json("upgrade")["passed_over"]
    assert owner.serving() == "b6"

    upstream.publish("2026-05-01", "v1.3.0")
    buildkit("upgrade")
    assert (owner.serving(), len(Path("failures").read_text().split("b4: "))) == ("b7", 2)


def test_a_model_that_is_too_new_brings_a_newer_source_which_then_stays(
    here, owner, upstream, tmp_path
):
    upstream.publish("2026-02-01", "v1.1.0")
    upstream.publish("2026-02-02", **knowing("llama", "novel"))
    model = write_gguf(tmp_path / "new.gguf", architecture="novel")
    flags = ["--port", owner.port, "--model", model]
    assert "does not know" in buildkit("deploy", *flags, "--ref", "v1.1.0", status=2).stderr
    assert "The newest nightly, b3, is taken" in buildkit("deploy", *flags).stderr

    upstream.publish("2026-02-03")
    buildkit("deploy", "--arch", "gfx908,gfx906")
    assert (buildkit_json("upgrade")["status"], owner.serving()) == ("up-to-date", "b3")
