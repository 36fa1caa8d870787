"""Building the web UI, mostly with a made-up one of a single page."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy
import pytest
from buildkit_recipes.llama import web_ui

from buildkit.engine import execute
from buildkit.errors import BuildkitError
from buildkit.plan import Component
from buildkit.sources.model import Upstream
from buildkit.sources.resolve import resolve
from buildkit.steps.tree import PatchedTree
from buildkit.store import entries

needs_node = pytest.mark.skipif(not shutil.which("npm"), reason="no npm on PATH")
WRITE_PAGE = "fs.mkdirSync('dist'); fs.writeFileSync('dist/index.html', process.execPath)"


@pytest.fixture
def no_debian(home, tmp_path):
    (home / "buildkit.toml").write_text(f'debian_mirror = "{tmp_path / "no-mirror"}"')


@pytest.fixture
def old_node(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for name in ("node", "npm"):
        (tmp_path / "bin" / name).write_text("#!/bin/sh\necho v20.20.2")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")


@pytest.fixture
def any_node_will_do(monkeypatch):
    monkeypatch.setattr(web_ui, "_OLDEST_NODE", (0, 0))


def make(tmp_path, script=WRITE_PAGE, needs=">=1"):
    app = tmp_path / "source/ui/chat"
    app.mkdir(parents=True, exist_ok=True)
    package = {"name": "chat", "engines": {"node": needs}}
    scripts = {"scripts": {"build": f'node --eval "{script}"'}}
    (app / "package.json").write_text(json.dumps(package | scripts))
    lock = {"lockfileVersion": 3, "packages": {"": package}}
    (app / "package-lock.json").write_text(json.dumps(lock))
    (app / ".npmrc").write_text("engine-strict=true\nupdate-notifier=false\n")
    source = resolve(Upstream(), ref=None, pr=None, source=str(tmp_path / "source"))
    tree = Component("source", PatchedTree(source))
    execute.make(tree)
    return execute.make(Component("web-ui", web_ui.WebUi(tree, (("ui", "chat"),))))


def built_with(entry):
    assert (entry.facts["method"], list(entry.notes)) == ("built", [])
    return (entry.path / "ui/chat/dist/index.html").read_text()


def test_with_an_old_node_debians_is_downloaded_once(tmp_path, home, old_node, request):
    assert built_with(make(tmp_path, needs=">=22.17")).startswith(str(home))
    assert list(home.glob("work/*")) == []
    request.getfixturevalue("no_debian")
    assert built_with(make(tmp_path, needs=">=22.18")).startswith(str(home))


@needs_node
def test_a_recent_node_of_the_hosts_is_used(tmp_path, home, no_debian, any_node_will_do):
    assert not built_with(make(tmp_path)).startswith(str(home))


@needs_node
def test_it_is_built_again_only_if_its_own_files_change(tmp_path, any_node_will_do):
    script = WRITE_PAGE.replace("process.execPath", "String(Math.random())")
    first = make(tmp_path, script)
    (tmp_path / "source/server.cpp").write_text("int main;")
    second = make(tmp_path, script)
    assert (second.key != first.key, built_with(second)) == (True, built_with(first))
    (tmp_path / "source/ui/style.css").write_text("p {}")
    assert built_with(make(tmp_path, script)) != built_with(first)


@needs_node
@pytest.mark.parametrize(
    ("fault", "said"),
    [({"script": "process.exit(1)"}, "`npm run` failed"), ({"needs": ">=999"}, "Debian")],
)
def test_a_failure_stores_nothing(tmp_path, no_debian, any_node_will_do, fault, said):
    with pytest.raises(BuildkitError, match=said):
        make(tmp_path, **fault)
    assert [entries.get(key).name for key in entries.stored_keys()] == ["source"]


def test_the_real_one_depends_on_neither_the_time_nor_the_home(llama_build, shared_home):
    described = json.loads(Path(llama_build["path"], "manifest.json").read_text())
    parts = {each["name"]: each for each in described["components"]}
    ui, store = parts["web-ui"], shared_home / "store"
    dist = store / ui["key"] / "files" / ui["facts"]["dist"]
    version = json.loads((dist / "_app/version.json").read_text())["version"]
    assert ui["facts"]["sources"].startswith(version)

    top = store / parts["source"]["key"] / "files/vendor/llama.cpp/ui"
    beside_the_app = (str(path.relative_to(top)) for path in top.glob("lib/**/*.svelte"))
    styles = "".join(path.read_text() for path in dist.rglob("*.css"))
    assert set(re.findall(r"\.svelte-(\w+)", styles)) & set(map(svelte_hash, beside_the_app))


def svelte_hash(text):
    value = 5381
    for character in reversed(text):
        value = ((value * 31) ^ ord(character)) & 0xFFFFFFFF
    return numpy.base_repr(value, 36).lower()
