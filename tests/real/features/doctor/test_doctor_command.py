"""`buildkit doctor` on the machine that runs the tests, directly and through a real sshd."""

import getpass
import os
import shutil
import sys
from pathlib import Path

import pytest

from buildkit.support import process
from tests.support import buildkit, buildkit_json


@pytest.fixture
def far_box(tmp_path):
    """An environment in which `ssh far-box` speaks through a pipe to an sshd of its own."""
    for key in ("host-key", "key"):
        assert process.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", tmp_path / key]).ok
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    (tmp_path / "sshd_config").write_text(
        f"HostKey {tmp_path}/host-key\nAuthorizedKeysFile {tmp_path}/key.pub\nStrictModes no\n"
        "SetEnv HSA_OVERRIDE_GFX_VERSION=10.3.0 CONDA_PREFIX=/far/conda\n"
    )
    (tmp_path / "config").write_text(
        f"ProxyCommand /usr/sbin/sshd -i -f {tmp_path}/sshd_config\nIdentityFile {tmp_path}/key\n"
        f"UserKnownHostsFile {tmp_path}/known\nStrictHostKeyChecking accept-new\n"
    )
    (tmp_path / "ssh").write_text(
        f'#!/bin/sh\nexec {shutil.which("ssh")} -F {tmp_path}/config "$@"'
    )
    (tmp_path / "ssh").chmod(0o755)
    return {"PATH": f"{tmp_path}:{os.environ['PATH']}"}


def ids(document):
    return [finding["id"] for finding in document["findings"]]


def test_it_is_right_about_this_machine_and_makes_no_home(tmp_path):
    found = buildkit_json(
        "doctor", "--python", sys.executable, env={"BUILDKIT_HOME": tmp_path / "new"}
    )
    assert not (tmp_path / "new").exists()
    assert found["facts"]["kernel"] == os.uname().release
    assert "torch-cpu-only" in ids(found)
    assert not found["healthy"]
    vendors = {path.read_text().strip() for path in Path("/sys/bus/pci/devices").glob("*/vendor")}
    if "0x1002" not in vendors:
        assert "no-gpu" in ids(found)


def test_the_report_has_no_personal_details():
    user = getpass.getuser()
    env = {"LD_LIBRARY_PATH": f"{Path.home()}/lib:/home/{user}/lib:/net/198.51.100.7/lib"}
    assert "198.51.100.7" in buildkit("doctor", env=env).stdout
    for flags in ([], ["--json"]):
        report = buildkit("doctor", "--report", *flags, env=env).stdout
        assert "### Findings" in report
        assert "LD_LIBRARY_PATH=~/lib:~/lib:/net/<address>/lib" in report


def test_another_machine_is_seen_with_its_own_variables(far_box):
    found = buildkit_json("doctor", "--on", "far-box", env=far_box)
    assert "CONDA_PREFIX=/far/conda" in found["facts"]["settings"]
    assert found["facts"]["kernel"] == os.uname().release
    assert "stale-override" in ids(found)


def test_a_machine_that_refuses_the_key(far_box, tmp_path):
    (tmp_path / "key.pub").unlink()
    assert "far-box" in buildkit("doctor", "--on", "far-box", env=far_box, status=9).stderr


def test_wrong_calls(far_box):
    assert "no Python" in buildkit("doctor", "--python", "absent", status=2).stderr
    both = buildkit("doctor", "--on", "far-box", "--python", "python3", env=far_box, status=2)
    assert "cannot go with --on" in both.stderr
