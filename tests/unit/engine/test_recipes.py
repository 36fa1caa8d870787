import importlib.metadata
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from buildkit.cli.main import make_app
from buildkit.engine import planning, recipes
from buildkit.errors import InputError
from buildkit.recipe import parse_options
from buildkit.request import Request

RECIPE = """# Grüße
from buildkit.plan import Component
from buildkit.recipe import Option, Recipe
from buildkit.sources.model import Upstream
from buildkit.steps.placed import Written

def plan(context):
    note = Component("note", Written({"note": context.options["word"].encode()}))
    return context.plan(None, context.artifact(None, [note], options=["word"]))

RECIPE = Recipe("my-tool", "Grüße", Upstream(), plan, options={"word": Option("A word.", "hi")})
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BUILDKIT_RECIPES_FOLDER", str(tmp_path))
    return tmp_path


def command(*words):
    result = CliRunner().invoke(make_app(), [*words, "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("file_name", ["my_tool.py", "My-Tool.PY"])
def test_a_recipe_is_found_however_it_was_saved(folder, encoding, file_name):
    (folder / file_name).write_text(RECIPE, encoding=encoding, newline="\r\n")
    assert recipes.find("MY_tool").summary == "Grüße"


def test_a_folder_in_the_config_file_starts_at_that_file(home):
    (home / "buildkit.toml").write_text('recipes_folder = "mine"')
    (home / "mine").mkdir()
    (home / "mine/my_tool.py").write_text(RECIPE)
    assert recipes.find("my-tool").name == "my-tool"


def test_the_folder_comes_before_what_is_built_in(folder):
    (folder / "llama.py").write_text(RECIPE.replace("my-tool", "llama"))
    assert recipes.find("llama").summary == "Grüße"


def test_another_package_adds_a_recipe_through_an_entry_point(tmp_path, monkeypatch):
    (tmp_path / "my_tool_recipe.py").write_text(RECIPE)
    (info := tmp_path / "my_tool-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-tool\nVersion: 1\n")
    lines = ["[buildkit.recipes]", "my-tool = my_tool_recipe:RECIPE", "gone = gone_recipe:RECIPE"]
    (info / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(tmp_path)
    listed = {found.name: found for found in recipes.listing()}
    assert listed["my-tool"].origin == "my_tool_recipe"
    assert listed["my-tool"].recipe.summary == "Grüße"
    assert "No module named 'gone_recipe'" in listed["gone"].problem


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("def plan(:", "SyntaxError: invalid syntax (bad.py, line 1)"),
        ("\n\nimport nothing_like_it", "bad.py, line 3) is broken: ModuleNotFoundError"),
        ("import sys; sys.exit()", "is broken: SystemExit"),
        ("", "does not define the recipe bad"),
        ("RECIPE = 'text'", "does not define the recipe bad"),
        (RECIPE, "calls itself 'my-tool'"),
        (RECIPE.replace("my-tool", "bad").replace('Option("A word.", "hi")', "1"), "an Option"),
        (RECIPE.replace("my-tool", "bad").replace("Upstream()", "'url'"), "an Upstream"),
    ],
)
def test_a_broken_recipe_is_explained_and_spares_the_others(folder, text, problem):
    (folder / "bad.py").write_text(text)
    (folder / "my_tool.py").write_text(RECIPE)
    (folder / "_shared.py").write_text("not a recipe")
    with pytest.raises(InputError) as raised:
        recipes.find("bad")
    assert problem in raised.value.cause
    listed = {each["name"]: each for each in command("recipes")["recipes"]}
    assert listed["bad"]["problem"] == raised.value.cause
    assert listed["my-tool"]["options"]["word"]["default"] == "hi"
    assert listed["flash-attn"]["origin"] == "built-in"
    assert not any("shared" in name for name in listed)


@pytest.mark.parametrize(
    ("right", "wrong", "problem"),
    [
        ('options["word"].', 'options["wrod"].', r"line 8\) is broken: KeyError: 'wrod'"),
        ("return context.plan", "context.plan", "must return context.plan"),
        ('context.options["word"].encode()', "context.source.digest.split()", "cannot enter a key"),
    ],
)
def test_a_slip_in_a_plan_is_the_recipes_own(folder, right, wrong, problem):
    (folder / "my_tool.py").write_text(RECIPE.replace(right, wrong))
    with pytest.raises(InputError, match=problem):
        planning.make_plan(Request("my-tool", arch=("gfx906",), source=str(folder)))


def test_a_slip_in_a_check_is_the_recipes_own(folder):
    (folder / "my_tool.py").write_text(RECIPE.replace("plan, opt", "plan, (lambda _: 1 / 0,), opt"))
    with pytest.raises(InputError, match="ZeroDivisionError"):
        list(recipes.find("my-tool").checks[0](None))


def test_a_missing_folder_hides_nothing_else(folder, monkeypatch):
    monkeypatch.setenv("BUILDKIT_RECIPES_FOLDER", str(folder / "gone"))
    assert recipes.find("llama").name == "llama"
    with pytest.raises(InputError, match="Did you mean bitsandbytes"):
        recipes.find("bitsnbytes")


def test_finding_one_in_the_folder_looks_at_no_entry_points(folder, monkeypatch):
    (folder / "my_tool.py").write_text(RECIPE)
    monkeypatch.delattr(importlib.metadata, "entry_points")
    assert recipes.find("my-tool").name == "my-tool"


def test_build_passes_a_recipe_its_own_options(folder):
    (folder / "my_tool.py").write_text(RECIPE)
    words = ["build", "my-tool", "--arch", "gfx906", "--source", str(folder), "--dry-run"]
    plan = command(*words, "--set", "Word=a=b c")
    assert plan["components"][-1]["inputs"]["options"] == {"word": "a=b c"}
    for wrong, message in (("wort=x", "Did you mean word"), ("word", "Write NAME=VALUE")):
        with pytest.raises(InputError, match=message):
            command(*words, "--set", wrong)


@given(st.dictionaries(st.from_regex(r"[a-z][a-z-]*", fullmatch=True), st.text()))
def test_options_keep_their_values(options):
    assert parse_options(f"{name}={value}" for name, value in options.items()) == options


@pytest.mark.parametrize("file", ["my_tool.py", "my_tool/__init__.py"])
def test_a_recipe_brings_its_own_modules_and_patches(folder, file):
    beside = (folder / file).parent
    (beside / "fixes").mkdir(parents=True)
    (beside / "fixes/0001-a.patch").write_text("Reason: a\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n-a\n+b\n")
    (beside / "_words.py").write_text("SUMMARY = 'From a helper'")
    source = RECIPE.replace('"Grüße"', "_words.SUMMARY").replace("[note]", "[context.tree()]")
    source = source.replace("plan, opt", "plan, patches=Path(__file__).with_name('fixes'), opt")
    (folder / file).write_text(f"from pathlib import Path\nfrom . import _words\n{source}")
    assert recipes.find("my-tool").summary == "From a helper"
    plan = planning.make_plan(Request("my-tool", arch=("gfx906",), source=str(folder)))
    assert [patch.name for patch in plan.components[0].step.patches] == ["0001-a.patch"]
