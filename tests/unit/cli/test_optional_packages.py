"""Advice to install one must reach buildkit's own Python, whichever pip is on PATH."""

import shlex
import sys

import pytest

from buildkit.config.fleet import Shared
from buildkit.engine.cluster import client
from buildkit.errors import InputError, RemoteError
from buildkit.store.place import Place

PIP = f"{shlex.quote(sys.executable)} -m pip install"


def test_a_scheduler_needs_dask(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError) as refusal, client.connected("tcp://127.0.0.1:1"):
        pass
    assert f"`{PIP} 'dask[distributed]'`" in refusal.value.next_step


def test_a_bucket_needs_s3fs(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(RemoteError) as refusal:
        Place(Shared(store="s3://bucket/path")).read("entry", 100)
    assert f"`{PIP} s3fs`" in refusal.value.cause
