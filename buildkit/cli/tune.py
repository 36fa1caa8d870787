"""`buildkit tune`."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from buildkit.cli import verdict
from buildkit.cli.output import JsonFlag, emit, table

if TYPE_CHECKING:
    from buildkit.features.tuning.search import Trial
    from buildkit.features.tuning.space import Setup
    from buildkit.features.tuning.tune import Tuned

_MOST_TOKENS = 1_000_000
_REPETITIONS = 2  # more processes tell more about the noise than more repetitions in one


def register(app: typer.Typer) -> None:
    app.command()(tune)


def tune(
    model: Annotated[str, typer.Option(metavar="GGUF", help="The model to tune for.")],
    artifact: Annotated[
        str | None,
        typer.Argument(help="A profile, key or folder. Default: the profile, or the last build."),
    ] = None,
    budget: Annotated[
        int, typer.Option(metavar="SECONDS", min=1, max=604_800, help="Time, without compiling.")
    ] = 900,
    prompt: Annotated[int, typer.Option(min=0, max=_MOST_TOKENS, help="Tokens to read.")] = 2048,
    generate: Annotated[int, typer.Option(min=0, max=_MOST_TOKENS, help="Tokens to write.")] = 64,
    depth: Annotated[
        int, typer.Option(min=0, max=_MOST_TOKENS, help="Tokens already in the context.")
    ] = 0,
    variant: Annotated[
        list[str] | None,
        typer.Option(help="Also build and try: mmq, graphs, peer-copy, rccl, all, toolchain=NAME."),
    ] = None,
    source: Annotated[
        str | None, typer.Option(help="For variants: the --source that the build had.")
    ] = None,
    patch: Annotated[
        list[Path] | None, typer.Option(help="For variants: each --patch that it had.")
    ] = None,
    jobs: Annotated[
        int | None, typer.Option("-j", "--jobs", min=1, help="Default: by cores and free memory.")
    ] = None,
    on: verdict.On = None,
    as_json: JsonFlag = False,
) -> None:
    """Search for faster llama.cpp settings. Prints the llama-server line to use."""
    from buildkit.features.tuning.tune import Rebuilds, tune
    from buildkit.machines.hosts import for_host
    from buildkit.validate.benchmark import Workload

    workload = Workload(prompt, generate, depth, _REPETITIONS)
    rebuilds = Rebuilds(variant or (), source, patch or (), jobs)
    tuned = tune(artifact, model, for_host(on), workload, budget, rebuilds)
    emit(_document(tuned), as_json, lambda: "\n".join(_for_people(tuned)))


def _document(tuned: "Tuned") -> dict[str, Any]:
    from dataclasses import asdict

    def described(setup: "Setup") -> dict[str, Any]:
        return {"variant": setup.variant or None, "flags": setup.flags}

    findings = tuned.findings
    confirmation = findings.confirmation and described(findings.confirmation.setup) | {
        "changes": [asdict(c) | {"gain": c.gain} for c in findings.confirmation.changes]
    }
    return {
        "key": tuned.key,
        "machine": tuned.machine,
        "on_gpu": bool(tuned.cards),
        "cards": tuned.cards,
        "seconds": round(findings.seconds, 1),
        "trials": [
            described(t.setup) | {"status": t.status, "speeds": t.speeds, "detail": t.detail}
            for t in findings.trials
        ],
        "confirmation": confirmation,
        "winner": findings.winner and described(findings.winner),
        "command": tuned.command,
        "for_profile": tuned.for_profile,
    }


def _for_people(tuned: "Tuned") -> Iterator[str]:
    findings = tuned.findings
    device = ", ".join(tuned.cards) or "the CPU"
    yield f"Tuned {tuned.key} on {device} in {tuned.machine}, in {findings.seconds:.0f} s."
    if not tuned.cards:
        yield "No GPU was used: none of this says anything about one."
    yield "\nScreening, in tokens a second. These few runs prove nothing:"
    yield table((), [(f"  {trial.setup}", _outcome(trial)) for trial in findings.trials])
    if confirmation := findings.confirmation:
        rounds = confirmation.changes[0].rounds
        yield f"\n{confirmation.setup} against the defaults, in {rounds} fresh rounds:"
        yield from (f"  {change}" for change in confirmation.changes)
    if findings.winner:
        yield "\nThat gain is above the noise, and the output is right. Use:"
    else:
        yield "\nNothing was faster than the defaults by more than the noise, at no loss. Use:"
    yield shlex.join(tuned.command)
    if tuned.for_profile:
        yield "\nTo keep that build, add this line to your profile and upgrade:"
        yield tuned.for_profile


def _outcome(trial: "Trial") -> str:
    if trial.status == "measured":
        return "  ".join(f"{test} {speed:,.1f}" for test, speed in trial.speeds.items())
    lines = trial.detail.splitlines() or ["There was no time left."]
    return f"{trial.status}: {lines[0].rstrip(':')}"
