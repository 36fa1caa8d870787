"""Patches that are right only for the very files that their proof was read from."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from buildkit.plan import Component, Job, Step
from buildkit.sources.patches import Patch, apply
from buildkit.support import files


@dataclass(frozen=True)
class Premise:
    """The files in some folders that mention some words. A new caller is thus one of them."""

    folders: tuple[str, ...]
    words: str
    """A regular expression, in either letter case."""
    digest: str
    """Of those files, as they were when the proof was made."""

    def files_in(self, project: Path) -> dict[str, str]:
        """The path and SHA-256 of each."""
        words = re.compile(self.words.encode(), re.IGNORECASE)
        return {
            path.relative_to(project).as_posix(): files.sha256(path)
            for folder in self.folders
            if (project / folder).is_dir()
            for path in files.walk(project / folder)
            if path.is_file() and words.search(path.read_bytes())
        }


@dataclass(frozen=True)
class ProvenPatches(Step):
    """Leaves patched files to lay over the tree, or none if the premise does not hold."""

    tree: Component
    subfolder: str
    premise: Premise
    patches: tuple[Patch, ...]
    """They may change only files of the premise."""
    new_files: Mapping[str, str] = field(default_factory=dict)
    otherwise: str = ""
    """What to tell the user if the premise does not hold."""

    def run(self, job: Job) -> None:
        project, out = job.path(self.tree) / self.subfolder, job.out / self.subfolder
        found = self.premise.files_in(project)
        job.facts["applied"] = files.digest(found) == self.premise.digest
        if not job.facts["applied"]:
            job.notes += filter(None, [self.otherwise])
            return
        for name in found:
            files.copy_writable(project / name, out / name)
        apply(self.patches, out)
        for name, text in self.new_files.items():
            (out / name).write_text(text)
