"""The probe, with the real compiler and HIP runtime on virtual cards."""

import sys

import pytest

from buildkit.emulator.machine import Card
from buildkit.toolchain import probe
from tests.support import virtual

PROBE = """
import sys
from pathlib import Path
from buildkit.toolchain import probe, unpack
from buildkit.support import progress
progress.warn = sys.stderr.write
toolchain, compiled = sys.argv[1:]
probe._compile = lambda rocm, targets, program: program.symlink_to(compiled)
probe.probe(unpack.layout(Path(toolchain)), ["gfx908"])
"""


@pytest.fixture(scope="module")
def run_probe(rocm, debian_toolchain, tmp_path_factory):
    """One compile serves every machine."""
    compiled = tmp_path_factory.mktemp("probe") / "probe"
    probe._compile(rocm, ["gfx908"], compiled)
    command = [sys.executable, "-c", PROBE, debian_toolchain, compiled]
    return lambda machine, **options: machine.run(*command, **options).stderr


@pytest.mark.parametrize(
    "cards",
    [
        ["gfx906", "gfx908"],
        ["gfx1036", "gfx908", "gfx908"],
        [Card("gfx908", withheld=True), "gfx906", "gfx908"],
        [Card("gfx908", withheld=True)],
    ],
)
def test_other_gpus_and_withheld_ones_do_not_stop_a_build(run_probe, tmp_path, cards):
    run_probe(virtual.machine(tmp_path, *cards), env={"HIP_DEVICE_LIB_PATH": "/nonexistent"})


def test_the_card_that_fails_is_named_unless_it_is_hidden(run_probe, tmp_path):
    machine = virtual.machine(tmp_path, "gfx908", "gfx908")
    properties = machine.root / "sys/class/kfd/kfd/topology/nodes/2/properties"
    properties.write_text(properties.read_text().replace("wave_front_size 64", "wave_front_size 0"))
    assert f"(gfx908 at {machine.described.gpu(1).pci_address})" in run_probe(machine, status=1)
    run_probe(machine, env={"HIP_VISIBLE_DEVICES": 0})


def test_a_full_card_does_not_stop_a_build(run_probe, tmp_path):
    machine = virtual.machine(tmp_path, "gfx908")
    bank = machine.root / "sys/class/kfd/kfd/topology/nodes/1/mem_banks/0/properties"
    bank.write_text(bank.read_text().replace(str(32 << 30), str(16 << 20)))
    assert "its memory is full" in run_probe(machine)
