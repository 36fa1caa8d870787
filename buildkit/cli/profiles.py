"""`buildkit upgrade`, `rollback`, `use` and `profiles`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from buildkit.cli import verdict
from buildkit.cli.output import JsonFlag, emit, table
from buildkit.errors import CheckError
from buildkit.support import progress

if TYPE_CHECKING:
    from buildkit.features.upgrade.attempt import Attempt
    from buildkit.store.links import Links

Profile = Annotated[str | None, typer.Argument(help="Default: the only one, or else `default`.")]

_RESTART = "A running program keeps its old build until you restart it."


def register(app: typer.Typer) -> None:
    for command in (upgrade, rollback, use):
        app.command()(command)
    app.command("profiles")(list_profiles)


def upgrade(
    profile: Profile = None,
    arch: Annotated[
        list[str] | None, typer.Option(help="Default: the targets of the build in use.")
    ] = None,
    source: Annotated[str | None, typer.Option(help="A folder, archive or git URL.")] = None,
    ref: Annotated[str | None, typer.Option(help="Default: the newest.")] = None,
    toolchain: Annotated[str | None, typer.Option(help="A name, or a ROCm folder.")] = None,
    on: verdict.On = None,
    model: Annotated[
        str | None, typer.Option(metavar="GGUF", help="Check and measure with this model.")
    ] = None,
    jobs: Annotated[
        int | None, typer.Option("-j", "--jobs", min=1, help="Default: by cores and free memory.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what is newest.")] = False,
    require_gpu: verdict.RequireGpu = False,
    allow_unproven: Annotated[
        bool, typer.Option("--allow-unproven", help="Move even if no GPU has run the new build.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Build the newest source, and switch to it if it passes."""
    from buildkit.features.upgrade import attempt

    choices = attempt.Choices(
        arch=tuple(arch or ()),
        source=source,
        ref=ref,
        toolchain=toolchain,
        on=on,
        model=model,
        jobs=jobs,
        dry_run=dry_run,
        require_gpu=require_gpu,
        allow_unproven=allow_unproven,
    )
    result = attempt.upgrade(profile, choices)
    plan = result.plan
    document = _state(result.links) | {
        "status": result.status,
        "candidate": {"key": plan.key, "version": plan.source.version, "targets": plan.targets},
        "validation": result.validation and result.validation.to_json(),
        "refusal": result.refusal,
    }
    emit(document, as_json, lambda: _attempt_in_words(result, document))
    if result.refusal:
        progress.note(f"error: {result.refusal}")
        raise typer.Exit(CheckError.exit_code)


def rollback(profile: Profile = None, as_json: JsonFlag = False) -> None:
    """Go back to a profile's previous build. A second rollback undoes the first."""
    from buildkit.features.upgrade import profiles

    _show_move(profiles.rollback(profile), as_json)


def use(
    artifact: Annotated[str, typer.Argument(help="A key, a build's folder, or another profile.")],
    profile: Profile = None,
    force: Annotated[
        bool, typer.Option("--force", help="Accept a failed build, or one of another recipe.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Point a profile's `current` link at a stored build."""
    from buildkit.features.upgrade import profiles

    _show_move(profiles.use(artifact, profile, force=force), as_json)


def list_profiles(as_json: JsonFlag = False) -> None:
    """List the profiles, each with its current and previous build."""
    from buildkit.features.upgrade import profiles
    from buildkit.store import links

    states = [_state(links.read(name)) for name in profiles.names()]
    nothing = "There are no profiles. `buildkit upgrade` or `buildkit use KEY` makes one."
    emit({"profiles": states}, as_json, lambda: "\n\n".join(map(_in_words, states)) or nothing)


def _show_move(links: "Links", as_json: bool) -> None:
    state = _state(links)
    emit(state, as_json, lambda: f"{_in_words(state)}\n{_RESTART}")


def _state(links: "Links") -> dict[str, Any]:
    from buildkit.features.upgrade.profiles import verdict
    from buildkit.store import builds

    def described(key: str) -> dict[str, Any]:
        build = builds.get(key)
        return {"key": key, "version": build and build.version, "verdict": verdict(key)}

    return {
        "profile": links.profile,
        "path": links.path,
        "current": links.current and described(links.current),
        "previous": links.previous and described(links.previous),
    }


def _in_words(state: dict[str, Any]) -> str:
    rows = [("Profile:", state["profile"]), ("Link:", state["path"])]
    for role in ("current", "previous"):
        build = state[role] or {"key": "none"}
        rows.append((f"{role.title()}:", "  ".join(filter(None, build.values()))))
    return table((), rows)


def _attempt_in_words(result: "Attempt", state: dict[str, Any]) -> str:
    candidate = f"{result.plan.recipe} {result.plan.source.version} ({result.plan.key})"
    ending = {
        "planned": f"An upgrade would build and check {candidate}.",
        "up-to-date": f"Up to date: {candidate} is in use.",
        "upgraded": f"Upgraded to {candidate}. {_RESTART}",
        "refused": f"Not upgraded to {candidate}. The link has not moved.",
    }
    checks = [verdict.describe(result.validation), ""] if result.validation else []
    return "\n".join([*checks, _in_words(state), ending[result.status]])
