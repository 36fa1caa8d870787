"""`buildkit bitsandbytes`."""

import typer

from buildkit.cli.building import Flags, PythonFlag, TorchRocmFlag, run, with_flags


def register(app: typer.Typer) -> None:
    app.command()(with_flags(bitsandbytes))


def bitsandbytes(flags: Flags, python: PythonFlag = None, torch_rocm: TorchRocmFlag = None) -> None:
    """Build a bitsandbytes wheel for the card and your torch."""
    run(flags.request("bitsandbytes", {"python": python, "torch-rocm": torch_rocm}), flags)
