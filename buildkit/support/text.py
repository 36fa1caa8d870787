"""Reading text as people really save it: any line ends, a BOM, UTF-16, colour codes."""

import codecs
import re
from pathlib import Path

from buildkit.errors import InputError

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\([A-Z0-9])")
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def encoding_of(start: bytes) -> str:
    """The encoding that a file's first bytes show."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    zeros = [byte == 0 for byte in start[:4]]
    if zeros == [False, True, False, True]:
        return "utf-16-le"
    if zeros == [True, False, True, False]:
        return "utf-16-be"
    return "utf-8-sig"


def decode(data: bytes) -> str:
    """Text with plain line feeds. What is not Unicode is taken as Windows-1252."""
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252" if encoding == "utf-8-sig" else encoding, errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def without_colour(text: str) -> str:
    return _ESCAPES.sub("", text)


def read_bytes(path: Path, what: str, limit_mb: int) -> bytes:
    """The content of a file that the user named. `what` is its kind, as in "config file"."""
    try:
        with path.open("rb") as stream:
            data = stream.read(limit_mb * 10**6 + 1)
    except OSError as error:
        raise InputError(
            f"Cannot read the {what} {path}: {error.strerror}.", "Check the path."
        ) from error
    if len(data) > limit_mb * 10**6:
        raise InputError(
            f"The {what} {path} is over the limit of {limit_mb} MB.",
            "Check that this is the file you meant.",
        )
    return data


def read(path: Path, what: str, limit_mb: int = 10) -> str:
    return decode(read_bytes(path, what, limit_mb))
