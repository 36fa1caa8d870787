"""The small HIP project on a real Dask scheduler with two workers."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import TINY_PROJECT, buildkit, fleet, tiny


@pytest.fixture
def cluster(ready_home, shared_home, tmp_path):
    with fleet.dask_cluster(tmp_path / "cluster", shared_home) as started:
        yield started


def sync(address, *tables, status=0, env=None):
    lines = (
        f'[[matrix]]\nrecipe = "tiny"\ntoolchain = "debian"\nsource = "{TINY_PROJECT}"\n{table}\n'
        for table in tables
    )
    Path("buildkit.toml").write_text("".join(lines))
    arguments = ("sync", "--scheduler", address, "--json")
    return buildkit(*arguments, env=tiny.ENVIRONMENT | (env or {}), status=status, timeout=300)


def made_in(home):
    return {log.stem.rpartition("-")[0] for log in home.glob("logs/*.log")} - {"checks"}


def test_a_matrix_is_spread_over_the_workers_past_a_failure(cluster, ready_home):
    broken = 'arch = "gfx908"\ndefines = { CMAKE_CXX_FLAGS = "--no-such-flag" }'
    result = sync(cluster.address, broken, 'arch = ["gfx906", "gfx908"]', status=6)

    failed, *good = json.loads(result.stdout)["builds"]
    assert [(b["targets"], b["status"], b["validation"]["verdict"]) for b in good] == [
        (["gfx906"], "built", "not-run-on-gpu"),
        (["gfx908"], "built", "not-run-on-gpu"),
    ]
    assert failed["error"]["cause"].startswith("On tcp://127.0.0.1:")
    log = Path(failed["error"]["log"])
    assert log.is_relative_to(ready_home)
    assert "--no-such-flag" in log.read_text()
    first, second = (worker.made() for worker in cluster.workers)
    assert "programs" in first and "programs" in second
    assert sorted(first + second) == ["launcher", "programs", "programs", "programs"]
    assert not (ready_home / "ccache").exists(), "something was compiled here"


def test_a_worker_killed_in_mid_build_loses_nothing(cluster, ready_home):
    def compiling():
        return [w for w in cluster.workers if any(w.home.glob("work/programs-*/configured"))]

    with ThreadPoolExecutor() as threads:
        running = threads.submit(sync, cluster.address, 'arch = "gfx908"')
        fleet.eventually(lambda: compiling() or running.done())
        assert not running.done(), running.result().stderr
        (victim,) = compiling()
        victim.process.kill()
        result = running.result()

    (build,) = json.loads(result.stdout)["builds"]
    assert (build["status"], build["validation"]["verdict"]) == ("built", "not-run-on-gpu")
    assert "did not make programs: it has left the cluster" in result.stderr
    (survivor,) = (worker for worker in cluster.workers if worker is not victim)
    assert "programs" in survivor.made()
    assert (victim.made() + survivor.made()).count("launcher") == 1
    assert made_in(ready_home) == {"source", "tiny"}


def test_the_build_ends_here_if_the_scheduler_dies(ready_home, shared_home, tmp_path):
    with (
        fleet.dask_cluster(tmp_path / "cluster", shared_home, workers=1) as cluster,
        ThreadPoolExecutor() as threads,
    ):
        running = threads.submit(sync, cluster.address, 'arch = "gfx908"')
        fleet.eventually(lambda: cluster.workers[0].made() or running.done())
        assert not running.done(), running.result().stderr
        cluster.scheduler.kill()
        result = running.result()

    assert json.loads(result.stdout)["builds"][0]["status"] == "built"
    assert "Building here" in result.stderr
    assert "programs" in made_in(ready_home)


def test_dask_prints_nothing_when_it_is_stopped_while_it_reconnects(tmp_path):
    script = """
import os, signal, sys, time
from buildkit.engine.cluster.client import connected
with connected(sys.argv[1]):
    os.kill(int(sys.argv[2]), signal.SIGKILL)
    time.sleep(1)
"""
    with fleet.dask_cluster(tmp_path / "cluster", None, workers=0) as cluster:
        command = [sys.executable, "-c", script, cluster.address, str(cluster.scheduler.pid)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_scheduler_that_is_not_there_is_an_error(ready_home):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        quickly = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "0.2s"}
        result = sync(address, 'arch = "gfx908"', status=9, env=quickly)
    assert f"Cannot use the Dask scheduler at {address}" in result.stderr
