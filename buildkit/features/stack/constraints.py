"""Which torch a project is to be installed beside, and whether the project accepts it."""

from collections.abc import Sequence
from contextlib import suppress

from buildkit.errors import InputError
from buildkit.features.stack import bounds, hold_torch, machine, torch_plan
from buildkit.features.stack.bounds import Bound
from buildkit.features.stack.knowledge import family
from buildkit.features.stack.requirements import Held
from buildkit.torch import triton
from buildkit.torch.environment import Environment
from buildkit.torch.fit import find_fit, rocm_torch_needed


def wanted(
    asked: Sequence[Bound], python: str | None, arch: Sequence[str], rocm: str | None, *, pin: bool
) -> Held:
    """For what `stack torch` would install if a card or ROCm is named, else for what is there."""
    if not (pin or asked):
        return Held()
    if (arch or rocm) and not python:
        usual = torch_plan.choose(
            machine.find(arch).targets, rocm, installed_hip=torch_plan.installed_hip()
        )
        plan, note = bounds.honour(usual, bounds.in_force(asked), any_rocm=not rocm)
        versions = plan.pins | ({"triton": triton.GOOD} if plan.needs_triton else {})
    else:
        fit = find_fit({"python": python or ""})
        environment = fit.environment if fit.hip else None
        if pin and not environment:
            raise rocm_torch_needed(fit, "Without --arch, writing constraints")
        versions = dict(environment.packages) if environment else {}
        note = _judged(asked, environment, arch)
    pins = hold_torch.lines(versions, family("torch"), family("triton")) if pin else []
    return Held(pins, [note] if note else [])


def _judged(asked: Sequence[Bound], environment: Environment | None, arch: Sequence[str]) -> str:
    """What there is to say of an installed ROCm torch, or of having none."""
    asked = bounds.in_force(asked, environment.python_version if environment else None)
    if not (bounds.broken(asked, environment.packages) if environment else asked):
        return ""
    plans = torch_plan.alternatives(())
    with suppress(InputError):  # there is no card here, and none was named
        plans = torch_plan.alternatives(machine.find(arch).targets) or plans
    has = f" {environment.python} has torch {environment.torch}." if environment else ""
    if found := bounds.first_within(asked, plans):
        return f"{bounds.asked(asked)}.{has} One that fits is {bounds.how_to_get(found)}"
    return bounds.none_fits(asked, plans) + has
