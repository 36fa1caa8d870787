"""A recipe that needs no compiler: it puts a tree's files in capitals, and packs a wheel."""

import os
from dataclasses import dataclass

from buildkit.errors import BuildError
from buildkit.plan import Component, Step
from buildkit.recipe import Recipe
from buildkit.sources.model import Upstream
from buildkit.support import files
from tests.support.indexes import make_wheel


@dataclass(frozen=True)
class Shout(Step):
    tree: Component

    def run(self, job):
        source = job.work / "src"
        if not source.exists():  # or else it resumes, as a CMake build does
            with files.atomically(source) as draft:
                files.copy_tree(job.path(self.tree), draft)
        if os.environ.get("SHOUT_FAILS"):
            raise BuildError("The compiler ran out of memory.", "Run the command again.")
        (job.out / "lib").mkdir()
        for path in source.iterdir():
            (job.out / "lib" / path.name).write_text(path.read_text().upper())


@dataclass(frozen=True)
class Pack(Step):
    part: Component

    def run(self, job):
        content = (job.path(self.part) / "lib/main").read_bytes()
        make_wheel(job.out, "shout", f"1+k{self.part.key}", content=content)


def plan(context):
    part = Component("capitals", Shout(context.tree()))
    return context.plan(None, context.artifact(None, [part]), [Component("wheel", Pack(part))])


RECIPE = Recipe("shout", "Capitals", Upstream(), plan)
