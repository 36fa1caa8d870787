"""An NVIDIA card as a machine to run checks on.

Its target is sm_NN, which no HIP artifact is built for, so none can get a verdict from it.
"""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from buildkit.artifact import contents
from buildkit.artifact.manifest import Manifest
from buildkit.gpu.model import Gpu, Host
from buildkit.machines.local import LocalRunner
from buildkit.machines.sensors import Reading
from buildkit.support import files


class NvidiaRunner(LocalRunner):
    """The first card. ggml can present it as several, and CUDA can hide it from programs."""

    backend = "CUDA"

    def __init__(self, *, cards: int = 1, hidden: bool = False) -> None:
        super().__init__()
        self._cards, self._hidden = cards, hidden

    def host(self) -> Host:
        name, capability = _query("name", "compute_cap")
        arch = f"sm_{capability.replace('.', '')}"
        return Host(tuple(Gpu(arch, name, False, index) for index in range(self._cards)))

    def variables(self) -> dict[str, str]:
        return {
            "CUDA_VISIBLE_DEVICES": "" if self._hidden else "0",
            "GGML_CUDA_DEVICES": str(self._cards),
            "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),
        }

    def readings(self, gpus: Sequence[Gpu]) -> list[Reading]:
        used, total, temperature = map(
            int, _query("memory.used", "memory.total", "temperature.gpu")
        )
        return [Reading(0, used * 2**20, total * 2**20, temperature)] * len(gpus)

    def driver(self) -> str:
        return f"NVIDIA {_query('driver_version')[0]}"


def describe(folder: Path) -> None:
    """Give a folder that build.py made the manifest of an artifact for this card."""
    listed = {f"bin/{name}": file for name, file in contents.describe(folder / "bin").items()}
    Manifest(
        key=files.digest(listed)[:20],
        recipe="llama",
        targets=list(NvidiaRunner().host().targets),
        source={"version": folder.name},
        toolchain=None,
        options={},
        components=[],
        glibc={},
        licences=[],
        notes=[],
        files=listed,
    ).write(folder)


def _query(*fields: str) -> list[str]:
    command = ["nvidia-smi", "-i", "0", f"--query-gpu={','.join(fields)}"]
    output = subprocess.check_output([*command, "--format=csv,noheader,nounits"], text=True)
    return output.strip().split(", ")
