"""Deploying to a machine with a real sshd and a real systemd. ci/deploy-in-guest runs these."""

import json
import os
import shlex
import shutil
import signal

import pytest
from buildkit_recipes.llama.checks import models

from buildkit.features.deploy import timer
from buildkit.machines.hosts import for_host
from buildkit.support import files
from tests.real.conftest import shared_home  # noqa: F401
from tests.support import buildkit, buildkit_json, gpu_hosts, parrot, real_llama
from tests.support import guest as guests
from tests.support.parrot import soon

MODEL = '/srv/100% $HOME\'s models/a "b".gguf'
VARIABLES = "BUILDKIT_KFD_NODES=/kfd\nXDG_DATA_HOME=/home/me/my 5% $x"
UNIT = "buildkit-serve-chat.service"
OPEN = ["--listen", "0.0.0.0"]  # the guest's network, which leads only to a port on loopback


@pytest.fixture(scope="module")
def machine(shared_home, tmp_path_factory):  # noqa: F811
    folder = tmp_path_factory.mktemp("guest")
    with guests.running(shared_home, folder) as guest:
        nodes = gpu_hosts.write_kfd_nodes(folder / "kfd", 0, 90008)
        script = [f"mkdir -p {shlex.quote(MODEL.rpartition('/')[0])}"]
        script += [
            f"echo GGUF >{shlex.quote(MODEL)}",
            f"echo {shlex.quote(VARIABLES)} >/etc/environment",
        ]
        for file in nodes.glob("*/properties"):
            there = f"/kfd/{file.parent.name}"
            script += [
                f"mkdir -p {there}",
                f"echo {shlex.quote(file.read_text())} >{there}/properties",
            ]
        guest.ssh("\n".join([*script, "sync"]), "root")
        yield guest


@pytest.fixture
def guest(machine, monkeypatch):
    monkeypatch.setenv("PATH", machine.path)
    return machine


@pytest.fixture
def owner(home, guest):
    yield parrot.Owner(home.parent, guest.served_port)
    if (home / "profiles/chat/deployment.json").exists():  # a failed test must not keep the port
        buildkit("deploy", "--remove")


def test_a_users_service_through_thick_and_thin(guest, owner):
    flags = ["--on", "me@box", "--model", MODEL, *OPEN]
    assert "enable-linger me" in buildkit("deploy", *flags, status=2).stderr
    guest.ssh("loginctl enable-linger me; sync", "root")
    first = buildkit_json("deploy", *flags)
    key_file = shlex.quote(first["api_key_file"])
    assert "my 5% $x" in key_file
    assert (owner.serving(), guest.ssh(f"stat -c %a {key_file}")) == (401, "600")
    owner.key = guest.ssh(f"cat {key_file}")
    assert owner.serving() == "one"
    assert owner.started_with()[:2] == ["--model", MODEL]
    unit, log = guest.ssh(f"systemctl --user cat {UNIT}"), buildkit("logs").stdout
    assert ("ProtectHome" in unit, "parrot one is listening" in log) == (True, True)
    assert owner.key not in f"{unit}{log}{owner.started_with()}{owner.config.read_text()}{first}"
    assert "Read-only" in buildkit("deploy", "--", "--write", "/home/me/x", status=7).stderr

    owner.release("two")
    assert (buildkit_json("upgrade")["status"], owner.serving()) == ("upgraded", "two")

    owner.release("crashes")
    said = buildkit("upgrade", status=7).stderr
    assert (owner.serving(), "out of memory" in said, "Fix:" in said) == ("two", True, True)

    for stage in ("checks", "trial"):
        with owner.upgrade_under_way(stage) as run:
            run.send_signal(signal.SIGSTOP)  # so that the box is left to itself
            guest.drop_connections()
            soon(lambda: owner.serving() == "two", seconds=45)  # sooner than silence would do it
    with owner.upgrade_under_way("checks") as run:
        run.send_signal(signal.SIGSTOP)  # as a pulled cable: nothing closes, and nothing comes
        soon(lambda: owner.serving() == "two")

    assert (buildkit_json("rollback")["current"]["key"], owner.serving()) == (first["key"], "one")
    with owner.upgrade_under_way("trial"):
        guest.cut_power()
    guest.boot()
    soon(lambda: owner.serving() == "one")
    (status,) = buildkit_json("status")["profiles"]
    assert (status["key"], status["service"]) == (first["key"], "running")

    buildkit("deploy", "--remove")
    assert owner.serving() is None
    assert guest.ssh("systemctl --user list-units --all --no-legend 'buildkit-*'") == ""
    assert guest.ssh("ls -R .config/systemd my*/buildkit | grep chat || true") == ""
    assert guest.ssh(f"cat {shlex.quote(MODEL)}") == "GGUF"


