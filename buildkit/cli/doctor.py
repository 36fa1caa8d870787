"""`buildkit doctor`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from buildkit.cli.output import JsonFlag, emit, table

if TYPE_CHECKING:
    from buildkit.features.doctor.examine import Examination


def register(app: typer.Typer) -> None:
    app.command()(doctor)


def doctor(
    python: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Also check this Python's torch, bitsandbytes, Triton."),
    ] = None,
    on: Annotated[
        str | None, typer.Option(metavar="HOST", help="Examine another machine, over ssh.")
    ] = None,
    report: Annotated[
        bool, typer.Option("--report", help="Print Markdown without personal details.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Say what is wrong with a GPU set-up, and how to mend it. Changes nothing."""
    from dataclasses import asdict

    from buildkit.features.doctor.examine import examine, look_at

    seen = look_at(on)
    found = examine(seen, python)
    markdown = None
    if report:
        from buildkit.features.doctor import report as reports

        found = reports.anonymous(found, seen)
        markdown = reports.markdown(found)
    document = asdict(found) | {"healthy": found.healthy, "report": markdown}
    emit(document, as_json, lambda: markdown or _for_people(found))


def _for_people(found: "Examination") -> str:
    from buildkit.features.doctor.finding import for_people, printable

    facts = table((), ((name, printable(value)) for name, value in found.facts.items()))
    return f"{facts}\n\n{for_people(found.findings) or 'Nothing is wrong.'}"
