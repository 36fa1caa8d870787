"""Running commands in this process, on a recipe that needs no compiler."""

import json
import shutil
from pathlib import Path

from typer.testing import CliRunner

from buildkit.cli.main import make_app
from tests.support import CHECKOUT
from tests.support.sources import write_tree

SOURCES = {
    "one": {"main": "one", "same": "same", "first": "only here"},
    "two": {"main": "two", "same": "same", "second": "only there"},
}


def set_up(monkeypatch):
    """Put the recipe and its sources into the current folder."""
    shutil.copytree(CHECKOUT / "tests/data/safety", "recipes")
    monkeypatch.setenv("BUILDKIT_RECIPES_FOLDER", str(Path("recipes").absolute()))
    for name, tree in SOURCES.items():
        write_tree(Path(name).absolute(), tree)


def building(source, *flags):
    return ["build", "shout", "--arch", "gfx908", "--no-emulate", "--source", source, *flags]


def command(*words):
    """Its JSON. An error of buildkit's is raised."""
    result = CliRunner().invoke(make_app(words[0]), [*map(str, words), "--json"], None, None, False)
    return json.loads(result.stdout)


def build(source, *flags):
    return command(*building(source, *flags))
