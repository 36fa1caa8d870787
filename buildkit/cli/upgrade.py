"""`buildkit upgrade`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from buildkit.cli import verdict
from buildkit.cli.output import JsonFlag, emit
from buildkit.cli.profile_state import Profile, after_move, in_words, refuse, state_of

if TYPE_CHECKING:
    from buildkit.features.upgrade.attempt import Attempt


def register(app: typer.Typer) -> None:
    app.command()(upgrade)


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
    document = state_of(result.links) | {
        "status": result.status,
        "candidate": {"key": plan.key, "version": plan.source.version, "targets": plan.targets},
        "validation": result.validation and result.validation.to_json(),
        "refusal": result.refusal,
    }
    emit(document, as_json, lambda: _attempt_in_words(result, document))
    if result.refusal:
        refuse(result.refusal, result.log)


def _attempt_in_words(result: "Attempt", state: dict[str, Any]) -> str:
    candidate = f"{result.plan.recipe} {result.plan.source.version} ({result.plan.key})"
    ending = {
        "planned": f"An upgrade would build and check {candidate}.",
        "up-to-date": f"Up to date: {candidate} is in use.",
        "upgraded": f"Upgraded to {candidate}. {after_move(result.links.profile)}",
        "refused": f"Not upgraded to {candidate}. The link has not moved.",
    }
    checks = [verdict.describe(result.validation), ""] if result.validation else []
    return "\n".join([*checks, in_words(state), ending[result.status]])
