"""`buildkit inspect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from buildkit.cli.output import JsonFlag, emit, table

if TYPE_CHECKING:
    from buildkit.binaries.inspect import Report


def register(app: typer.Typer) -> None:
    app.command()(inspect)


def inspect(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A library, folder, wheel or tar.")],
    as_json: JsonFlag = False,
) -> None:
    """List the GPU targets in a library, folder or wheel."""
    from dataclasses import asdict

    from buildkit.binaries.inspect import inspect

    report = inspect(path)
    document = {
        "targets": report.targets,
        "runtime_targets": report.runtime_targets,
        "files": [asdict(file) | {"targets": file.targets} for file in report.files],
    }
    emit(document, as_json, lambda: _for_people(report))


def _for_people(report: "Report") -> str:
    if not report.files:
        return "No AMD GPU code was found."
    rows = [
        (_printable(file.path), target, count)
        for file in report.files
        if not file.runtime
        for target, count in file.kernels.items()
    ]
    lines = [table(("File", "Target", "Kernels"), rows), ""] if rows else []
    lines.append(f"Targets: {', '.join(report.targets) or 'none'}")
    if report.runtime_targets:
        lines.append(f"Bundled ROCm runtime: {', '.join(report.runtime_targets)}")
    return "\n".join(lines)


def _printable(name: str) -> str:
    return name if name.isprintable() else ascii(name)
