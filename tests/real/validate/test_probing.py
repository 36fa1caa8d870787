"""What a check in the user's Python counts for."""

import sys
import zipfile

import pytest

from buildkit.artifact.manifest import Manifest
from buildkit.machines.local import LocalRunner
from buildkit.torch.environment import read_environment
from buildkit.validate import probing
from buildkit.validate.model import Subject

SCRIPT = """
import os, harness

def wrong(order):
    raise harness.WrongError("It differs.")

def absent(order):
    raise harness.NotHereError("No card.")

checks = {"right": str, "wrong": wrong, "absent": absent, "crash": lambda order: os._exit(134)}
harness.main(checks, needs_torch=False)
"""


@pytest.mark.parametrize(
    ("probe", "on_gpu"),
    [(probing.probe, [False] * 4), (probing.probe_on_card, [True, True, False, True])],
)
def test_a_failure_on_a_card_settles_as_much_as_a_success(tmp_path, probe, on_gpu):
    zipfile.ZipFile(tmp_path / "x.whl", "w").close()
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    described = Manifest("0" * 20, "x", ["gfx908"], {}, None, {}, [], {}, [], [], {"x.whl": {}})
    subject = Subject(tmp_path, described, LocalRunner(), ())
    names = ["right", "wrong", "absent", "crash"]
    found = list(probe(subject, read_environment(sys.executable), script, names, [], "gfx908"))
    assert [check.status for check in found] == ["passed", "failed", "skipped", "failed"]
    assert [check.on_gpu for check in found] == on_gpu
