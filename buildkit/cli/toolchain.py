"""`buildkit toolchain`."""

import typer

from buildkit.cli.output import JsonFlag, emit


def install(name: str, as_json: JsonFlag = False) -> None:
    """Install a managed toolchain."""
    from buildkit.toolchain import managed

    toolchain = managed.install(name)
    emit({"name": toolchain.name, "path": toolchain.path}, as_json, lambda: str(toolchain.path))


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, help="Find, install and move ROCm toolchains.")
    group.command()(install)
    app.add_typer(group, name="toolchain")
