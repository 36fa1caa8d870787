"""Real installers and servers. Nothing here leaves loopback."""

import os
import socket
import sys
import time
from contextlib import ExitStack

import pytest

from buildkit.support import files, process
from tests.support.indexes import make_wheel


@pytest.fixture(autouse=True)
def no_settings_of_this_machine(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_", "TWINE_", "XDG_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("UV_PYTHON", sys.executable)
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring")


@pytest.fixture
def index(tmp_path):
    return tmp_path / "my index"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Runs a pip or uv line for a user whose usual index has CPU builds under our names.

    Returns the result, and the version of each project that was installed.
    """
    usual = tmp_path / "usual"
    for name, versions in {"demo-app": ["1.0", "9"], "torch": ["2.7"], "numbers": ["2"]}.items():
        wheels = [make_wheel(usual / name, name, each, content=b"cpu") for each in versions]
        links = [f'<a href="{path.name}">{path.name}</a>' for path in wheels]
        (usual / name / "index.html").write_text("\n".join(["<!DOCTYPE html>", *links]))
    monkeypatch.setenv("PIP_INDEX_URL", usual.as_uri())
    monkeypatch.setenv("UV_DEFAULT_INDEX", usual.as_uri())

    def run(words, *flags):
        site = tmp_path / "site"
        files.remove(site)
        command = [sys.executable, "-m", *words, "--target", site, "--no-cache-dir", *flags]
        result = process.run(command, timeout=120)
        return result, dict(path.stem.split("-") for path in site.glob("*.dist-info"))

    return run


@pytest.fixture
def free_port():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            return listener.getsockname()[1]

    return find


@pytest.fixture
def start(tmp_path):
    """Starts a server that is to listen on `port`, and returns its address once it does."""
    with ExitStack() as stack:

        def run(command, port):
            log = tmp_path / f"server-{port}.log"
            output = stack.enter_context(log.open("wb"))
            server = stack.enter_context(process.started(command, output=output))
            deadline = time.monotonic() + 120
            while server.poll() is None and time.monotonic() < deadline:
                with socket.socket() as client:
                    if client.connect_ex(("127.0.0.1", port)) == 0:
                        return f"http://127.0.0.1:{port}/"
                time.sleep(0.05)
            pytest.fail(log.read_text())

        yield run


@pytest.fixture
def nginx(tmp_path, start):
    """Starts nginx with this text in its `http` block."""

    def run(http, port):
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        scratch = "".join(f"{kind}_temp_path {tmp_path}/nginx-{kind};" for kind in kinds)
        config = tmp_path / "nginx.conf"
        config.write_text(
            f"daemon off; master_process off; pid {tmp_path}/nginx.pid; events {{}}\n"
            f"http {{ access_log off; {scratch}\n{http} }}"
        )
        return start(["/usr/sbin/nginx", "-e", "stderr", "-c", config], port)

    return run
