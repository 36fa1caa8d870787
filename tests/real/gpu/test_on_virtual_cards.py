"""`detect` and `doctor` agree with the real runtime about which cards there are."""

import os
import re
import shlex
from dataclasses import replace

import pytest

from buildkit.emulator.machine import Card
from buildkit.gpu import rocminfo as listing
from buildkit.gpu import visibility
from tests.support import buildkit_json, tiny, virtual

WITHHELD = Card("gfx908", withheld=True)
MACHINES = [
    (["gfx908"], [0], ["gfx908"], set()),
    (["gfx908", "gfx908"], [0, 1], ["gfx908"], {"several-cards"}),
    (["gfx906", "gfx908"], [0, 1], ["gfx906", "gfx908"], {"several-cards"}),
    (["gfx1036", "gfx906"], [0, 1], ["gfx906"], {"integrated-gpu"}),
    ([WITHHELD, "gfx908"], [1], ["gfx908"], set()),
    ([WITHHELD, "gfx1036", "gfx906"], [1, 2], ["gfx906"], {"integrated-gpu"}),
    ([WITHHELD], [], [], {"device-not-passed"}),
]
OF_THIS_HOST = {"disk-low", "memory-low", "avx-masked", "avx-missing"}


@pytest.fixture
def rocminfo(rocm, tmp_path):
    """The toolchain's, as a program that runs on this host."""
    program = tmp_path / "bin/rocminfo"
    program.parent.mkdir()
    command = map(str, virtual.on_runtime(rocm, rocm.prefix / "bin/rocminfo"))
    program.write_text(f"#!/bin/sh\nexec {shlex.join(command)}\n")
    program.chmod(0o755)
    return program


def findings(machine, **env):
    found = buildkit_json("doctor", env=machine.env | {"container": "lxc"} | env)["findings"]
    return {each["id"]: each for each in found if each["id"] not in OF_THIS_HOST}


@pytest.mark.parametrize(("cards", "given", "targets", "found"), MACHINES)
def test_each_card_has_its_own_number_and_address(rocminfo, tmp_path, cards, given, targets, found):
    machine = virtual.machine(tmp_path / "machine", *cards)
    wanted = [
        (number, gpu.arch, gpu.uuid, gpu.pci_address, gpu.render_minor)
        for number, gpu in enumerate(map(machine.described.gpu, given))
    ]
    real = listing.parse(machine.run(rocminfo, status=None).stdout)
    assert [(gpu.index, gpu.arch, gpu.uuid) for gpu in real] == [row[:3] for row in wanted]
    for path in (os.environ["PATH"], f"{rocminfo.parent}:{os.environ['PATH']}"):
        host = buildkit_json("detect", env=machine.env | {"PATH": path})
        keys = ("index", "arch", "uuid", "pci_address", "render_minor")
        assert [tuple(gpu[key] for key in keys) for gpu in host["gpus"]] == wanted
        assert host["targets"] == targets
        assert given or "no /dev/dri/renderD128 here" in host["problem"]
    assert set(findings(machine)) == found


def test_rocminfo_is_neither_overridden_nor_filtered_twice(rocminfo, tmp_path):
    machine = virtual.machine(tmp_path / "machine", "gfx906", "gfx908")
    chosen = {"ROCR_VISIBLE_DEVICES": 1, "HSA_OVERRIDE_GFX_VERSION": "9.0.6"}
    (gpu,) = buildkit_json("detect", env=machine.env | chosen | {"PATH": rocminfo.parent})["gpus"]
    assert (gpu["arch"], gpu["index"], gpu["name"]) == ("gfx908", 1, "AMD Instinct MI100")


@pytest.mark.parametrize(
    "chosen",
    [
        {"ROCR_VISIBLE_DEVICES": "1, 0"},
        {"ROCR_VISIBLE_DEVICES": "1,1,0"},
        {"ROCR_VISIBLE_DEVICES": "0,GPU-b01d000000000001,1"},
        {"ROCR_VISIBLE_DEVICES": "gpu-B01D000000000003,0"},
        {"ROCR_VISIBLE_DEVICES": "GPU-b01d"},
        {"ROCR_VISIBLE_DEVICES": "1,0", "HIP_VISIBLE_DEVICES": "1"},
        {"HIP_VISIBLE_DEVICES": "1,1,0"},
        {"HIP_VISIBLE_DEVICES": "1, 0"},
        {"HIP_VISIBLE_DEVICES": "GPU-b01d000000000003"},
        {"HIP_VISIBLE_DEVICES": "GPU-B01D000000000003"},
        {"HIP_VISIBLE_DEVICES": "GPU-b01d"},
        {"HIP_VISIBLE_DEVICES": "01"},
        {"HIP_VISIBLE_DEVICES": "", "CUDA_VISIBLE_DEVICES": "1"},
        {"CUDA_VISIBLE_DEVICES": "1"},
    ],
    ids=str,
)
def test_variables_choose_the_cards_that_hip_chooses(shared_home, rocm, tmp_path, chosen):
    program = tiny.bundled(shared_home) / "bin/tiny"
    machine = virtual.machine(tmp_path, WITHHELD, "gfx908", "gfx908")
    said = machine.run(program, env=chosen | {"TINY_COMPUTE": 1}).stdout
    given = [replace(machine.described.gpu(place), index=place - 1) for place in (1, 2)]
    ours = [gpu.pci_address for gpu in visibility.visible(given, chosen)]
    assert ours == re.findall("^(0000:.*)=", said, re.MULTILINE)


def test_doctors_advice_leaves_the_card_visible_to_the_runtime(rocminfo, tmp_path):
    machine = virtual.machine(tmp_path / "machine", WITHHELD, "gfx1036", "gfx906")
    assert "`export ROCR_VISIBLE_DEVICES=1`" in findings(machine)["integrated-gpu"]["fix"]
    chosen = machine.run(rocminfo, env={"ROCR_VISIBLE_DEVICES": 1}).stdout
    assert [gpu.arch for gpu in listing.parse(chosen)] == ["gfx906"]


def test_doctor_sees_memory_that_is_hot_for_memory(tmp_path, debian_toolchain):
    machine = virtual.machine(tmp_path, Card("gfx908", temperatures={"junction": 88, "mem": 88}))
    assert "(mem 88 C, critical at 94)" in findings(machine)["card-hot"]["cause"]
