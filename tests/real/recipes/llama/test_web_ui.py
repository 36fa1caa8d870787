"""The web UI's ways of arriving. The full build covers the real one."""

import functools
import json
import os
import shutil
import tarfile
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from buildkit_recipes.llama import web_ui

from buildkit.engine import execute
from buildkit.plan import Component
from buildkit.sources.model import Upstream
from buildkit.sources.resolve import resolve
from buildkit.steps.tree import PatchedTree
from buildkit.support import files

needs_node = pytest.mark.skipif(not shutil.which("npm"), reason="no npm on PATH")
WRITE_PAGE = "fs.mkdirSync('dist'); fs.writeFileSync('dist/index.html', process.execPath)"


@pytest.fixture
def published(tmp_path):
    """A stand-in for the server that has ready-made UIs. Yields its folder and the address."""
    folder = tmp_path / "published"
    (folder / "dist").mkdir(parents=True)
    (folder / "dist/index.html").write_text("<html>")
    with tarfile.open(folder / "dist.tar.gz", "w:gz") as tar:
        tar.add(folder / "dist", ".")
    (folder / "dist.tar.gz.sha256").write_text(f"{files.sha256(folder / 'dist.tar.gz')}  dist\n")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}/dist.tar.gz"
        server.shutdown()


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


def make(tmp_path, url, script=WRITE_PAGE, needs=">=1"):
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
    return execute.make(Component("web-ui", web_ui.WebUi(tree, (("ui", "chat"),), url)))


def built_with(entry):
    assert (entry.facts["method"], list(entry.notes)) == ("built", [])
    return (entry.path / "ui/chat/dist/index.html").read_text()


def test_with_an_old_node_debians_is_fetched_and_not_kept(tmp_path, home, published, old_node):
    assert built_with(make(tmp_path, published[1], needs=">=22.17")).startswith(str(home))
    assert [*home.glob("work/*"), *home.glob("downloads/debs/*.deb")] == []


@needs_node
def test_a_recent_node_of_the_hosts_is_used(tmp_path, home, published, no_debian, any_node_will_do):
    assert not built_with(make(tmp_path, published[1])).startswith(str(home))


@needs_node
def test_it_is_built_again_only_if_its_own_files_change(tmp_path, published, any_node_will_do):
    script = WRITE_PAGE.replace("process.execPath", "String(Math.random())")
    first = make(tmp_path, published[1], script)
    (tmp_path / "source/server.cpp").write_text("int main;")
    second = make(tmp_path, published[1], script)
    assert (second.key != first.key, built_with(second)) == (True, built_with(first))
    (tmp_path / "source/ui/style.css").write_text("p {}")
    assert built_with(make(tmp_path, published[1], script)) != built_with(first)


@needs_node
@pytest.mark.parametrize(
    ("fault", "said"),
    [({"script": "process.exit(1)"}, "`npm run` failed"), ({"needs": ">=999"}, "Debian")],
)
def test_a_failed_build_gives_way_to_the_download(
    tmp_path, published, no_debian, any_node_will_do, fault, said
):
    folder, url = published
    entry = make(tmp_path, url, **fault)
    assert list(entry.files) == ["ui/chat/dist/index.html"]
    assert entry.facts == {"method": "downloaded", "sha256": files.sha256(folder / "dist.tar.gz")}
    assert "may not match" in entry.notes[0]
    assert said in entry.notes[0]


def test_no_node_and_a_wrong_hash_leave_no_ui_and_say_so(tmp_path, published, no_debian, old_node):
    folder, url = published
    (folder / "dist.tar.gz.sha256").write_text("0" * 64)
    entry = make(tmp_path, url)
    assert (entry.files, entry.facts["method"]) == ({}, "missing")
    assert "no web UI" in entry.notes[0]
    assert f"buildkit cache remove {entry.key}" in entry.notes[0]
