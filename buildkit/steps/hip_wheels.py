"""Wheels whose programs or libraries run on the runtime wheel, or else on an installed ROCm."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from buildkit.artifact import layout
from buildkit.gpu import targets as gpu_targets
from buildkit.plan import Component, Job
from buildkit.steps.overlay import Overlay
from buildkit.steps.wheel import Project, Wheel, licences_of
from buildkit.support import files

_DATA = Path(__file__).with_name("data")
_START_PROGRAM = (_DATA / "start_program.py").read_bytes()
_LOAD_BACKENDS = (_DATA / "load_backends.py").read_bytes()
_SETTINGS = "_buildkit.json"


@dataclass(frozen=True)
class ProgramsWheel(Wheel):
    """An artifact's programs, each on PATH. See data/start_program.py."""

    package: str = ""

    def adjust(self, job: Job, root: Path, dist_info: Path) -> None:
        folder = root / self.package
        launchers = files.walk(folder / layout.LAUNCHERS)
        names = [path.name for path in launchers if (folder / layout.PROGRAMS / path.name).exists()]
        # An entry point takes no argument, and the name of its script may be a link's.
        lines = (f"{name} = {self.package}:program_{number}\n" for number, name in enumerate(names))
        (dist_info / "entry_points.txt").write_text("".join(["[console_scripts]\n", *lines]))
        files.write_json(folder / _SETTINGS, _runtime(job, self) | {"programs": names})


@dataclass(frozen=True)
class BindingsWheel(Wheel):
    """Python bindings of a ggml project. See data/load_backends.py."""

    package: str = ""

    def adjust(self, job: Job, root: Path, dist_info: Path) -> None:
        launcher = job.path(self.payload) / layout.LAUNCHER_SETTINGS
        settings = dict(line.split(" ", 1) for line in launcher.read_text().splitlines())
        cards = {
            "targets": self.targets,
            "gfx_target_versions": [gpu_targets.kfd_version(target) for target in self.targets],
            "system_libraries": settings["system_libraries"].split(":"),
        }
        files.write_json(root / self.package / _SETTINGS, _runtime(job, self) | cards)


def programs_wheel(
    project: Project,
    artifact: Component,
    targets: tuple[str, ...],
    rocm: str,
    runtime_wheel: Component | None,
) -> Component:
    package = project.name.replace("-", "_")
    folders = (layout.LAUNCHERS, layout.LIBRARIES, layout.PROGRAMS)
    step = ProgramsWheel(
        artifact,
        targets,
        rocm,
        base=project,
        overlays=(Overlay(artifact, package, patterns=tuple(f"{name}/*" for name in folders)),),
        texts={f"{package}/__init__.py": _START_PROGRAM},
        licences=(licences_of(artifact),),
        pins=(runtime_wheel,) if runtime_wheel else (),
        package=package,
    )
    return Component("programs-wheel", step)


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


def _runtime(job: Job, wheel: Wheel) -> dict[str, Any]:
    facts = job.entry(wheel.pins[0]).facts if wheel.pins else {}
    return {"format": 1, "runtime": facts.get("package"), "load_order": facts.get("load_order")}
