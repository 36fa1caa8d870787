import os

import pytest

from tests.support import buildkit, buildkit_json
from tests.support.gpu_hosts import CPU, MI50, rocminfo_output, write_kfd_nodes


@pytest.fixture
def with_rocminfo(tmp_path):
    """The environment of a machine whose rocminfo prints `output` and then runs `ending`."""

    def make(output, ending=""):
        (tmp_path / "output").write_text(output)
        script = f'#!/bin/sh\ncd "${{0%/*}}"\ncat output\n{ending}\n'
        (tmp_path / "rocminfo").write_text(script)
        (tmp_path / "rocminfo").chmod(0o755)
        return {"PATH": f"{tmp_path}:{os.environ['PATH']}"}

    return make


def test_the_driver_is_believed_when_rocminfo_dies_half_way(with_rocminfo, tmp_path):
    env = with_rocminfo(rocminfo_output(CPU, MI50), "exit 1")
    env["BUILDKIT_KFD_NODES"] = write_kfd_nodes(tmp_path / "nodes", 0, 90006, 90008)
    assert "defaults to: gfx906, gfx908" in buildkit("detect", env=env).stdout


def test_no_gpu_is_an_answer(with_rocminfo):
    env = with_rocminfo("ROCk module is NOT loaded, possibly no GPU devices\n", "exit 1")
    found = buildkit_json("detect", env=env)
    assert (found["gpus"], found["targets"]) == ([], [])
    assert "modprobe" in found["problem"]
