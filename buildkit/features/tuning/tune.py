"""From a build and a model to the llama-server line to use."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit_recipes.llama.benchmark import LlamaBench
from buildkit_recipes.llama.checks import agreement, models
from buildkit_recipes.llama.checks.settings import ALL_LAYERS, Workload

from buildkit.artifact.manifest import Manifest
from buildkit.engine import validation
from buildkit.errors import CheckError, InputError
from buildkit.features.tuning import search, space, variants
from buildkit.features.upgrade import profiles
from buildkit.machines import cards
from buildkit.machines.runner import Runner
from buildkit.store import builds, entries, links
from buildkit.support import progress


@dataclass(frozen=True)
class Rebuilds:
    """The build variants to try."""

    names: Sequence[str] = ()
    source: str | None = None
    """What the build's manifest cannot tell: where its own source and patches are."""
    patches: Sequence[Path] = ()
    jobs: int | None = None


@dataclass(frozen=True)
class Tuned:
    key: str
    """Of the build that was tuned."""
    machine: str
    cards: list[str]
    """Empty if it ran on the CPU."""
    findings: search.Findings
    command: list[str]
    for_profile: str | None
    """If a build variant won, the line that makes a profile build it."""


def tune(
    artifact: str | None,
    model: str,
    runner: Runner,
    workload: Workload,
    budget: float,
    rebuilds: Rebuilds | None = None,
) -> Tuned:
    """`artifact` defaults to the profile's build, or else to the latest build of llama.cpp."""
    rebuilds = rebuilds or Rebuilds()
    gguf, names = models.users(model), variants.parse(rebuilds.names)
    if not (workload.prompt or workload.generate):
        raise InputError("There is nothing to measure.", "Make --prompt or --generate above 0.")
    with entries.in_use(), ExitStack() as cleanup:
        artifact = _default_build() if artifact is None else artifact
        folder, built = profiles.locate(artifact)
        _require_programs(built)
        fitting = cards.fitting(runner, built.targets)
        if not fitting:
            _without_gpu(built, runner, names)
        # Compile before the cards are claimed, since that may stop the owner's service.
        base = variants.request_for(built, rebuilds.source, rebuilds.patches) if names else None
        wanted = [variants.variant(name, base) for name in names if base]
        folders, left_out = variants.build(wanted, len(fitting), rebuilds.jobs)

        subject = cleanup.enter_context(validation.on_cards(folder, runner))
        if fitting and not subject.gpus:
            raise CheckError(
                "Every card is busy.",
                "Stop what uses them, or set stop_hook and start_hook in buildkit.toml.",
            )
        bench = LlamaBench(subject, folders, gguf, workload, cleanup)
        setups = [each.setup for each in wanted if each.setup.variant in folders]
        dimensions = space.dimensions(workload.prompt, len(subject.gpus), setups)
        findings = search.search(bench, dimensions, budget)

        best = findings.winner or space.Setup()
        server = folders.get(best.variant, _stable(artifact, folder)) / "bin/llama-server"
        offload = ALL_LAYERS if fitting else ()
        return Tuned(
            built.key,
            runner.name,
            bench.cards,
            replace(findings, trials=[*findings.trials, *left_out]),
            [str(server), "-m", str(gguf), *offload, *best.settings.flags()],
            next((v.for_profile for v in wanted if v.setup.variant == best.variant), None),
        )


def _default_build() -> str:
    if links.names():
        return profiles.chosen(None)
    for build in builds.all_builds():
        if build.recipe == "llama" and profiles.verdict(build.key) != "failed":
            return build.key
    raise InputError("There is no build of llama.cpp to tune.", "Run `buildkit llama` first.")


def _require_programs(built: Manifest) -> None:
    for program in ("llama-bench", agreement.PROGRAM):
        if f"bin/{program}" not in built.files:
            raise InputError(
                f"{built.key} has no {program}, which tuning needs.", "Name a build of llama.cpp."
            )


def _without_gpu(built: Manifest, runner: Runner, variant_names: Sequence[str]) -> None:
    missing = f"No {' or '.join(built.targets)} GPU is in {runner.name}"
    if variant_names:
        raise InputError(
            f"{missing}, and the variants differ only in GPU code.",
            "Add --on USER@HOST for the machine with the card, or leave out --variant.",
        )
    progress.warn(f"{missing}. Tuning for its CPU, which says nothing about a GPU.")


def _stable(artifact: str, folder: Path) -> Path:
    """A profile's link, if the build was named by it: that line will outlive the next upgrade."""
    profile = profiles.named(artifact)
    return links.read(profile).path if profile else folder
