"""`buildkit run`."""

from typing import Annotated

import typer

from buildkit.cli.output import JsonFlag, emit


def register(app: typer.Typer) -> None:
    app.command(context_settings={"allow_interspersed_args": False})(run)


def run(
    command: Annotated[list[str], typer.Argument(help="A program and its arguments, after --.")],
    as_json: JsonFlag = False,
) -> None:
    """Run Python on a glibc that is new enough for the wheels."""
    from buildkit.wheels import run as running

    started = running.on_newer_glibc(command)
    if not as_json:
        running.become(started)
    status = running.beside(started)
    emit({"command": started, "status": status}, as_json, str)
    raise typer.Exit(status)
