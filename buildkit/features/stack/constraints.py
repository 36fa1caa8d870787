"""Which torch a constraints file is to hold in place."""

from collections.abc import Mapping, Sequence

from buildkit.features.stack import hold_torch, machine, torch_plan
from buildkit.features.stack.knowledge import family
from buildkit.torch.fit import find_fit, rocm_torch_needed


def wanted(python: str | None, arch: Sequence[str], rocm: str | None) -> list[str]:
    """For what `stack torch` would install if a card or ROCm is named, else for what is there."""
    versions: Mapping[str, str]
    if (arch or rocm) and not python:
        targets, hip = machine.find(arch).targets, torch_plan.installed_hip()
        versions = torch_plan.choose(targets, rocm, installed_hip=hip).pins
    else:
        fit = find_fit({"python": python or ""})
        if not (fit.environment and fit.hip):
            raise rocm_torch_needed(fit, "Without --arch, writing constraints")
        versions = fit.environment.packages
    return hold_torch.lines(versions, family("torch"), family("triton"))
