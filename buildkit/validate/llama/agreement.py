"""Rung 4: the GPU must predict the same tokens as the CPU.

Generated text cannot be compared: one near-tie sends two healthy runs different ways. So both
read the same text, and llama-perplexity gives the divergence between their predictions.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit import files, home
from buildkit.validate.llama import models, readers
from buildkit.validate.llama.rig import Rig, RunError
from buildkit.validate.llama.settings import ALL_LAYERS, RunSettings
from buildkit.validate.model import Check, failed, passed, skipped

NAME = "agreement"
PROGRAM = "llama-perplexity"

LIMIT = 0.01
"""Of the mean Kullback-Leibler divergence on the generated model, in nats."""
LIMIT_FOR_REAL_MODELS = 0.15
"""They are deeper, and rounding can send a token to another expert."""

_SHORT = 256  # the least for which llama-perplexity prints statistics
_DEFAULTS = RunSettings()
_PHRASES = (
    ("The miller", "A young doctor", "My neighbour", "The old captain", "Her brother", "A child"),
    ("carried", "painted", "found", "sold", "repaired", "borrowed", "forgot", "described"),
    ("the wooden boat", "a heavy clock", "two baskets", "the garden gate", "an empty box"),
    ("before dawn.", "in the rain.", "near the river.", "after the harvest.", "last winter."),
)


@dataclass(frozen=True)
class _Case:
    title: str
    model: Path
    context: int
    settings: RunSettings
    limit: float = LIMIT


def check(rig: Rig, settings: RunSettings = _DEFAULTS, model: Path | None = None) -> Check:
    """Compare under these settings: on each card, split over all, and deep into the context.

    That is done with the generated model, which fits any card and which the CPU runs quickly.
    `model`, the user's own, adds a short comparison. The rig keeps the CPU's side, so further
    calls cost only GPU time. A crash or a hang is a failed check; `TooHotError` is raised.
    """
    if not rig.subject.has(PROGRAM):
        return skipped(NAME, f"This build has no {PROGRAM}, so its output cannot be checked.")
    lines, agrees = [], True
    for case in _cases(rig, rig.pinned(settings), model):
        try:
            divergence = _divergence(rig, case)
        except RunError as error:
            return failed(NAME, f"{case.title}: {error.cause}")
        close = divergence <= case.limit  # not so for NaN
        agrees &= close
        lines.append(f"{case.title}: {divergence:.5f}{'' if close else f', over {case.limit}'}")
    if agrees:
        return passed(NAME, "\n".join(["The GPU agrees with the CPU. Divergence:", *lines]))
    return failed(NAME, "\n".join(["The GPU's output differs from the CPU's. Divergence:", *lines]))


def _cases(rig: Rig, settings: RunSettings, model: Path | None) -> Iterator[_Case]:
    depth = rig.subject.settings.depth
    places = {name: replace(settings, devices=(name,)) for name in settings.devices}
    if len(places) > 1:
        places[f"split over {', '.join(settings.devices)}"] = settings
    for place, there in places.items():
        # Generating takes other kernels than reading a prompt does.
        one_by_one = replace(there, batch=1, ubatch=1)
        yield _Case(f"{place}, token by token", models.tiny(), _SHORT, one_by_one)
        yield _Case(f"{place}, {depth:,} tokens deep", models.tiny(), depth, there)
    if model:
        yield _Case(model.name, model, _SHORT, settings, LIMIT_FOR_REAL_MODELS)


def _divergence(rig: Rig, case: _Case) -> float:
    # A batch longer than the context would be taken as several sequences.
    settings = replace(case.settings, batch=min(case.settings.batch or 2048, case.context))
    flags = ["--kl-divergence-base", str(_reference(rig, case)), "--kl-divergence", "-v"]
    run = rig.run(PROGRAM, *_common(rig, case), *ALL_LAYERS, *settings.flags(), *flags)
    divergence = readers.mean_divergence(run.result.stdout)
    if divergence is None:
        raise rig.error(f"{PROGRAM} printed no divergence:\n{run.result.tail()}")
    rig.require_weights_on(settings.devices, run)
    return divergence


def _reference(rig: Rig, case: _Case) -> Path:
    key = (case.model, case.context)
    if key not in rig.references:
        logits = rig.scratch / f"cpu-{len(rig.references)}.logits"
        text = rig.subject.runner.place(_text(case.context))
        # The CPU's flash attention sums in half precision, which would blur the reference.
        on_cpu = ["-dev", "none", "-ngl", "0", "-fa", "off", "-b", str(min(case.context, 2048))]
        saving = ["-f", str(text), "--chunks", "1", "--kl-divergence-base", str(logits)]
        try:
            rig.run(PROGRAM, *_common(rig, case), *on_cpu, *saving, "--no-repack")
        except RunError as error:
            raise rig.error(f"On the CPU, {error.cause}") from error
        rig.references[key] = logits
    return rig.references[key]


def _common(rig: Rig, case: _Case) -> list[str | Path]:
    return ["-m", rig.place(case.model), "-c", str(case.context), "--no-warmup"]


def _text(context: int) -> Path:
    """Plain sentences. llama-perplexity wants two contexts of tokens, and each has at least 7."""
    path = home.folder("models") / f"text-{context}.txt"
    if not path.exists():
        choose = random.Random(0).choice
        sentences = (" ".join(map(choose, _PHRASES)) for _ in range(context // 3))
        with files.atomically(path) as draft:
            draft.write_text(" ".join(sentences), encoding="utf-8")
    return path
