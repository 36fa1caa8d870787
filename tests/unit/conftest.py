import socket
import subprocess

import pytest


@pytest.fixture(autouse=True)
def no_processes_or_network(monkeypatch):
    def refuse(*args, **kwargs):
        pytest.fail("A unit test may not start a process or connect. Move it to tests/real.")

    monkeypatch.setattr(subprocess.Popen, "__init__", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
