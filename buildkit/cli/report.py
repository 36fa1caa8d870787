"""`buildkit report`."""

from pathlib import Path
from typing import Annotated

import typer

from buildkit.cli.output import JsonFlag, emit
from buildkit.support import progress


def register(app: typer.Typer) -> None:
    app.command()(report)


def report(
    out: Annotated[
        Path, typer.Option(help="The page's file or folder. Default: ./buildkit-report.html.")
    ] = Path(),
    as_json: JsonFlag = False,
) -> None:
    """Plot speed over builds, and print Markdown for a bug report."""
    from buildkit.features.report import facts, markdown, page

    found = facts.gather()
    text = markdown.render(found)
    path = page.write(found, text, out)
    emit({"path": path, "markdown": text}, as_json, lambda: text)
    progress.note(f"Wrote {path}")
