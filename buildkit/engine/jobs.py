"""How many compilers to run at once."""

import math
import os
from contextlib import suppress
from pathlib import Path

MEMORY_PER_JOB = 1_200_000_000  # the largest HIP file of llama.cpp takes about 0.9 GB
_CGROUP = Path("/sys/fs/cgroup")


def count(cores: float, free_memory: float) -> int:
    return max(1, min(math.ceil(cores), int(free_memory // MEMORY_PER_JOB)))


def affordable(cgroup: Path = _CGROUP) -> int:
    """By the cores and free memory of this machine, or of its container if that has less."""
    import psutil

    cores: float = len(os.sched_getaffinity(0))
    memory = psutil.virtual_memory().available
    # Without a limit these files are absent, or say "max".
    with suppress(OSError, ValueError):
        quota, period = map(int, (cgroup / "cpu.max").read_text().split())
        cores = min(cores, quota / period)
    with suppress(OSError, ValueError):
        memory = min(memory, int((cgroup / "memory.max").read_text()))
    return count(cores, memory)
