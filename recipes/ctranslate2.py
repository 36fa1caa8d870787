"""CTranslate2, which faster-whisper runs on: the ROCm wheel from its release archive."""

import platform
from dataclasses import replace
from pathlib import Path

from buildkit.errors import InputError
from buildkit.plan import Component, Plan
from buildkit.recipe import Context, Option, Recipe
from buildkit.sources import packed
from buildkit.sources.model import Upstream
from buildkit.steps.released import ReleasedWheel
from buildkit.steps.wheel import Wheel
from buildkit.torch.environment import read_environment
from buildkit.torch.fit import short
from buildkit.validate import foreign_wheels

UPSTREAM = Upstream(git_url="https://github.com/OpenNMT/CTranslate2", default_ref="v4.7.1")
ARCHIVE = f"{UPSTREAM.git_url}/releases/download/{{tag}}/rocm-python-wheels-Linux.zip"
OPTIONS = {"python": Option("The Python, or its venv, to take the wheel for.")}
_FROM_ROCM = ("libamdhip64.so*", "libhip*.so*", "libroc*.so*")


def plan(context: Context) -> Plan:
    request = context.request
    if request.defines or request.patches or request.pr:
        raise InputError(
            "CTranslate2's wheel is not built here.", "Leave out -D, --patch and --pr."
        )
    if request.source is None:
        tag = context.source.version
        archive = packed.from_url(ARCHIVE.format(tag=tag))
        context = replace(context, source=replace(archive, version=tag))
    named = context.options["python"]
    python = read_environment(Path(named)).python_version if named else platform.python_version()

    released = Component("package", ReleasedWheel(context.tree(), "ctranslate2", short(python)))
    wheel = Component("wheel", Wheel(released, context.targets, "", provided=_FROM_ROCM))
    notes = [f"For Python {short(python)}. The wheel needs an installed ROCm to run."]
    return context.plan(None, context.artifact(None, [wheel]), [wheel], notes)


RECIPE = Recipe(
    name="ctranslate2",
    summary="CTranslate2's released ROCm wheel; tested on local stand-ins only",
    upstream=UPSTREAM,
    plan=plan,
    checks=(foreign_wheels.code_for_targets,),
    options=OPTIONS,
)
