import os

import pytest

from buildkit.support import download, progress
from tests.support.sources import Warnings, serving


@pytest.fixture(autouse=True)
def no_settings_of_this_host(monkeypatch):
    for name in list(os.environ):
        if name.startswith("PIP_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setattr(download, "_PAUSES", (0, 0, 0))


@pytest.fixture
def server():
    with serving() as server:
        yield server


@pytest.fixture
def warnings(monkeypatch):
    listener = Warnings()
    monkeypatch.setattr(progress, "_listener", listener)
    return listener.heard
