"""Other builds of the same source, each with one option flipped or another toolchain."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from buildkit_recipes.llama.checks.settings import RunSettings

from buildkit.artifact.manifest import Manifest
from buildkit.engine import planning
from buildkit.engine.build import Builder
from buildkit.errors import BuildkitError, InputError, did_you_mean
from buildkit.features.tuning.search import Trial
from buildkit.features.tuning.space import Setup
from buildkit.request import Request, is_on
from buildkit.support import progress


@dataclass(frozen=True)
class _Switch:
    option: str
    on_by_default: bool = False
    needs_several_cards: bool = False
    settings: RunSettings = field(default_factory=RunSettings)
    """Without these, the option does nothing."""


_SWITCHES = {
    "mmq": _Switch("GGML_CUDA_FORCE_MMQ"),
    "graphs": _Switch("GGML_HIP_GRAPHS", on_by_default=True),
    "peer-copy": _Switch("GGML_CUDA_NO_PEER_COPY", needs_several_cards=True),
    "rccl": _Switch(
        "GGML_HIP_RCCL", needs_several_cards=True, settings=RunSettings(split_mode="tensor")
    ),
}
_TOOLCHAIN = "toolchain="


@dataclass(frozen=True)
class Variant:
    setup: Setup
    request: Request
    for_profile: str
    """The line that makes a profile build it."""
    needs_several_cards: bool = False


def parse(words: Sequence[str]) -> list[str]:
    """The variants that `--variant` names, each once."""
    names = []
    for word in filter(None, (part.strip() for each in words for part in each.split(","))):
        name = word.lower().replace("_", "-")
        if name.startswith(_TOOLCHAIN) and (toolchain := word[len(_TOOLCHAIN) :].strip()):
            names.append(f"{_TOOLCHAIN}{toolchain}")
        elif name in (*_SWITCHES, "all"):
            names += _SWITCHES if name == "all" else [name]
        else:
            advice = did_you_mean(word, [*_SWITCHES, "all", f"{_TOOLCHAIN}NAME"])
            raise InputError(f"There is no variant named {word!r}.", advice)
    return list(dict.fromkeys(names))


def request_for(built: Manifest, source: str | None, patches: Sequence[Path]) -> Request:
    """The request that gives this very build, so that a variant differs in one thing only."""
    compiles = (each["inputs"] for each in built.components if "must_use" in each["inputs"])
    gpu_code: dict[str, Any] = next((inputs for inputs in compiles if inputs["targets"]), {})
    refs = {"git": built.source["digest"], "sdist": None if source else built.source["version"]}
    request = Request(
        built.recipe,
        arch=tuple(built.targets),
        source=source,
        ref=refs.get(built.source["kind"]),
        patches=tuple(patches),
        toolchain=(built.toolchain or {}).get("name"),
        defines={name: gpu_code["options"][name] for name in gpu_code.get("must_use", ())},
        plain=gpu_code.get("step") == "CMakeBuild",
        wheels=False,
        options=built.options,
    )
    can_be_found = source or built.source["kind"] in refs
    if not can_be_found or planning.make_plan(request).key != built.key:
        raise InputError(
            f"{built.key} cannot be built again as it is, so its variants would differ in more "
            "than one thing.",
            "Give the --source and --patch that it was built with. If buildkit or the toolchain "
            "has changed since, build it anew and tune that.",
        )
    return request


def variant(name: str, base: Request) -> Variant:
    if name.startswith(_TOOLCHAIN):
        toolchain = name.removeprefix(_TOOLCHAIN)
        line = f"toolchain = {json.dumps(toolchain, ensure_ascii=False)}"
        return Variant(Setup(name), replace(base, toolchain=toolchain), line)
    switch = _SWITCHES[name]
    given = base.defines.get(switch.option)
    value = "OFF" if (switch.on_by_default if given is None else is_on(given)) else "ON"
    return Variant(
        Setup(f"{switch.option}={value}", switch.settings),
        replace(base, defines={**base.defines, switch.option: value}),
        f'defines.{switch.option} = "{value}"',
        switch.needs_several_cards,
    )


def build(
    variants: Sequence[Variant], cards: int, jobs: int | None
) -> tuple[dict[str, Path], list[Trial]]:
    """The folder of each variant that could be built, and why the others were not."""
    builder, folders, left_out = Builder(jobs), {}, []
    for each in variants:
        if each.needs_several_cards and cards < 2:
            left_out.append(Trial(each.setup, detail="It matters only with several cards."))
            continue
        progress.note(f"Building the variant {each.setup.variant}")
        try:
            folders[each.setup.variant] = builder.build(planning.make_plan(each.request)).path
        except BuildkitError as error:
            progress.warn(f"{each.setup.variant} is left out: {error}")
            left_out.append(Trial(each.setup, "failed", detail=error.cause))
    return folders, left_out
