"""An upgrade: build the newest source, check it against the build in use, and only then move."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from buildkit import config
from buildkit.config.paths import from_config
from buildkit.config.profiles import Profile
from buildkit.engine import matrix, pipeline, planning, profiles, validation
from buildkit.engine.build import Builder
from buildkit.engine.pipeline import Recheck
from buildkit.errors import InputError
from buildkit.machines import cards
from buildkit.machines.hosts import for_host
from buildkit.machines.runner import Runner
from buildkit.plan import Plan
from buildkit.request import Request
from buildkit.sources.git import LATEST
from buildkit.store import builds, entries, links
from buildkit.store.links import Links
from buildkit.support import progress
from buildkit.validate import history, verdicts
from buildkit.validate.model import NOTHING_TO_PROVE, Validation

Status = Literal["planned", "up-to-date", "upgraded", "refused"]


@dataclass(frozen=True)
class Choices:
    """The command line's flags. Those that a profile has too go on top of it."""

    arch: tuple[str, ...] = ()
    source: str | None = None
    ref: str | None = None
    toolchain: str | None = None
    on: str | None = None
    model: str | None = None
    jobs: int | None = None
    dry_run: bool = False
    require_gpu: bool = False
    allow_unproven: bool = False


@dataclass(frozen=True)
class Attempt:
    status: Status
    links: Links
    """As they are afterwards."""
    plan: Plan
    validation: Validation | None = None
    refusal: str | None = None
    """Why the link stayed, and what to do about it."""


def upgrade(profile: str | None, choices: Choices) -> Attempt:
    # The profile is locked only for the move: a rollback must not wait for a compile.
    with entries.in_use():
        start = links.read(profiles.chosen(profile))
        table = _table(start)
        runner = for_host(table.on if choices.on is None else choices.on)
        model = choices.model or (str(from_config(table.model)) if table.model else None)
        settings = validation.chosen_settings(table.recipe, runner, model)
        request = _request(table, choices, start)
        if runner.destination:
            runner.host()  # an unreachable machine should show before the compile, not after it
        plan = planning.make_plan(request, runner)
        if choices.dry_run:
            return Attempt("up-to-date" if plan.key == start.current else "planned", start, plan)

        recheck = None if plan.key == start.current else Recheck(settings, _baseline(start, plan))
        checked = pipeline.run(
            plan, runner, Builder(choices.jobs), recheck=recheck, require_gpu=choices.require_gpu
        ).validation
        return _conclude(start, plan, checked, _objection(start, plan, checked, runner, choices))


def _table(start: Links) -> Profile:
    if table := config.load().profiles.get(start.profile):
        return table
    if start.profile != profiles.DEFAULT:
        # Building with the defaults would drop whatever options that table has.
        raise InputError(
            f"No buildkit.toml with a [profiles.{start.profile}] table was found.",
            "Run this in that file's folder, or name the file in BUILDKIT_CONFIG.",
        )
    in_use = _in_use(start)
    return Profile(in_use.recipe) if in_use else Profile()


def _request(table: Profile, choices: Choices, start: Links) -> Request:
    arch = table.arch if isinstance(table.arch, str) else ",".join(table.arch)
    (request,) = matrix.expanded(replace(table, arch=arch or ()))
    source = request.source if choices.source is None else choices.source
    # A source of the user's own is newest as it stands, or at the head of its default branch.
    newest = LATEST if source is None else None
    in_use = _in_use(start)
    as_before = tuple(in_use.targets) if in_use and not config.load().arch else ()
    return replace(
        request,
        arch=choices.arch or request.arch or as_before,
        source=source,
        ref=choices.ref or request.ref or newest,
        toolchain=choices.toolchain or request.toolchain,
    )


def _in_use(start: Links) -> builds.Build | None:
    return builds.get(start.current) if start.current else None


def _baseline(start: Links, plan: Plan) -> Path | None:
    """A damaged build must not hold back the one that replaces it."""
    entry = entries.whole(start.current) if start.current else None
    if start.current and not entry:
        progress.warn(f"The build in use, {start.current}, is damaged: no speeds are compared.")
    return entry.path if entry and entry.name == plan.artifact.name else None


def _objection(
    start: Links, plan: Plan, checked: Validation, runner: Runner, choices: Choices
) -> str | None:
    if failures := [check.name for check in checked.checks if check.status == "failed"]:
        return f"{plan.key} failed its checks: {', '.join(failures)}."
    if verdicts.of(plan.key) == "failed":
        return f"{plan.key} failed on a GPU before, and only a run on one can clear it."
    if checked.on_gpu or choices.allow_unproven or start.current in (None, plan.key):
        return None
    if cards.fitting(runner, plan.targets) and NOTHING_TO_PROVE not in checked.checks:
        return (
            f"{runner.name} has the card, but {plan.key} was not proven on it: the checks say "
            "why. Put that right, or add --allow-unproven."
        )
    if start.current and _was_proven(start.current):
        return (
            f"The build in use was proven on a GPU, and {plan.key} was not. "
            "Add --on USER@HOST for the machine with the card, or --allow-unproven."
        )
    return None


def _was_proven(key: str) -> bool:
    found = [verdicts.of(key), *(outcome.verdict for outcome in history.outcomes(key))]
    return "gpu-validated" in found


def _conclude(start: Links, plan: Plan, checked: Validation, objection: str | None) -> Attempt:
    with links.held(start.profile) as now:
        if not objection and now.current not in (start.current, plan.key):
            objection = "Another run moved the profile meanwhile. Upgrade again to replace that."
        if objection:
            return Attempt("refused", now, plan, checked, objection)
        if now.current == plan.key:
            return Attempt("up-to-date", now, plan, checked)
        if not checked.on_gpu:
            progress.warn(f"{plan.key} is not proven on a GPU.")
        return Attempt("upgraded", links.move(now, plan.key), plan, checked)
