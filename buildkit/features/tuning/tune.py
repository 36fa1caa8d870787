"""From a build and a model to the fastest line to run it with."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.artifact.manifest import Manifest
from buildkit.engine import naming, profiles, recipes, repeat, validation
from buildkit.errors import CheckError, InputError
from buildkit.features.tuning import search, space, variants
from buildkit.features.tuning.space import Setup
from buildkit.machines import cards
from buildkit.machines.runner import Runner
from buildkit.store import builds, entries, links
from buildkit.support import progress
from buildkit.validate import history, verdicts
from buildkit.validate.benchmark import Benchmark, Workload
from buildkit.validate.model import RunError


@dataclass(frozen=True)
class Rebuilds:
    """The build variants to try."""

    names: Sequence[str] = ()
    source: str | None = None
    """Where the build's own source and patches are, if no longer where they were."""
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
    """`artifact` defaults to the profile's build, or else to the latest that can be measured."""
    rebuilds = rebuilds or Rebuilds()
    if not (workload.prompt or workload.generate):
        raise InputError("There is nothing to measure.", "Make --prompt or --generate above 0.")
    with entries.in_use(), ExitStack() as cleanup:
        named = naming.build(_default_build() if artifact is None else artifact)
        built = named.manifest
        benchmark = recipes.benchmark_for(built, "Name a build that has one.")
        settings = validation.chosen_settings(built.recipe, runner, model)
        names = variants.parse(rebuilds.names, benchmark.switches)
        fitting = cards.fitting(runner, built.targets)
        if not fitting:
            _without_gpu(built, runner, names)
        # Compile before the cards are claimed, since that may stop the owner's service.
        base = repeat.request_for(built, rebuilds.source, rebuilds.patches) if names else None
        wanted = [variants.variant(name, base, benchmark.switches) for name in names if base]
        folders, left_out = variants.build(wanted, len(fitting), rebuilds.jobs)

        subject = cleanup.enter_context(validation.on_cards(named.folder, runner, settings))
        if fitting and not subject.gpus:
            raise CheckError(
                "Every card is busy.",
                "Stop what uses them, or set stop_hook and start_hook in buildkit.toml.",
            )
        subjects = {"": subject} | {n: validation.beside(subject, f) for n, f in folders.items()}
        benches = {name: benchmark(each, cleanup) for name, each in subjects.items()}
        setups = [each.setup for each in wanted if each.setup.variant in folders]
        stages = space.stages(benches[""].dimensions(workload), setups)
        findings = search.search(_Benches(benches, workload), stages, budget)

        best = findings.winner or Setup()
        folder = folders.get(best.variant, named.lasting_path)
        return Tuned(
            built.key,
            runner.name,
            benches[""].cards,
            replace(findings, trials=[*findings.trials, *left_out]),
            benches[best.variant].command(folder, best.settings),
            next((v.for_profile for v in wanted if v.setup.variant == best.variant), None),
        )


@dataclass(frozen=True)
class _Benches:
    """The recipe's benchmark of each variant, as the search wants it."""

    by_variant: Mapping[str, Benchmark]
    workload: Workload

    def measure(self, setup: Setup, *, record: bool) -> Sequence[history.Speed]:
        bench = self.by_variant[setup.variant]
        try:
            speeds = bench.measure(setup.settings, self.workload)
        except RunError as error:
            if setup == Setup():
                raise
            raise search.UnusableError(error.cause) from error
        if record and bench.subject.gpus:  # the history is of cards
            history.add_speeds(speeds)
        return speeds

    def fault(self, setup: Setup) -> str | None:
        return self.by_variant[setup.variant].fault(setup.settings)


def _default_build() -> str:
    if links.names():
        return profiles.chosen(None)
    measurable = {each.name for each in recipes.listing() if each.recipe and each.recipe.benchmark}
    for build in builds.all_builds():
        if build.recipe in measurable and verdicts.of(build.key) != "failed":
            return build.key
    raise InputError("There is no build to tune.", "Build one first.")


def _without_gpu(built: Manifest, runner: Runner, variant_names: Sequence[str]) -> None:
    missing = f"No {' or '.join(built.targets)} GPU is in {runner.name}"
    if variant_names:
        raise InputError(
            f"{missing}, and the variants differ only in GPU code.",
            "Add --on USER@HOST for the machine with the card, or leave out --variant.",
        )
    progress.warn(f"{missing}. Tuning for its CPU, which says nothing about a GPU.")
