"""`buildkit compare`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from buildkit.cli import verdict
from buildkit.cli.output import JsonFlag, emit, table

if TYPE_CHECKING:
    from buildkit.features.compare.builds import Comparison
    from buildkit.features.compare.inputs import InputChange
    from buildkit.features.compare.kernels import KernelChange, KernelChanges
    from buildkit.features.compare.speeds import SpeedChange

_SHOWN_KERNELS = 15
_SHOWN_VALUES = 3
_HASH_LENGTH, _SHOWN_OF_A_HASH = 64, 12


def register(app: typer.Typer) -> None:
    app.command()(compare)


def compare(
    a: Annotated[str, typer.Argument(help="The older build: a profile, key or folder.")],
    b: Annotated[str, typer.Argument(help="The newer one.")],
    measure: Annotated[
        bool, typer.Option("--measure", help="Run both on the GPU now. Default: use the history.")
    ] = False,
    model: Annotated[
        str | None, typer.Option(metavar="GGUF", help="Measure with this model.")
    ] = None,
    on: verdict.On = None,
    as_json: JsonFlag = False,
) -> None:
    """Show how two builds differ in speed, inputs and kernels."""
    from dataclasses import asdict

    from buildkit.features.compare.builds import compare
    from buildkit.machines.hosts import for_host

    runner = for_host(on) if measure or model is not None or on is not None else None
    found = compare(a, b, runner, model)
    emit(asdict(found), as_json, lambda: _for_people(found))


def _for_people(found: "Comparison") -> str:
    sides = [
        (label, side.key, side.recipe, side.version, side.verdict or "")
        for label, side in (("A:", found.a), ("B:", found.b))
    ]
    sections = (_speed(found.speed), _inputs(found.inputs), _kernels(found.kernels))
    return "\n\n".join([table((), sides), *("\n".join(lines) for lines in sections)])


def _speed(changes: Sequence["SpeedChange"]) -> Iterator[str]:
    if not changes:
        yield "Speed: the history has no test that both ran alike. --measure runs one on the GPU."
        return
    rows = [
        (
            f"{c.test} {c.settings}".strip(),
            f"{c.a:,.1f}",
            f"{c.b:,.1f}",
            f"{c.gain:+.1%}"
            + (f", {c.finding} (noise {c.noise:.1%})" if c.noise else "")
            + (", throttled" if c.throttled else ""),
            c.model,
            f"{c.card} in {c.machine}, {c.driver}",
        )
        for c in changes
    ]
    yield "Speed, in tokens a second:"
    yield table(("Test", "A", "B", "Change", "Model", "On"), rows)
    if changes[0].noise is None:
        yield "These are medians from the history. --measure tells a change from noise."


def _inputs(changes: Sequence["InputChange"]) -> Iterator[str]:
    def brief(values: Sequence[str]) -> str:
        shown = [v[:_SHOWN_OF_A_HASH] if _is_hash(v) else v for v in values[:_SHOWN_VALUES]]
        more = f" and {len(values) - len(shown)} more" if len(values) > len(shown) else ""
        return ", ".join(shown) + more or "-"

    yield "Changed inputs:" if changes else "Changed inputs: none."
    if changes:
        rows = [(c.name, brief(c.a), brief(c.b), ", ".join(c.components)) for c in changes]
        yield table(("Input", "A", "B", "Of"), rows)


def _is_hash(value: str) -> bool:
    return len(value) == _HASH_LENGTH and value.isalnum()


def _kernels(found: "KernelChanges") -> Iterator[str]:
    from buildkit.features.compare.kernels import FIGURES, readable

    def cell(change: "KernelChange", figure: str) -> str:
        a, b = change.a[figure], change.b[figure]
        return f"{a} -> {b}" if a != b else "-" if a is None else str(a)

    yield (
        f"Kernels: {len(found.changed):,} changed, "
        f"{len(found.only_a):,} only in A, {len(found.only_b):,} only in B."
    )
    for label, totals in (("A", found.a), ("B", found.b)):
        yield (
            f"{label} has {totals.kernels:,} distinct ones, "
            f"of which {totals.spilling:,} spill {totals.spills:,} registers."
        )
    if shown := found.changed[:_SHOWN_KERNELS]:
        figures = [f for f in FIGURES if any(change.a[f] != change.b[f] for change in shown)]
        rows = [
            (*(cell(change, figure) for figure in figures), change.target, name)
            for change, name in zip(shown, readable([c.name for c in shown]), strict=True)
        ]
        yield table((*figures, "target", "kernel"), rows)
    if len(found.changed) > len(shown):
        yield "--json lists them all."
