"""A minute's proof that driver and runtime agree, before an hour's compile."""

import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from buildkit.errors import ToolchainError
from buildkit.gpu import kfd, visibility
from buildkit.gpu.targets import base
from buildkit.support import home, process, progress
from buildkit.toolchain.model import LOADER, Rocm

SECONDS = 60
_SOURCE = Path(__file__).parent / "data/probe.hip"
_STAGES = {
    "start": (
        "The ROCm runtime does not load",
        "Reinstall this ROCm, or try another with --toolchain.",
    ),
    "device": (
        "The ROCm runtime cannot use the card",
        "Check that you may read and write /dev/kfd and /dev/dri/renderD* (join the render and "
        "video groups, then log in again), and that a container was given both.",
    ),
    "kernel": (
        "A small kernel does not run on the card",
        "The amdgpu driver and this runtime disagree: look in `dmesg`, then update the kernel "
        "or try another --toolchain.",
    ),
    "rocblas": (
        "A rocBLAS product does not run on the card",
        "Try another --toolchain: `buildkit toolchain list` shows them.",
    ),
}


def probe(rocm: Rocm, targets: Sequence[str]) -> None:
    """Run a kernel and a rocBLAS product on each card of these targets, if the host has any."""
    cards = {gpu.arch for gpu in visibility.visible(kfd.read_gpus(), os.environ)}
    present = [target for target in targets if base(target) in cards]
    if not present:
        return
    deadline = time.monotonic() + SECONDS
    with (
        progress.step(f"Trying the toolchain on {', '.join(present)}"),
        tempfile.TemporaryDirectory(dir=home.folder("tmp"), prefix="probe-") as scratch,
    ):
        program = Path(scratch, "probe")
        _compile(rocm, present, program)
        _run(rocm, present, program, max(deadline - time.monotonic(), 1))


def _compile(rocm: Rocm, targets: Sequence[str], program: Path) -> None:
    command: list[str | Path] = [*rocm.hip_command(targets), _SOURCE, "-lrocblas", "-o", program]
    result = process.run(command, env=rocm.environment(), timeout=SECONDS)
    if not result.ok:
        raise ToolchainError(
            f"{rocm.clang} cannot build a small HIP program:\n{_why(result)}",
            "Try another --toolchain: `buildkit toolchain list` shows them.",
        )


def _run(rocm: Rocm, targets: Sequence[str], program: Path, seconds: float) -> None:
    libraries = os.pathsep.join(map(str, rocm.library_dirs))
    env = visibility.filters(os.environ)
    command: list[str | Path] = [program, *{base(target) for target in targets}]
    if rocm.glibc:
        command[:0] = [rocm.glibc / LOADER, "--library-path", libraries]
    else:
        env["LD_LIBRARY_PATH"] = libraries
    result = process.run(command, env=env, timeout=seconds)
    if not result.ok:
        lines = ["stage: start", *result.stdout.splitlines()]
        stage = [line.removeprefix("stage: ") for line in lines if line.startswith("stage: ")][-1]
        cause, next_step = _STAGES[stage]
        raise ToolchainError(f"{cause} ({', '.join(targets)}): {_why(result)}", next_step)


def _why(result: process.Result) -> str:
    if result.timed_out:
        return f"no answer within {SECONDS} seconds."
    return "\n".join(result.stderr.strip().splitlines()[-8:]) or f"exit status {result.status}."
