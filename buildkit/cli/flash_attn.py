"""`buildkit flash-attn`."""

from typing import Annotated

import typer

from buildkit.cli.building import Flags, PythonFlag, TorchRocmFlag, run, with_flags


def register(app: typer.Typer) -> None:
    app.command()(with_flags(flash_attn))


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
