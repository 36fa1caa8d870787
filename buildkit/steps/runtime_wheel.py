"""The ROCm runtime as a wheel, which all builds for the same targets share."""

from dataclasses import dataclass
from pathlib import Path

from buildkit.artifact import layout
from buildkit.plan import Component, Job
from buildkit.steps.overlay import Overlay
from buildkit.steps.runtime import Runtime
from buildkit.steps.slim_runtime import slim_down
from buildkit.steps.wheel import Project, Wheel
from buildkit.wheels import versions


@dataclass(frozen=True)
class RuntimeWheel(Wheel):
    """Its further facts are `package`, the runtime's folder, and `load_order`."""

    slim: bool = False

    def adjust(self, job: Job, root: Path, dist_info: Path) -> None:
        package = _package(self.targets)
        job.facts.update(package=package, load_order=job.entry(self.payload).facts["libraries"])
        _drop_unused_vector_maths(root / package)
        if self.slim:
            for library in job.facts["load_order"]:
                slim_down(job, root / package / layout.LIBRARIES / library, self.targets)


def runtime_wheel(runtime: Component, *, slim: bool = False) -> Component:
    """Each set of targets is a project of its own, so that several fit in one environment."""
    assert isinstance(runtime.step, Runtime)
    targets, rocm = runtime.step.targets, runtime.step.toolchain.hip_version
    package = _package(targets)
    summary = f"The ROCm {rocm} runtime for {', '.join(targets)}"
    step = RuntimeWheel(
        runtime,
        targets,
        rocm,
        base=Project(package.replace("_", "-"), rocm, summary),
        overlays=(Overlay(runtime, package, layout.RUNTIME, ("glibc/*", "lib/*", "share/*")),),
        texts={f"{package}/__init__.py": f'"""{summary}."""\n'.encode()},
        licences=(Overlay(runtime, folder=f"{layout.RUNTIME}/{layout.LICENCES}"),),
        slim=slim,
    )
    return Component("runtime-wheel", step)


def _drop_unused_vector_maths(runtime: Path) -> None:
    """libmvec asks for the bundled libm's newest symbols. To an audit, that belies the tag."""
    from buildkit.binaries import elf

    libraries = filter(None, map(elf.read, (runtime / layout.LIBRARIES).glob("*.so*")))
    if not any("libmvec.so.1" in library.needed for library in libraries):
        (runtime / "glibc/libmvec.so.1").unlink(missing_ok=True)


def _package(targets: tuple[str, ...]) -> str:
    return "_".join(["hip_buildkit_runtime", *versions.target_words(targets)])
