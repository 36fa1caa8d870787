"""From a request to a plan. This may ask a package index, but installs nothing."""

import platform
from dataclasses import replace

from buildkit import config
from buildkit.engine import recipes
from buildkit.errors import ToolchainError
from buildkit.gpu import targets
from buildkit.machines.local import LocalRunner
from buildkit.machines.runner import Runner
from buildkit.plan import Plan
from buildkit.recipe import Context
from buildkit.request import Request
from buildkit.sources import patches
from buildkit.sources.resolve import resolve
from buildkit.support import progress


def make_plan(request: Request, runner: Runner | None = None) -> Plan:
    """`runner` is the machine whose cards count when no target is named; by default this one."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise ToolchainError("ROCm builds need Linux on x86-64.", "Build on such a machine.")
    settings = config.load()
    recipe = recipes.find(request.recipe)
    request = replace(
        request, recipe=recipe.name, toolchain=request.toolchain or settings.toolchain
    )
    named = request.arch or settings.arch
    context = Context(
        request,
        targets=targets.parse(named) if named else _detected(runner or LocalRunner()),
        options=recipe.chosen_options(request.options),
        user_patches=tuple(patches.from_file(path) for path in request.patches),
        source=resolve(recipe.upstream, ref=request.ref, pr=request.pr, source=request.source),
        patch_folder=recipe.patches,
    )
    return replace(recipe.plan(context), request=request)


def _detected(runner: Runner) -> tuple[str, ...]:
    host = runner.host()
    found = host.require_targets(runner.destination)
    if host.warning:
        progress.warn(host.warning)
    progress.note(f"Found {', '.join(found)}.")
    return targets.parse(found)
