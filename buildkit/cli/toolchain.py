"""`buildkit toolchain`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from buildkit.cli.output import JsonFlag, emit, table

if TYPE_CHECKING:
    from buildkit.toolchain.listing import ListedToolchain
    from buildkit.toolchain.model import Toolchain

Name = Annotated[
    str, typer.Argument(help="debian, debian-experimental, debian-testing or amd-pip.")
]


def list_(as_json: JsonFlag = False) -> None:
    """Show the ROCm installs found and the managed toolchains."""
    from buildkit.toolchain import listing

    entries = listing.entries()
    emit(
        {"toolchains": [asdict(entry) for entry in entries]},
        as_json,
        lambda: table(("Name", "HIP", "Folder", "Targets"), map(_row, entries)),
    )


def install(name: Name = "debian", as_json: JsonFlag = False) -> None:
    """Install a managed toolchain, unless it is there."""
    from buildkit.toolchain import managed

    _show(managed.install(name), as_json)


def update(name: Name = "debian", as_json: JsonFlag = False) -> None:
    """Move a managed toolchain to today's packages. Later builds get new keys."""
    from buildkit.toolchain import managed

    _show(managed.update(name), as_json)


def remove(name: Name, as_json: JsonFlag = False) -> None:
    """Remove a managed toolchain and its downloads."""
    from buildkit.toolchain import managed

    removed = managed.remove(name)
    lines = [f"Removed {folder}" for folder in removed] or [f"{name} is not installed."]
    emit({"name": managed.known(name), "removed": removed}, as_json, lambda: "\n".join(lines))


def export(name: Name, file: Path, as_json: JsonFlag = False) -> None:
    """Write a managed toolchain to one file, for an offline machine."""
    from buildkit.toolchain import transfer

    toolchain = transfer.export(name, file)
    document = asdict(toolchain) | {"file": file.absolute()}
    emit(document, as_json, lambda: f"{_title(toolchain)} is in {file}")


def import_(file: Path, as_json: JsonFlag = False) -> None:
    """Install the toolchain in a file that `export` wrote."""
    from buildkit.toolchain import transfer

    _show(transfer.import_(file), as_json)


def _title(toolchain: "Toolchain") -> str:
    return f"{toolchain.name} {toolchain.id} (HIP {toolchain.hip_version})"


def _show(toolchain: "Toolchain", as_json: bool) -> None:
    emit(asdict(toolchain), as_json, lambda: f"{_title(toolchain)} is in {toolchain.path}")


def _row(entry: "ListedToolchain") -> tuple[object, ...]:
    place = entry.path or ("-" if entry.installed else "not installed")
    name = " + ".join((entry.name, *entry.added))
    return name, entry.hip_version or "-", place, entry.problem or " ".join(entry.targets)


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, help="Find, install and move ROCm toolchains.")
    for command in (list_, install, update, remove, export, import_):
        group.command(command.__name__.rstrip("_"))(command)
    app.add_typer(group, name="toolchain")
