"""Paths that are written in the config file."""

import os
from pathlib import Path

from buildkit.config.load import find


def from_config(written: str) -> Path:
    """A relative path starts at the config file, so it means the same from any folder."""
    config_file = find()
    start = config_file.absolute().parent if config_file else Path.cwd()
    return start / os.path.expanduser(written)  # noqa: PTH111 (it never raises)
