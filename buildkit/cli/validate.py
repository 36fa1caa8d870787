"""`buildkit validate`."""

from typing import Annotated

import typer

from buildkit.cli import verdict
from buildkit.cli.output import JsonFlag, emit


def register(app: typer.Typer) -> None:
    app.command()(validate)


def validate(
    artifact: Annotated[str, typer.Argument(help="A key, or an artifact's folder.")],
    require_gpu: verdict.RequireGpu = False,
    as_json: JsonFlag = False,
) -> None:
    """Check an artifact, on a GPU if there is one."""
    from buildkit.engine import validation

    result = validation.validate(validation.locate(artifact))
    if require_gpu:
        result = result.requiring_gpu()
    emit(result.to_json(), as_json, lambda: verdict.describe(result))
    verdict.exit_if_failed(result)
