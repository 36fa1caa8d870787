"""What the releases pinned, in tests/data/released."""

import shutil
import sqlite3
import tomllib
from contextlib import closing

from tests.support import CHECKOUT

RELEASES = sorted((CHECKOUT / "tests/data/released").iterdir())
FIRST = RELEASES[0]
OLDER, NEWER = "7a959e6ad1940bfb9da5", "2c1f149b71ccab620584"


def pinned(name):
    """That file of each release that has one, the oldest first."""
    paths = (release / f"{name}.toml" for release in RELEASES)
    return [tomllib.loads(path.read_text()) for path in paths if path.exists()]


def restore(home):
    """Make `home` the first release's, with its index and shared store beside it."""
    shutil.copytree(FIRST / "home", home, dirs_exist_ok=True)
    for name in ("index", "shared"):
        shutil.copytree(FIRST / name, home.parent / name)
    for link, target in map(str.split, (FIRST / "links.txt").read_text().splitlines()):
        (home / link).parent.mkdir(parents=True, exist_ok=True)
        (home / link).symlink_to(target)
    with closing(sqlite3.connect(home / "history.sqlite")) as database:
        database.executescript((FIRST / "history.sql").read_text())


def lost_keys(command, document):
    """The JSON keys that a release printed for this command, and that `document` lacks."""
    paths = [path for each in pinned("json") for path in each.get(command, "").split()]
    assert paths, f"nothing is pinned for {command}"
    return [path for path in paths if not _has(document, path.split("."))]


def _has(value, path):
    if not path or value is None:
        return True
    if isinstance(value, list):
        return all(_has(item, path) for item in value)
    if path[0] == "*":
        return _has(list(value.values()), path[1:])
    return path[0] in value and _has(value[path[0]], path[1:])
