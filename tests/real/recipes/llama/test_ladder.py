"""The ladder with the real programs of the real build. ggml's RPC server stands in for the card."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from buildkit_recipes.llama.checks import agreement, bench, models, rig, server
from buildkit_recipes.llama.checks.climb import climb
from buildkit_recipes.llama.checks.settings import RunSettings

from buildkit.config.validation import Validate
from buildkit.engine import validation
from buildkit.machines.sensors import Reading
from buildkit.machines.ssh import SshRunner
from buildkit.validate import history, verdicts
from buildkit.validate.benchmark import Workload
from buildkit.validate.heat import TooHotError
from buildkit.validate.model import RunError, Validation
from tests.support import buildkit_json, sshd
from tests.support.gpu_hosts import write_kfd_nodes
from tests.support.stand_in_card import LocalStandIn, StandIn, rpc_server

SHALLOW = Validate(depth=256)


@pytest.fixture
def artifact(llama_build):
    return Path(llama_build["path"])


@pytest.fixture
def card(artifact):
    with rpc_server(artifact) as address:
        yield LocalStandIn(address)


@pytest.fixture
def on(artifact, card):
    with validation.on_cards(artifact, card, SHALLOW) as subject, rig.opened(subject) as opened:
        yield opened


def statuses(checks):
    return {check["name"]: check["status"] for check in checks}


def test_a_whole_climb_passes_and_is_recorded(artifact, card, monkeypatch):
    monkeypatch.setattr(models, "for_speed", models.tiny)
    with validation.on_cards(artifact, card, SHALLOW) as subject:
        result = Validation(tuple(climb(subject)))
    assert statuses(result.to_json()["checks"]) == dict.fromkeys(
        ("devices", "backend-ops", "agreement", "speed", "server", "gpu"), "passed"
    )
    assert [check.name for check in result.checks if check.on_gpu] == ["gpu"]
    speeds = history.speeds(subject.manifest.key)
    assert [(speed.test, speed.temperature) for speed in speeds] == [("pp512", 50), ("tg128", 50)]


def test_slightly_wrong_output_fails(on, card):
    card.extra = {"llama-perplexity": ["--rope-freq-base", "12000"]}
    check = agreement.check(on, RunSettings(ubatch=128, flash_attention=True))
    assert check.status == "failed"
    assert re.search(r"256 tokens deep: 0\.\d+, over", check.detail)


def test_a_model_left_on_the_cpu_is_no_measurement(on, card):
    card.extra = {"llama-bench": ["-ot", ".*=CPU"]}
    with pytest.raises(RunError, match="No layer was offloaded to RPC0"):
        bench.measure(on, models.tiny(), workload=Workload(8, 0, repetitions=1))
    assert history.speeds() == []


def test_settings_reach_llama_bench_whatever_the_model_is_called(on, tmp_path):
    model = tmp_path / "my, own.gguf"
    model.symlink_to(models.tiny())
    settings = RunSettings(batch=64, ubatch=32, flash_attention=False, split_mode="none")
    measured = bench.measure(on, model, settings, Workload(0, 2, depth=8, repetitions=2))
    assert '"n_batch": 64, "n_ubatch": 32' in measured.run.output
    assert '"flash_attn": 0' in measured.run.output
    (speed,) = history.speeds()
    assert (speed.test, speed.model, len(speed.samples)) == ("tg2 @ d8", model.name, 2)


def test_a_card_that_gets_too_hot_stops_a_running_program(on, card):
    readings = iter([Reading(temperature=80)])
    card.readings = lambda gpus: [next(readings, Reading(temperature=101))]
    with pytest.raises(TooHotError, match="reached 101 °C"):
        bench.measure(on, models.tiny(), workload=Workload(repetitions=10_000))


def test_a_hang_ends_at_the_time_limit(on):
    hasty = replace(on, subject=replace(on.subject, settings=Validate(time_limit=1)))
    with pytest.raises(RunError, match="ran out of time"):
        bench.measure(hasty, models.tiny(), workload=Workload(repetitions=10_000))


def test_a_server_that_cannot_load_its_model_fails(on, tmp_path):
    (tmp_path / "cut.gguf").write_bytes(models.tiny().read_bytes()[:100_000])
    check = server.check(on, tmp_path / "cut.gguf")
    assert (check.status, "ended with status 1" in check.detail) == ("failed", True)


def test_a_card_that_the_build_cannot_find_fails(artifact, tmp_path):
    nodes = {"BUILDKIT_KFD_NODES": write_kfd_nodes(tmp_path / "kfd", 0, 90008)}
    found = statuses(buildkit_json("validate", artifact, env=nodes, status=7)["checks"])
    assert (found["llama-bench"], found["devices"]) == ("passed", "failed")
    assert {found[name] for name in ("backend-ops", "agreement", "speed", "server")} == {"skipped"}


def test_a_machine_with_nothing_installed(artifact, llama_build, card, tmp_path, monkeypatch):
    class Far(StandIn, SshRunner):
        servers = card.servers

    with sshd.running(tmp_path) as box:
        monkeypatch.setenv("PATH", box.path)
        result = buildkit_json("validate", artifact, "--on", box.name)
        assert result["verdict"] == verdicts.of(llama_build["key"])
        assert result["verdict"] == "not-run-on-gpu"
        found = statuses(result["checks"])
        assert {found[name] for name in ("libraries", "hip-backend", "llama-bench")} == {"passed"}

        with validation.on_cards(artifact, Far(box.name), SHALLOW) as far, rig.opened(far) as on:
            assert server.check(on, models.tiny()).status == "passed"
