"""The wheel of the Python bindings, which run on the runtime wheel or on an installed ROCm."""

from dataclasses import dataclass
from pathlib import Path

from buildkit.artifact import layout
from buildkit.plan import Component, Job
from buildkit.steps.hip_wheels import SETTINGS, runtime_settings
from buildkit.steps.launcher import ENVIRONMENT_LIBRARY
from buildkit.steps.overlay import Overlay
from buildkit.steps.wheel import Wheel, licences_of
from buildkit.support import files

_LOAD_BACKENDS = (Path(__file__).with_name("data") / "load_backends.py").read_bytes()


@dataclass(frozen=True)
class BindingsWheel(Wheel):
    """Python bindings of a ggml project. See data/load_backends.py."""

    package: str = ""

    def adjust(self, job: Job, root: Path, dist_info: Path) -> None:
        launcher = job.path(self.payload) / layout.LAUNCHER_SETTINGS
        settings = dict(line.split(" ", 1) for line in launcher.read_text().splitlines())
        cards = settings | {"system_libraries": settings["system_libraries"].split(":")}
        files.write_json(root / self.package / SETTINGS, runtime_settings(job, self) | cards)


def bindings_wheel(
    built: Component,
    package: str,
    libraries: tuple[str, ...],
    artifact: Component,
    targets: tuple[str, ...],
    rocm: str,
    runtime_wheel: Component | None,
) -> Component:
    """`built` with the artifact's `libraries` in PACKAGE/lib. It must import PACKAGE._buildkit."""
    folders = (layout.LAUNCHERS, layout.LIBRARIES)
    libraries = (*libraries, ENVIRONMENT_LIBRARY)
    step = BindingsWheel(
        artifact,
        targets,
        rocm,
        base=built,
        overlays=tuple(Overlay(artifact, f"{package}/lib", name, libraries) for name in folders),
        texts={f"{package}/_buildkit.py": _LOAD_BACKENDS},
        licences=(licences_of(artifact),),
        pins=(runtime_wheel,) if runtime_wheel else (),
        package=package,
    )
    return Component("bindings-wheel", step)
