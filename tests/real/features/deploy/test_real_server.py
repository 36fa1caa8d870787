"""The real llama-server, deployed over a real sshd onto a virtual card."""

import pytest
from buildkit_recipes.llama.checks import models, readers

from tests.support import buildkit, buildkit_json, real_llama, virtual
from tests.support.stand_in_card import free_port


@pytest.mark.full
def test_it_answers_from_the_card_or_not_at_all(box, ready_home, shared_home, tmp_path):
    real_llama.put_in_use(shared_home, ready_home)
    virtual.install(virtual.machine(tmp_path / "machine", "gfx908"), box)
    port = free_port()
    flags = ["--on", "box", "--model", models.tiny().parent, "--port", port]
    buildkit("deploy", *flags, "--", "-c", "256", "-v")
    assert real_llama.chat(port) > 0
    assert readers.weights_on("ROCm0", buildkit("logs", "-n", "100000").stdout)
    (status,) = buildkit_json("status")["profiles"]
    assert (status["service"], status["verdict"]) == ("running", "not-run-on-gpu")
    assert status["cards"][0]["temperature"]

    # With its card hidden, it must not go on with the CPU.
    said = buildkit("deploy", "--env", "GPU_DEVICE_ORDINAL=9", status=7).stderr
    assert ("ROCm0" in said, real_llama.chat(port) > 0) == (True, True)
    buildkit("deploy", "--remove")
