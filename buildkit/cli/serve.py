"""`buildkit serve`."""

from typing import Annotated

import typer

from buildkit.cli.output import JsonFlag, emit
from buildkit.cli.server_flags import MODEL_HELP, Arch, Listen, PassingOn, Port, given, lasting


def register(app: typer.Typer) -> None:
    app.command(cls=PassingOn)(serve)


def serve(
    ctx: typer.Context,
    model: Annotated[
        str | None, typer.Argument(help=f"{MODEL_HELP} Default: the profile's.")
    ] = None,
    profile: Annotated[
        str | None, typer.Option(help="Whose settings to use. Default: the only one, or `default`.")
    ] = None,
    arch: Arch = None,
    port: Port = None,
    listen: Listen = None,
    as_json: JsonFlag = False,
) -> None:
    """Serve a model on this machine, until Ctrl-C."""
    from buildkit.features.deploy import foreground

    keys = given(model=lasting(model), arch=tuple(arch) if arch else None, port=port, listen=listen)
    with foreground.serving(profile, keys, ctx.obj or ()) as running:
        key_note = f"\nThe API key is in {running.key_file}" if running.key_file else ""
        emit(
            {"url": running.url, "key": running.key, "api_key_file": running.key_file},
            as_json,
            lambda: f"Serving at {running.url}{key_note}",
        )
        status = running.child.wait()
    raise typer.Exit(status if status >= 0 else 128 - status)
