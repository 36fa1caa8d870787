"""The entry point, and the one handler of errors.

Command modules import the library inside each command, which keeps `--help` quick.
"""

import errno
import gc
import json
import signal
import sys
from importlib import import_module
from itertools import takewhile
from typing import Annotated, Any

import typer
from typer.main import get_command
from typer.models import TyperPath

from buildkit.cli import commands
from buildkit.cli.terminal import Terminal
from buildkit.errors import BuildkitError, InputError, StoreError
from buildkit.support import paths, progress


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"buildkit {version('hip-buildkit')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    """Cached, checked HIP builds for AMD GPUs."""


def make_app(wanted: str | None = None) -> typer.Typer:
    """All commands, or only the `wanted` one, which is quicker."""
    app = typer.Typer(
        cls=commands.Sectioned,
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in [wanted] if wanted in commands.NAMES else commands.NAMES:
        import_module(f"buildkit.cli.{name.replace('-', '_')}").register(app)
    return app


def main() -> None:
    gc.set_threshold(50_000)  # a cached build is mostly imports, which leave nothing to collect
    progress.listen(Terminal())
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) is not signal.SIG_IGN:  # as under nohup
            signal.signal(stop, lambda number, frame: sys.exit(128 + number))
    try:
        command = get_command(make_app(next(iter(sys.argv[1:]), None)))
        _read_paths_as_typed(command)
        sys.exit(command.main(prog_name="buildkit", standalone_mode=False))
    except typer.TyperException as error:
        _fail_in_usage(error)
    except typer.Abort:
        sys.exit("Aborted.")
    except BuildkitError as error:
        _fail(error)
    except OSError as error:
        _fail(_explained(error))


class _TypedPath(TyperPath):
    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return str(paths.typed(value))


def _read_paths_as_typed(command: Any) -> None:
    """Every argument that is declared as a `Path`, so that no command can forget it."""
    for parameter in command.params:
        if isinstance(parameter.type, TyperPath):
            parameter.type = _TypedPath()
    for subcommand in getattr(command, "commands", {}).values():
        _read_paths_as_typed(subcommand)


def _fail_in_usage(error: Any) -> None:
    error.show()
    called = error.ctx.command_path if getattr(error, "ctx", None) else "buildkit"
    _end(InputError(error.format_message(), f"See `{called} --help`."))


def _explained(error: OSError) -> StoreError:
    where = f" at {error.filename}" if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return StoreError(
            f"The disk is full{where}.",
            "Free some space (`buildkit cache gc`) or set BUILDKIT_HOME to a larger disk, "
            "then run the command again. Finished work is kept.",
        )
    return StoreError(
        f"{error.strerror or error}{where}.",
        "Check that path and its permissions. BUILDKIT_HOME moves buildkit's own files.",
    )


def _fail(error: BuildkitError) -> None:
    lines = [f"error: {error.cause}", error.next_step]
    if error.log:
        lines.append(f"Full log: {error.log}")
    print("\n".join(lines), file=sys.stderr)
    if error.log and error.log.exists():
        from buildkit.features.doctor import explain

        if findings := explain.explain_file(error.log):
            progress.note(f"\n{explain.for_people(findings)}")
    _end(error)


def _end(error: BuildkitError) -> None:
    if "--json" in takewhile("--".__ne__, sys.argv):  # what follows is another program's
        details = {"kind": error.kind, "cause": error.cause, "next_step": error.next_step}
        print(json.dumps({"error": details | {"log": error.log}}, indent=2, default=str))
    sys.exit(error.exit_code)
