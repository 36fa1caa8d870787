"""All of the differences between two builds."""

from dataclasses import dataclass

from buildkit.artifact.manifest import Manifest
from buildkit.errors import InputError
from buildkit.features.compare import inputs, kernels, speeds
from buildkit.features.upgrade import profiles
from buildkit.machines.runner import Runner
from buildkit.store import entries
from buildkit.support import progress


@dataclass(frozen=True)
class Side:
    key: str
    recipe: str
    version: str
    verdict: str | None


@dataclass(frozen=True)
class Comparison:
    a: Side
    b: Side
    speed: list[speeds.SpeedChange]
    inputs: list[inputs.InputChange]
    kernels: kernels.KernelChanges


def compare(a: str, b: str, runner: Runner | None = None, model: str | None = None) -> Comparison:
    """`a` and `b` are profiles, keys or folders. With a `runner`, speeds are measured anew."""
    with entries.in_use():
        (old_folder, old), (new_folder, new) = profiles.locate(a), profiles.locate(b)
        if runner:
            _require_measurable(old, new)
            with progress.step("Measuring both builds in turns"):
                speed = speeds.measured(old_folder, new_folder, runner, model)
        else:
            speed = speeds.recorded(old.key, new.key)
        in_old, in_new = kernels.own_kernels(old_folder, old), kernels.own_kernels(new_folder, new)
    return Comparison(
        _side(old), _side(new), speed, inputs.changes(old, new), kernels.changes(in_old, in_new)
    )


def _side(manifest: Manifest) -> Side:
    key = manifest.key
    return Side(key, manifest.recipe, manifest.source["version"], profiles.verdict(key))


def _require_measurable(*manifests: Manifest) -> None:
    for manifest in manifests:
        if "bin/llama-bench" not in manifest.files:
            raise InputError(
                f"{manifest.key} has no llama-bench to measure it with.",
                "Leave out --measure, --model and --on.",
            )
