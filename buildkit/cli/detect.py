"""`buildkit detect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from buildkit.cli.output import JsonFlag, emit, table
from buildkit.cli.verdict import On
from buildkit.errors import InputError
from buildkit.support import progress

if TYPE_CHECKING:
    from buildkit.gpu.model import Host


def register(app: typer.Typer) -> None:
    app.command()(detect)


def detect(
    rocminfo: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Read a saved output of rocminfo, not this machine."),
    ] = None,
    on: On = None,
    as_json: JsonFlag = False,
) -> None:
    """List this machine's GPUs, and a build's default targets."""
    from dataclasses import asdict

    from buildkit.gpu.detect import detect
    from buildkit.machines.hosts import for_host

    if rocminfo and on is not None:
        raise InputError("--rocminfo and --on each name a machine.", "Give one of the two.")
    host = detect(rocminfo) if rocminfo else for_host(on).host()
    if host.warning:
        progress.warn(host.warning)
    emit(asdict(host) | {"targets": host.targets}, as_json, lambda: _for_people(host))


def _for_people(host: "Host") -> str:
    if not host.gpus:
        return f"{host.problem}\nTo build for another machine, name its card: --arch MI100."
    rows = (
        (gpu.index, gpu.arch, "integrated" if gpu.integrated else "card", gpu.name)
        for gpu in host.gpus
    )
    listing = table(("GPU", "Target", "Kind", "Name"), rows)
    return f"{listing}\n\nA build defaults to: {', '.join(host.targets)}"
