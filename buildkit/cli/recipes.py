"""The commands for the recipes other than llama.cpp's."""

from typing import Annotated

import typer

from buildkit.cli.building import Flags, run, with_flags
from buildkit.cli.output import JsonFlag, emit, table

PythonFlag = Annotated[
    str | None, typer.Option(metavar="PATH", help="The Python, or its venv, whose torch to fit.")
]
TorchRocmFlag = Annotated[
    str | None, typer.Option(metavar="V", help="The ROCm version of another machine's torch.")
]


def register(app: typer.Typer) -> None:
    app.command()(with_flags(bitsandbytes))
    app.command()(with_flags(flash_attn))
    app.command()(with_flags(build))
    app.command()(recipes)


def bitsandbytes(flags: Flags, python: PythonFlag = None, torch_rocm: TorchRocmFlag = None) -> None:
    """Build a bitsandbytes wheel for the card and your torch."""
    run(flags.request("bitsandbytes", {"python": python, "torch-rocm": torch_rocm}), flags)


def flash_attn(
    flags: Flags,
    python: PythonFlag = None,
    torch_rocm: TorchRocmFlag = None,
    backend: Annotated[
        str | None, typer.Option(help="auto (the default), triton or ck (Composable Kernel).")
    ] = None,
    triton: Annotated[
        str | None, typer.Option(metavar="V", help="Check with this Triton, not the environment's.")
    ] = None,
) -> None:
    """Build a flash-attention wheel for the card and your torch."""
    options = {"python": python, "torch-rocm": torch_rocm, "backend": backend, "triton": triton}
    run(flags.request("flash-attn", options), flags)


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


def recipes(as_json: JsonFlag = False) -> None:
    """List what can be built, with each recipe's options."""
    from dataclasses import asdict

    from buildkit.engine.recipes import listing

    documents, rows = [], []
    for found in listing():
        options = found.recipe.options if found.recipe else {}
        summary = found.recipe and found.recipe.summary
        documents.append(
            {
                "name": found.name,
                "summary": summary,
                "origin": found.origin,
                "options": {name: asdict(option) for name, option in options.items()},
                "problem": found.problem,
            }
        )
        rows.append((found.name, f"{summary} ({found.origin})" if found.recipe else found.problem))
        for name, option in options.items():
            rows.append((f"  {name}={'|'.join(option.choices) or '...'}", option.help))
    emit({"recipes": documents}, as_json, lambda: table((), rows))
