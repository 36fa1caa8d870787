"""Running a recipe's checks on an artifact, and remembering the result."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from buildkit import config
from buildkit.artifact import manifest
from buildkit.config.validation import Validate
from buildkit.engine import recipes
from buildkit.errors import InputError
from buildkit.machines import cards
from buildkit.machines.runner import LocalRunner, Runner
from buildkit.store import builds, entries
from buildkit.support import files, home, progress
from buildkit.validate import static
from buildkit.validate.model import Check, Subject, Validation, failed, skipped


def locate(artifact: str) -> Path:
    """The folder of an artifact that the user named by folder or by key."""
    path = Path(artifact).expanduser()
    if path.is_dir():
        return path.resolve()
    if path.exists() or "/" in artifact:
        raise InputError(f"{artifact} is not a folder.", "Name an artifact's folder, or its key.")
    return entries.folder(entries.full_key(artifact)) / "files"


def chosen_settings(model: str | None = None, all_ops: bool = False) -> Validate:
    """The `[validate]` table with flags on top. A wrong `model` is refused before any work."""
    settings = config.load().validate
    if model is not None:
        from buildkit_recipes.llama.checks import models

        settings = replace(settings, model=str(models.users(model)))
    return replace(settings, all_ops=all_ops or settings.all_ops)


def validate(
    folder: Path,
    options: Mapping[str, str] | None = None,
    runner: Runner | None = None,
    *,
    settings: Validate | None = None,
    baseline: Path | None = None,
) -> Validation:
    """Run all of an artifact's checks, and record the outcome.

    `settings` defaults to the `[validate]` table. With a `baseline`, the folder of the build in
    use, the checks include the `gate`.
    """
    runner, options = runner or LocalRunner(), options or {}
    try:
        described = _manifest(folder)
    except files.DamagedRecordError:
        return Validation((failed("files", f"{manifest.FILE_NAME} is missing or damaged."),))
    with progress.step("Checking the artifact's files"):
        intact = static.files_intact(Subject(folder, described, runner, ()))
    if intact.status == "failed":
        if folder.is_relative_to(entries.root()):  # a damaged copy says nothing of the original
            builds.record_validation(described.key, Validation((intact,)).to_json())
        return Validation((intact,))
    with _on_cards(folder, runner, settings) as (subject, busy):
        subject = replace(subject, options=options)
        if baseline:
            subject = replace(subject, baseline=beside(subject, baseline))
        with progress.step("Checking the artifact"):
            validation = Validation((intact, *_checks(subject, busy)))
    _record(subject, validation, was_busy=bool(busy))
    return validation


def validate_once(key: str, options: Mapping[str, str], runner: Runner | None = None) -> Validation:
    """Validate a stored artifact, unless it has passed on the runner's machine as that is now.

    Where that machine lacks the card, a verdict that was reached on the card elsewhere stands.
    """
    runner = runner or LocalRunner()
    if builds.last_validation(key).get("of") != _circumstances(runner, options):
        validation = validate(entries.folder(key) / "files", options, runner)
        if validation.verdict == "failed":
            return validation
    return _recorded(key)


@contextmanager
def on_cards(
    folder: Path, runner: Runner | None = None, settings: Validate | None = None
) -> Iterator[Subject]:
    """An artifact with the free cards that it was built for, to measure or tune it on.

    The user's hooks run around this, and other runs of buildkit wait. Do not call `validate`
    from within: it would wait for ever.
    """
    with _on_cards(folder, runner or LocalRunner(), settings) as (subject, busy):
        for reason in busy:
            progress.warn(reason)
        yield subject


def beside(subject: Subject, folder: Path) -> Subject:
    """Another artifact on the same cards, to compare with."""
    return replace(subject, folder=folder, manifest=_manifest(folder), baseline=None)


@contextmanager
def _on_cards(
    folder: Path, runner: Runner, settings: Validate | None
) -> Iterator[tuple[Subject, tuple[str, ...]]]:
    described = _manifest(folder)
    settings = settings or config.load().validate
    gpus = cards.fitting(runner, described.targets)
    with ExitStack() as stack:
        if gpus:
            machine = files.digest(runner.name)[:12]
            stack.enter_context(home.lock(f"cards-{machine}", f"the cards of {runner.name}"))
        runner.log = home.folder("logs") / f"checks-{described.key}.log"
        runner.log.write_bytes(b"")  # `explain` must not find an earlier run's failure in it
        runner.place(folder)  # before the stop hook: copying can take minutes
        claim = stack.enter_context(cards.claimed(runner, gpus, settings))
        yield Subject(folder, described, runner, claim.free, settings=settings), claim.busy


def _manifest(folder: Path) -> manifest.Manifest:
    try:
        return manifest.read(folder)
    except FileNotFoundError as error:
        if (folder / "licences").is_dir():
            raise files.DamagedRecordError(
                f"{folder} has lost its {manifest.FILE_NAME}.", "Copy or build it again."
            ) from error
        raise InputError(
            f"{folder} is not an artifact: it has no {manifest.FILE_NAME}.",
            "Name the folder that a build printed, or a copy made with --out or --tar.",
        ) from error


def _checks(subject: Subject, busy: tuple[str, ...]) -> Iterator[Check]:
    for checker in recipes.find(subject.manifest.recipe).checks:
        yield from checker(subject)
    if busy:
        advice = "Stop what uses it, or set stop_hook and start_hook in buildkit.toml."
        yield skipped("busy", " ".join([*busy, advice]))
    elif not subject.gpus:
        wanted, where = " or ".join(subject.manifest.targets), subject.runner.destination
        yield skipped("gpu", f"No {wanted} GPU is {f'on {where}' if where else 'here'} to run on.")


def _record(subject: Subject, validation: Validation, was_busy: bool) -> None:
    from buildkit.validate import history

    key, document = subject.manifest.key, validation.to_json()
    failed_on_card = bool(subject.gpus) and validation.verdict == "failed"
    earlier = _recorded(key)
    stands = earlier.on_gpu and not (validation.on_gpu or failed_on_card)
    record: dict[str, Any] = earlier.to_json() if stands else dict(document)
    # After a failure, or with a card that was busy or hot, the next build tries again.
    could_do_more = (was_busy or subject.gpus) and not validation.on_gpu
    if validation.verdict != "failed" and not could_do_more:
        record["of"] = _circumstances(subject.runner, subject.options)
    builds.record_validation(key, record)
    history.add_outcome(history.Outcome(key, subject.runner.name, **document))


def _recorded(key: str) -> Validation:
    checks = builds.last_validation(key).get("checks", ())
    return Validation(tuple(Check(**check) for check in checks))


def _circumstances(runner: Runner, options: Mapping[str, str]) -> str:
    return files.digest([runner.state(), dict(options)])
