"""The web UI's ways of arriving. The full build covers the real one, built with Node."""

import functools
import shutil
import tarfile
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from buildkit_recipes.llama.web_ui import WebUi, find_node

from buildkit.engine import execute
from buildkit.plan import Component
from buildkit.sources.model import Upstream
from buildkit.sources.resolve import resolve
from buildkit.steps.tree import PatchedTree
from buildkit.support import files

needs_node = pytest.mark.skipif(not shutil.which("npm"), reason="no npm on PATH")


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


def make(tmp_path, url, node=None):
    (tmp_path / "source/ui/chat").mkdir(parents=True)
    (tmp_path / "source/ui/chat/package.json").write_text("not JSON")
    source = resolve(Upstream(), ref=None, pr=None, source=str(tmp_path / "source"))
    tree = Component("source", PatchedTree(source))
    execute.make(tree)
    return execute.make(Component("web-ui", WebUi(tree, (("ui", "chat"),), node, url, "Advice.")))


@pytest.mark.parametrize("with_node", [False, pytest.param(True, marks=needs_node)])
def test_it_is_downloaded_and_hashed_when_it_cannot_be_built(tmp_path, published, with_node):
    folder, url = published
    entry = make(tmp_path, url, find_node((0, 0)) if with_node else None)
    assert list(entry.files) == ["ui/chat/dist/index.html"]
    assert entry.facts == {"method": "downloaded", "sha256": files.sha256(folder / "dist.tar.gz")}


def test_a_wrong_hash_leaves_no_ui_and_says_so(tmp_path, published):
    folder, url = published
    (folder / "dist.tar.gz.sha256").write_text("0" * 64)
    entry = make(tmp_path, url)
    assert (entry.files, entry.facts["method"]) == ({}, "missing")
    assert "no web UI" in entry.notes[0]


@needs_node
def test_an_old_node_is_not_used():
    assert find_node((0, 0))
    assert find_node((999, 0)) is None
