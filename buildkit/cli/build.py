"""`buildkit build`."""

from typing import Annotated

import typer

from buildkit.cli.building import Flags, PythonFlag, TorchRocmFlag, run, with_flags


def register(app: typer.Typer) -> None:
    app.command()(with_flags(build))


def build(
    flags: Flags,
    recipe: Annotated[str, typer.Argument(help="A name from `buildkit recipes`.")],
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="One of the recipe's own options."),
    ] = None,
    python: PythonFlag = None,
    torch_rocm: TorchRocmFlag = None,
    no_wheels: Annotated[bool, typer.Option("--no-wheels", help="Make no extra wheels.")] = False,
) -> None:
    """Build any recipe, your own included."""
    from buildkit.recipe import parse_options

    given = {"python": python, "torch-rocm": torch_rocm, **parse_options(settings or ())}
    run(flags.request(recipe, given, wheels=not no_wheels), flags)
