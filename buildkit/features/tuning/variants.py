"""Other builds of the same source, each with one option flipped or another toolchain."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.engine import planning
from buildkit.engine.build import Builder
from buildkit.errors import BuildkitError, InputError, did_you_mean
from buildkit.features.tuning.search import Trial
from buildkit.features.tuning.space import Setup
from buildkit.request import Request, is_on
from buildkit.support import progress
from buildkit.validate.benchmark import Switch

_TOOLCHAIN = "toolchain="


@dataclass(frozen=True)
class Variant:
    setup: Setup
    request: Request
    for_profile: str
    """The line that makes a profile build it."""
    needs_several_cards: bool = False


def parse(words: Sequence[str], switches: Mapping[str, Switch]) -> list[str]:
    """The variants that `--variant` names, each once."""
    names = []
    for word in filter(None, (part.strip() for each in words for part in each.split(","))):
        name = word.lower().replace("_", "-")
        if name.startswith(_TOOLCHAIN) and (toolchain := word[len(_TOOLCHAIN) :].strip()):
            names.append(f"{_TOOLCHAIN}{toolchain}")
        elif name in (*switches, "all"):
            names += switches if name == "all" else [name]
        else:
            advice = did_you_mean(word, [*switches, "all", f"{_TOOLCHAIN}NAME"])
            raise InputError(f"There is no variant named {word!r}.", advice)
    return list(dict.fromkeys(names))


def variant(name: str, base: Request, switches: Mapping[str, Switch]) -> Variant:
    if name.startswith(_TOOLCHAIN):
        toolchain = name.removeprefix(_TOOLCHAIN)
        line = f"toolchain = {json.dumps(toolchain, ensure_ascii=False)}"
        return Variant(Setup(name), replace(base, toolchain=toolchain), line)
    switch = switches[name]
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
