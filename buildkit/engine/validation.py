"""Running a recipe's checks on an artifact, and remembering the result."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path

from buildkit import files, home, progress
from buildkit.artifact import manifest
from buildkit.engine import recipes
from buildkit.errors import InputError
from buildkit.gpu import kfd
from buildkit.store import builds, entries
from buildkit.validate import static
from buildkit.validate.model import Check, Subject, Validation, failed, skipped
from buildkit.validate.runner import LocalRunner


def locate(artifact: str) -> Path:
    """The folder of an artifact that the user named by folder or by key."""
    path = Path(artifact).expanduser()
    if path.is_dir():
        return path.resolve()
    if path.exists() or "/" in artifact:
        raise InputError(f"{artifact} is not a folder.", "Name an artifact's folder, or its key.")
    return entries.folder(entries.full_key(artifact)) / "files"


def validate(folder: Path, options: Mapping[str, str] | None = None) -> Validation:
    try:
        described = manifest.read(folder)
    except (FileNotFoundError, files.DamagedRecordError) as error:
        if isinstance(error, FileNotFoundError) and not (folder / "licences").is_dir():
            raise InputError(
                f"{folder} is not an artifact: it has no {manifest.FILE_NAME}.",
                "Name the folder that a build printed, or a copy made with --out or --tar.",
            ) from error
        return Validation((failed("files", f"{manifest.FILE_NAME} is missing or damaged."),))
    runner = LocalRunner(home.folder("logs") / f"checks-{described.key}.log")
    processors = {target.partition(":")[0] for target in described.targets}
    gpus = tuple(gpu for gpu in runner.host().gpus if gpu.arch in processors)
    subject = Subject(folder, described, runner, gpus, options or {})
    with progress.step("Checking the artifact"):
        validation = Validation(tuple(_checks(subject)))
    # A damaged copy says nothing about the original.
    if validation.checks[0].status == "passed" or folder.is_relative_to(entries.root()):
        circumstances = _circumstances(subject.options)
        builds.record_validation(described.key, validation.to_json() | {"of": circumstances})
    return validation


def validate_once(key: str, options: Mapping[str, str]) -> Validation:
    """Validate a stored artifact, unless it has passed on this machine as it is now."""
    last = builds.last_validation(key)
    if last.get("of") == _circumstances(options) and last["verdict"] != "failed":
        return Validation(tuple(Check(**check) for check in last["checks"]))
    return validate(entries.folder(key) / "files", options)


def _checks(subject: Subject) -> Iterator[Check]:
    intact = static.files_intact(subject)
    yield intact
    if intact.status == "failed":
        return
    for checker in recipes.find(subject.manifest.recipe).checks:
        yield from checker(subject)
    if not subject.gpus:
        yield skipped("gpu", f"No {' or '.join(subject.manifest.targets)} GPU is here to run on.")


def _circumstances(options: Mapping[str, str]) -> str:
    return files.digest([[asdict(gpu) for gpu in kfd.read_gpus()], dict(options)])
