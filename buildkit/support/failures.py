"""Picks the first real error out of a failed command's output."""

import errno
import re
from pathlib import Path

from buildkit.errors import BuildError
from buildkit.support import text
from buildkit.support.process import Result

# Ninja's "FAILED:" and the command that it repeats are not the error, but what follows is.
_ERROR = re.compile(r"^CMake Error|(^|\s)(fatal )?error( \w+)?: |^\w*Error: |^npm (error|ERR!)")
_END_OF_ERROR = re.compile(r"^(\[\d+/\d+\]|ninja: |FAILED: |-- |\d+ errors? generated)")
_SHOWN_LINES = 12
_SHOWN_WIDTH = 300


def first_error(output: str) -> str:
    """The first error with the lines that explain it, or else the end of the output."""
    lines = [line for line in text.without_colour(output).splitlines() if line.strip()]
    start = next((i for i, line in enumerate(lines) if _ERROR.search(line)), None)
    if start is None:
        shown = lines[-_SHOWN_LINES:]
    else:
        shown = [lines[start]]
        for line in lines[start + 1 : start + _SHOWN_LINES]:
            if _END_OF_ERROR.match(line) or _ERROR.search(line):
                break
            shown.append(line)
    return "\n".join(line[:_SHOWN_WIDTH] for line in shown)


def failure(what: str, result: Result, work: Path, log: Path) -> Exception:
    output = result.stdout + result.stderr
    if "No space left on device" in output or "Disk quota exceeded" in output:
        return OSError(errno.ENOSPC, "No space left on device", str(work))
    return BuildError(
        f"Building {what} failed:\n{first_error(output)}",
        "Mend your --source, a --patch or the options, and run the command again. "
        f"For reading only, the tree is kept in {work}",
        log,
    )
