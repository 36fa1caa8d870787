"""The ROCm runtime without the GPU code of other targets, which is most of it."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from buildkit.artifact import layout
from buildkit.plan import Job
from buildkit.steps.runtime import Runtime


@dataclass(frozen=True)
class SlimRuntime(Runtime):
    def run(self, job: Job) -> None:
        super().run(job)
        for name in job.facts["libraries"]:
            slim_down(job, job.out / layout.RUNTIME_LIBRARIES / name, self.targets)


def slim_down(job: Job, library: Path, processors: Collection[str]) -> None:
    """The library is replaced, not written to, so it may be a link into the store."""
    from buildkit.binaries import compact, slim

    if not slim.has_others(library, processors):
        return
    slimmed, compacted = job.work / "slimmed", job.work / "compacted"
    slim.write(library, slimmed, processors)
    smallest = compacted if compact.write(slimmed, compacted) else slimmed
    smallest.chmod(library.stat().st_mode)
    smallest.replace(library)
    if slim.has_others(library, processors):
        job.notes.append(f"{library.name} keeps other cards' code, which could not be cut out.")
