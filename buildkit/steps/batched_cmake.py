"""A CMake build that compiles small files in batches and starts the longest jobs first."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from buildkit.plan import Job
from buildkit.steps import batches
from buildkit.steps.batches import Batch, Rule, Unit
from buildkit.steps.cmake import NINJA_STATUS, CMakeBuild
from buildkit.support import files, process, progress
from buildkit.support.failures import failure

_ARRANGEMENT = "arrangement.cmake"
_FAILED = re.compile(r"^FAILED: .*/([^/\s]+)\.o\b", re.MULTILINE)
_BYTES_PER_SECOND = 6000
_SECONDS_TO_LINK = 0.2


@dataclass(frozen=True)
class BatchedBuild(CMakeBuild):
    rules: tuple[Rule, ...] = ()
    slow_files: tuple[tuple[str, int], ...] = field(default=(), compare=False)
    """Paths, as in a rule, and the rough seconds that each takes. Others are judged by size."""
    unguarded_headers: tuple[str, ...] = ()
    """Those that lack an include guard, and so would fail every batch that reads them twice."""

    def _own_options(self, job: Job) -> dict[str, str]:
        # Deferred to the end of the project's own CMakeLists.txt, when all targets exist.
        hook = job.work / "hook.cmake"
        hook.write_text(f"cmake_language(DEFER CALL include {_quoted(job.work / _ARRANGEMENT)})\n")
        (job.work / _ARRANGEMENT).write_text("")
        files.remove(job.work / "units.json")
        return {
            "CMAKE_PROJECT_TOP_LEVEL_INCLUDES": str(hook),
            "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
        }

    def _adjust(self, project: Path) -> None:
        for header in self.unguarded_headers:
            _guard(project / header)

    def _compile(self, job: Job, env: dict[str, str], build: Path) -> None:
        project = job.work / "src" / self.subfolder
        units = _unbatched_units(job.work, build)
        chosen = batches.choose(units, self.rules, project)
        seconds = {unit.source: self._seconds(unit.source, project) for unit in units}
        given_up = job.work / "failed batches"  # a folder of names, for a run that resumes
        given_up.mkdir(exist_ok=True)
        command = self._ninja_command(job, build)
        while True:
            chosen = [batch for batch in chosen if not (given_up / batch.name).exists()]
            seconds |= _write_batches(chosen, build, seconds)
            _update(job.work / _ARRANGEMENT, _arrangement(units, chosen, build, project, seconds))
            job.run([command[0], "build.ninja"], cwd=build, env=env)
            follow = _follower(job, command, build, seconds)
            result = process.run(command, cwd=build, env=env, log=job.log, on_line=follow)
            if result.ok:
                job.facts["batches"] = {batch.name: len(batch.members) for batch in chosen}
                return
            failed = set(_FAILED.findall(result.stdout)) & {batch.name for batch in chosen}
            if not failed:
                raise failure(job.component.name, result, job.work, job.log)
            for name in sorted(failed):
                progress.note(f"The batch {name} does not compile. Taking its files one by one.")
                (given_up / name).touch()

    def _seconds(self, source: Path, project: Path) -> float:
        path = os.path.relpath(source, project)
        known = (seconds for paths, seconds in self.slow_files if re.fullmatch(paths, path))
        size = source.stat().st_size if source.exists() else 0  # the build makes some
        return next(known, 1 + size / _BYTES_PER_SECOND)


def _guard(header: Path) -> None:
    if header.is_file() and not header.is_symlink():
        content = header.read_bytes()
        if b"#pragma once" not in content:
            header.write_bytes(content + b"\n#pragma once\n")  # last, so that no line moves


def _unbatched_units(work: Path, build: Path) -> list[Unit]:
    """What the project itself compiles. A copy is kept, since batching changes CMake's list."""
    kept = work / "units.json"
    if not kept.exists():
        files.write_json(kept, _compile_commands(build))
    return batches.read_units(json.loads(kept.read_bytes()), build)


def _compile_commands(build: Path) -> list[dict[str, str]]:
    listing = build / "compile_commands.json"  # a project may turn it off
    return json.loads(listing.read_text(errors="replace")) if listing.exists() else []


def _source(batch: Batch, build: Path) -> Path:
    return build / "batches" / batch.name


def _write_batches(
    chosen: Iterable[Batch], build: Path, seconds: Mapping[Path, float]
) -> dict[Path, float]:
    """Returns the seconds that each should take."""
    written = {}
    for batch in chosen:
        source = _source(batch, build)
        _update(source, batch.text(source.parent))
        written[source] = sum(seconds[member] for member in batch.members)
    return written


def _arrangement(
    units: Sequence[Unit],
    chosen: Sequence[Batch],
    build: Path,
    project: Path,
    seconds: Mapping[Path, float],
) -> str:
    """CMake code that puts batches in their members' place, and a target's long jobs first."""
    lines = []
    sources: dict[str, list[Path]] = defaultdict(list)
    for unit in units:
        if unit.source.is_relative_to(project):
            sources[unit.target].append(unit.source)
    for batch in chosen:
        source, where = _source(batch, build), f"TARGET_DIRECTORY {batch.target} PROPERTIES"
        sources[batch.target].append(source)
        lines += [
            f"set_source_files_properties({_quoted(*batch.members)} {where} HEADER_FILE_ONLY ON)",
            f"set_source_files_properties({_quoted(source)} {where}"
            f" LANGUAGE {batch.language} SKIP_UNITY_BUILD_INCLUSION ON)",
        ]
    # Ninja takes equal jobs in the order of their sources, and CMake drops the repeats.
    for target, paths in sources.items():
        ordered = _quoted(*sorted(paths, key=lambda path: -seconds[path]))
        lines += [
            f"get_target_property(buildkit_sources {target} SOURCES)",
            f"set_property(TARGET {target} PROPERTY SOURCES {ordered} ${{buildkit_sources}})",
        ]
    return "\n".join(lines) + "\n"


def _follower(
    job: Job, command: process.Command, build: Path, seconds: Mapping[Path, float]
) -> Callable[[str], None]:
    """Counts progress in estimated seconds, since one file may take a hundred times another."""
    units = batches.read_units(_compile_commands(build), build)
    by_output = {unit.output: seconds.get(unit.source, 1) for unit in units}

    def weight(line: str) -> float:
        status = NINJA_STATUS.match(line)
        return by_output.get(status[3].partition(" object ")[2], _SECONDS_TO_LINK) if status else 0

    dry_run = process.run([*command, "-n"], cwd=build).stdout
    total, done = sum(map(weight, dry_run.splitlines())), 0.0

    def follow(line: str) -> None:
        nonlocal done
        if step := weight(line):
            done += step
            job.advance(done, max(done, total))

    return follow


def _update(path: Path, text: str) -> None:
    """Leaves a file that is right untouched, or Ninja would do its work again."""
    if not path.exists() or path.read_text() != text:
        with files.atomically(path) as draft:
            draft.write_text(text)


def _quoted(*paths: Path) -> str:
    return " ".join(f"[==[{path}]==]" for path in paths)
