"""What the compiler makes of calls, stacks and its maths library, launched by the real runtime."""

import subprocess

from tests.support import CHECKOUT, virtual
from tests.support.isa import TARGETS

FUNCTIONS = "Recursion Pointers PrivateArray IndexedRegisters LongDivision Doubles Floats GridSync"


def test_both_cards_compute_what_the_host_does(rocm, tmp_path):
    source, program = CHECKOUT / "tests/data/isa/compiled.hip", tmp_path / "compiled"
    command = [*rocm.hip_command(TARGETS), "-O2", source, "-o", program]
    subprocess.run(command, env=rocm.environment(), check=True)
    for target in TARGETS:
        result = virtual.machine(tmp_path / target, target).run(*virtual.on_runtime(rocm, program))
        assert result.stdout.splitlines() == [f"{name}: 0" for name in FUNCTIONS.split()]
