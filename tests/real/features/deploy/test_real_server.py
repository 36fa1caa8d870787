"""The real llama-server, deployed over a real sshd onto a virtual card."""

import subprocess

import pytest
from buildkit_recipes.llama.checks import models, readers

from tests.support import buildkit, buildkit_json, real_llama, virtual
from tests.support.stand_in_card import free_port


@pytest.mark.full
def test_it_answers_from_the_card_or_not_at_all(box, ready_home, shared_home, tmp_path):
    real_llama.put_in_use(shared_home, ready_home)
    virtual.install(virtual.machine(tmp_path / "machine", "gfx908"), box)
    port = free_port()
    flags = ["--on", "box", "--model", models.tiny(), "--port", port]
    buildkit("deploy", *flags, "--", "-c", "256", "-lv", "4")
    assert real_llama.chat(port) > 0
    assert readers.weights_on("ROCm0", buildkit("logs", "-n", "100000").stdout)
    (status,) = buildkit_json("status")["profiles"]
    assert (status["service"], status["verdict"]) == ("running", "not-run-on-gpu")
    assert status["cards"][0]["temperature"]

    # Outside the box's sessions there is no card, and it must not go on with the CPU.
    command = ["sh", box.deployed / "default/current/run"]
    cardless = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (cardless.returncode, "invalid device" in cardless.stderr) == (1, True)
    buildkit("deploy", "--remove")
