"""`buildkit run --emulate`."""

import json

import pytest

from buildkit.store import entries
from tests.support import COMMAND, buildkit, virtual


@pytest.fixture(autouse=True)
def virtual_card(ready_home):
    virtual.stock(ready_home)


def test_the_output_and_status_are_the_programs():
    script = "cat /sys/class/kfd/kfd/topology/nodes/[12]/name; exit 3"
    result = buildkit("run", "--emulate", "mi100,MI50", "--", "sh", "-c", script, status=3)
    assert result.stdout == "arcturus\nvega20\n"
    result = buildkit("run", "--emulate", "gfx906", "--json", "--", "test", "-c", "/dev/kfd")
    assert json.loads(result.stdout)["status"] == 0


def test_buildkit_itself_sees_the_cards():
    result = buildkit("run", "--emulate", "gfx906,gfx906", "--", *COMMAND, "detect", "--json")
    assert [gpu["arch"] for gpu in json.loads(result.stdout)["gpus"]] == ["gfx906", "gfx906"]


def test_a_program_keeps_its_cards_when_the_library_leaves_the_store():
    (key,) = entries.stored_keys()
    script = f'"$@" cache remove {key} && cat /sys/module/amdgpu/virtual'
    result = buildkit("run", "--emulate", "gfx906", "--", "sh", "-c", script, "sh", *COMMAND)
    assert result.stdout.splitlines()[-1] == "buildkit"
    assert entries.stored_keys() == []


def test_another_target_is_refused_with_the_reason():
    result = buildkit("run", "--emulate", "gfx1100", "--", "true", status=2)
    assert "no virtual gfx1100, only gfx906 and gfx908" in result.stderr
