"""The small program behind each name in `bin/`. See data/launcher.c."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from buildkit.artifact import layout
from buildkit.gpu import targets as gpu_targets
from buildkit.plan import Job, Step
from buildkit.support import files
from buildkit.toolchain.model import Toolchain
from buildkit.toolchain.prepare import prepare

_DATA = Path(__file__).with_name("data")
_SHIM = "libbuildkit-self.so"


@dataclass(frozen=True)
class Launcher(Step):
    toolchain: Toolchain
    launcher_source: bytes = (_DATA / "launcher.c").read_bytes()
    shim_source: bytes = (_DATA / "self.c").read_bytes()

    def run(self, job: Job) -> None:
        rocm = prepare(self.toolchain, ())
        (job.work / "launcher.c").write_bytes(self.launcher_source)
        (job.work / "self.c").write_bytes(self.shim_source)
        compile_c: list[str | Path] = [
            rocm.clang,
            "-O2",
            "-s",
            "-Wall",
            "-fPIC",
            "-U_FORTIFY_SOURCE",
        ]
        job.run([*compile_c, "launcher.c", "-o", job.out / "launcher"], env=rocm.environment())
        job.run([*compile_c, "-shared", "self.c", "-o", job.out / _SHIM], env=rocm.environment())


def install(
    compiled: Path, artifact: Path, targets: Sequence[str], system_libraries: Iterable[Path]
) -> None:
    """Give each of an artifact's programs its launcher."""
    for program in (artifact / layout.PROGRAMS).iterdir():
        files.copy_writable(compiled / "launcher", artifact / layout.LAUNCHERS / program.name)
    files.copy_writable(compiled / _SHIM, artifact / layout.LIBRARIES / _SHIM)
    settings = {
        "targets": " ".join(targets),
        "gfx_target_versions": " ".join(str(gpu_targets.kfd_version(t)) for t in targets),
        "system_libraries": ":".join([*map(str, system_libraries), "/opt/rocm/lib"]),
    }
    lines = (f"{name} {value}\n" for name, value in settings.items())
    (artifact / layout.LAUNCHER_SETTINGS).write_text("".join(lines), encoding="utf-8")
