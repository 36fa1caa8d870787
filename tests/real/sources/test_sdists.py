"""sdists and archive URLs, with the real pip reading its settings."""

import base64
import subprocess
import sys

import pytest

from buildkit.errors import DownloadError, InputError
from buildkit.sources.model import Upstream
from buildkit.sources.resolve import resolve
from tests.support.sources import read_tree, sha256, tar_of

DEMO = Upstream(sdist="Demo.Pkg")


def sdist(version):
    top = f"demo_pkg-{version}"
    return tar_of((f"{top}/PKG-INFO", f"Version: {version}\n"), (f"{top}/src/a.c", version))


def publish(server, version, attributes="", hashed=True):
    content, name = sdist(version), f"/files/demo_pkg-{version}.tar.gz"
    fragment = f"#sha256={sha256(content)}" if hashed else ""
    link = f'<a href="../..{name}{fragment}" {attributes}>x</a>'.encode()
    server.files[name] = content
    server.files["/simple/demo-pkg/"] = server.files.get("/simple/demo-pkg/", b"") + link
    return sha256(content)


@pytest.fixture(autouse=True)
def pip_uses_the_server(no_settings_of_this_host, server, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/simple")


def test_a_pinned_version_touches_nothing_and_imports_nothing_heavy(home, server):
    code = """
import sys
from buildkit.sources.model import Upstream
from buildkit.sources.resolve import resolve
print(resolve(Upstream("demo", None, "1.0", {"1.0": "ab"})).digest)
print({"requests", "packaging", "pydantic", "tarfile", "unidiff", "filelock"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "ab\nset()\n"
    assert (list(home.iterdir()), server.requests) == ([], [])


@pytest.mark.parametrize("hashed", [True, False])
def test_a_version_is_fetched_once_and_then_works_offline(server, tmp_path, warnings, hashed):
    digest = publish(server, "1.0", hashed=hashed)
    source = resolve(DEMO, ref="1.0")
    assert (source.kind, source.version, source.digest) == ("sdist", "1.0", digest)
    assert len(server.requests) == (1 if hashed else 2)
    assert source.has("src") and not source.has("sr")
    server.stop()
    resolve(DEMO, ref="1.0").copy_to(tmp_path / "a tree")
    assert (read_tree(tmp_path / "a tree")["src/a.c"], warnings) == ("1.0", [])


def test_latest_is_the_newest_release_and_is_remembered(server, warnings):
    publish(server, "1.9")
    assert resolve(DEMO).version == "1.9"
    publish(server, "1.10")
    publish(server, "1.11", "data-yanked")
    publish(server, "2.0rc1")
    assert (resolve(DEMO, ref="Latest").version, warnings) == ("1.10", [])
    server.stop()
    assert resolve(DEMO, ref="latest").version == "1.10"
    assert "last time" in warnings[0]


def test_an_sdist_that_differs_from_its_pin_is_refused(server, tmp_path):
    publish(server, "1.0")
    source = resolve(Upstream(sdist="demo-pkg", pins={"1.0": "0" * 64}), ref="1.0")
    with pytest.raises(DownloadError, match="wrong hash"):
        source.copy_to(tmp_path / "tree")
    assert not (tmp_path / "tree").exists()


def test_a_damaged_download_is_fetched_again(server, home, tmp_path):
    digest = publish(server, "1.0")
    kept = home / "downloads/archives" / digest
    kept.parent.mkdir(parents=True)
    kept.write_bytes(sdist("6.6"))
    resolve(Upstream(sdist="demo-pkg", pins={"1.0": digest}), ref="1.0").copy_to(tmp_path / "tree")
    assert read_tree(tmp_path / "tree")["src/a.c"] == "1.0"


def test_an_unknown_version_is_answered_with_the_known_ones(server):
    publish(server, "1.0")
    with pytest.raises(InputError, match=r"newest are 1\.0"):
        resolve(DEMO, ref="1.5")


def test_pips_file_gives_an_extra_index_with_a_login(server, tmp_path, monkeypatch):
    publish(server, "1.0")
    server.login = f"Basic {base64.b64encode(b'me:hunter2').decode()}"
    private = server.url.replace("//", "//me:hunter2@")
    (tmp_path / "pip.conf").write_text(f"[global]\nextra-index-url = {private}/simple\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    source = resolve(DEMO, ref="1.0")
    assert source.has("src/a.c")
    assert "hunter2" not in repr(source)


def test_find_links_without_an_index(server, tmp_path, monkeypatch):
    (tmp_path / "demo_pkg-3.0.tar.gz").write_bytes(sdist("3.0"))
    (tmp_path / "demo_pkg_extra-4.0.tar.gz").write_bytes(sdist("4.0"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    assert (resolve(DEMO).version, server.requests) == ("3.0", [])


def test_pips_proxy_is_used(server, monkeypatch):
    publish(server, "1.0")
    # A proxy is asked for whole URLs.
    server.files = {server.url + path: content for path, content in server.files.items()}
    monkeypatch.setenv("PIP_PROXY", server.url)
    assert resolve(DEMO, ref="1.0").has("src/a.c")


def test_an_archive_url_is_followed_as_it_changes(server, warnings, tmp_path):
    url = f"{server.url}/main.tar.gz"
    server.files["/main.tar.gz"] = sdist("1.0")
    assert resolve(DEMO, source=url).version == "1.0"
    server.files["/main.tar.gz"] = content = sdist("2.0")
    assert resolve(DEMO, source=url).digest == sha256(content)
    server.stop()
    assert (resolve(DEMO, source=f"{url}#sha256={sha256(content)}").version, warnings) == (
        "2.0",
        [],
    )
    resolve(DEMO, source=url).copy_to(tmp_path / "tree")
    assert (read_tree(tmp_path / "tree")["src/a.c"], len(warnings)) == ("2.0", 1)


def test_an_archive_url_over_the_limit_names_the_setting(server, monkeypatch):
    server.files["/big.zip"] = bytes(1_000_001)
    monkeypatch.setenv("BUILDKIT_MAX_SOURCE_MB", "1")
    with pytest.raises(InputError, match="max_source_mb"):
        resolve(DEMO, source=f"{server.url}/big.zip")