def test_roots_service_is_the_systems(guest, owner):
    done = buildkit_json("deploy", "--on", "root@box", "--model", MODEL, *OPEN)
    owner.key = guest.ssh(f"cat {shlex.quote(done['api_key_file'])}", "root")
    assert (owner.serving(), guest.ssh(f"systemctl is-enabled {UNIT}")) == ("one", "enabled")
    assert "Read-only" in buildkit("deploy", "--", "--write", "/etc/x", status=7).stderr
    with owner.config.open("a") as config:
        config.write('writable = ["/srv/100% $HOME\'s models"]\n')
    buildkit("deploy", "--", "--write", f"{MODEL}.log")
    buildkit("deploy", "--remove")
    assert (owner.serving(), guest.ssh("ls -R /etc/systemd | grep buildkit || true")) == (None, "")


def test_the_timers_units_run(guest, monkeypatch, tmp_path):
    """The guest has no Python, so a script takes its place."""
    python = "/srv/100% $HOME's models/python"
    script = '#!/bin/sh\nprintf "%s|" "$BUILDKIT_CONFIG" "$@" >/root/ran'
    guest.ssh(shlex.join(["install", "/dev/stdin", python]) + f" <<'END'\n{script}\nEND", "root")
    monkeypatch.setenv("BUILDKIT_CONFIG", str(tmp_path / "5% $x \\ y.toml"))
    monkeypatch.setattr(timer, "LocalRunner", lambda: for_host("root@box"))
    monkeypatch.setattr(timer.sys, "executable", python)
    timer.turn_on("chat")
    assert "buildkit-upgrade-chat.timer" in guest.ssh("systemctl list-timers")
    ran = guest.ssh("systemctl start buildkit-upgrade-chat && cat ran", "root")
    assert ran == f"{tmp_path}/5% $x \\ y.toml|-P|-m|buildkit|upgrade|chat|"
    assert (timer.is_on("chat"), timer.turn_off("chat"), timer.is_on("chat")) == (True, True, False)
    assert "buildkit" not in guest.ssh("systemctl list-timers --all")


@pytest.mark.full
def test_the_real_server_answers_a_chat(shared_home, home, tmp_path, monkeypatch):  # noqa: F811
    """The guest has no card, so its CPU serves."""
    artifact = real_llama.put_in_use(shared_home, home)
    # An emulated sshd would take many minutes over ROCm, so the box has had that before.
    objects = tmp_path / "home/.cache/buildkit/remote-1/objects"
    objects.mkdir(parents=True)
    for path in files.walk(artifact / "runtime"):
        if not path.is_symlink() and path.stat().st_size > 10**6:
            name = f"{files.sha256(path)}.{555 if os.access(path, os.X_OK) else 444}"
            shutil.copy(path, objects / name)
    with guests.running(shared_home, tmp_path, users_home=tmp_path / "home") as guest:
        monkeypatch.setenv("PATH", guest.path)
        guest.ssh("loginctl enable-linger me", "root")
        flags = ["--json", "--on", "me@box", "--model", models.tiny(), *OPEN, "--", "-c", "256"]
        done = json.loads(buildkit("deploy", *flags).stdout)
        key = guest.ssh(shlex.join(["cat", done["api_key_file"]]))
        assert real_llama.chat(guest.served_port, key) > 0
        assert parrot.get(guest.served_port, "/props", key="wrong") == 401
        assert key not in buildkit("logs").stdout
        assert "ProtectHome" in guest.ssh("systemctl --user cat buildkit-serve-default")
