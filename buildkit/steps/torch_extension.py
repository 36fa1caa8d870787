"""A wheel whose setup.py compiles HIP through torch's own extension builder."""

import shlex
import tempfile
from dataclasses import dataclass
from pathlib import Path

from buildkit.plan import Job
from buildkit.steps.pep517 import Pep517Build
from buildkit.support import files
from buildkit.toolchain.model import Rocm, Toolchain
from buildkit.toolchain.prepare import prepare

_ROCM_HOME = "rocm-home"


@dataclass(frozen=True, kw_only=True)
class TorchExtension(Pep517Build):
    """`python` is the environment whose ROCm torch the extension is compiled against."""

    toolchain: Toolchain
    targets: tuple[str, ...]

    def run(self, job: Job) -> None:
        # torch does not quote ROCM_HOME, so it may not lie in a home whose path has a space.
        with tempfile.TemporaryDirectory(prefix="buildkit-rocm-") as folder:
            _lay_out(prepare(self.toolchain, self.targets), Path(folder))
            with files.atomically(job.work / _ROCM_HOME) as draft:
                draft.symlink_to(folder)
            super().run(job)

    def environment(self, job: Job) -> dict[str, str]:
        return {
            "ROCM_HOME": str((job.work / _ROCM_HOME).readlink()),
            "PYTORCH_ROCM_ARCH": ";".join(self.targets),
            "MAX_JOBS": str(job.parallel_jobs),
            **super().environment(job),
        }


def _lay_out(rocm: Rocm, folder: Path) -> None:
    """The folders of /opt/rocm that torch uses, whatever the toolchain's own layout."""
    (folder / "include").symlink_to(rocm.prefix / "include")
    (folder / "lib").symlink_to(rocm.library_dirs[0])
    variables = [f"{name}={value}" for name, value in rocm.environment().items()]
    # The host's headers come last, for the pyconfig.h that a sysroot lacks.
    compiler = [*rocm.hip_command(()), "-Qunused-arguments", "-idirafter", "/usr/include"]
    hipcc = folder / "bin/hipcc"
    hipcc.parent.mkdir()
    hipcc.write_text(f'#!/bin/sh\nexec env {shlex.join([*variables, *compiler])} -x hip "$@"\n')
    hipcc.chmod(0o755)
