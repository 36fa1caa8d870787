"""A programs wheel without a runtime wheel, as `--runtime system` gives, on the small project."""

import subprocess
import sys
from pathlib import Path

from buildkit.engine import planning
from buildkit.request import Request
from buildkit.steps.hip_wheels import programs_wheel
from buildkit.steps.wheel import Project
from tests.support import TINY_PROJECT, tiny
from tests.support.wheels import described, made


def test_it_promises_no_platform_and_asks_the_host_for_rocm(ready_home, monkeypatch):
    for name, value in tiny.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    request = Request("tiny", ("gfx908",), source=str(TINY_PROJECT), toolchain="debian")
    plan = planning.make_plan(request)
    project = Project("tiny-programs", "1.0", "A program")
    wheel = made(programs_wheel(project, plan.artifact, plan.targets, "6.4.3", None))
    assert wheel.name.endswith("-py3-none-linux_x86_64.whl")
    assert described(wheel).get_all("Requires-Dist") is None

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "an env"], check=True)
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", "an env", "install", wheel], check=True
    )
    assert Path("an env/bin/tiny").is_file()
    started = subprocess.run(["an env/bin/tiny"], env={}, capture_output=True, text=True)
    assert "librocblas" in started.stderr  # the launcher ran, and this host has no ROCm
