"""Copies, keys and repairs, on a recipe that needs no compiler."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

from buildkit.artifact import export
from buildkit.errors import InputError, StoreError
from buildkit.store import entries
from tests.support import CHECKOUT, COMMAND, shout
from tests.support.shout import build, command
from tests.support.sources import read_tree


@pytest.fixture(autouse=True)
def recipe(monkeypatch):
    shout.set_up(monkeypatch)


def decay(path):
    """One byte changes, and neither the size nor the date does."""
    before = path.stat()
    path.chmod(0o644)
    path.write_bytes(b"?" + path.read_bytes()[1:])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns - 10**9))


def test_out_replaces_our_files_and_keeps_the_users():
    build("one", "--out", "out")
    Path("out/lib/same").write_text("edited")
    Path("out/lib/second").write_text("added")
    build("two", "--out", "out")
    ours = {name: text.upper() for name, text in shout.SOURCES["two"].items()}
    assert read_tree(Path("out/lib")) == ours | {"same.backup": "edited", "second.backup": "added"}


def test_out_leaves_another_recipes_copy_alone():
    build("one", "--out", "out")
    with pytest.raises(InputError, match="holds a build of shout"):
        command("llama", "--arch", "gfx908", "--out", "out")


def test_out_at_a_profiles_link_is_refused(home):
    command("use", build("one")["key"])
    with pytest.raises(InputError, match="inside buildkit's store"):
        build("two", "--out", home / "profiles/default/current")


def test_copies_inside_the_source_keep_the_key():
    first, again = (build("one", "--out", "one/dist", "--tar", "one/a.tgz") for _ in range(2))
    assert (again["key"], again["cached"]) == (first["key"], True)


def test_a_tarball_on_standard_output_is_all_that_is_there():
    words = [*COMMAND, *shout.building("one", "--tar", "/dev/stdout")]
    env = os.environ | {"PYTHONPATH": str(CHECKOUT)}
    piped = subprocess.run(words, env=env, capture_output=True, check=True).stdout
    assert piped == Path(build("one", "--tar", "a.tar")["tar"]).read_bytes()
    assert len(tarfile.TarFile(fileobj=io.BytesIO(piped)).getnames()) == 4


def test_a_changed_byte_never_leaves_and_is_repaired():
    stored = Path(build("one")["path"])
    decay(stored / "lib/main")
    for copy, place in ((export.to_folder, "out"), (export.to_tar, "a.tar")):
        with pytest.raises(StoreError, match="lib/main has changed"):
            copy(stored, Path(place))
    assert build("one", "--out", "out")["cached"] is False
    assert Path("out/lib/main").read_text() == "ONE"


@pytest.mark.parametrize("victim", ["lib/main", "manifest.json", "source"])
def test_a_build_in_use_is_repaired_where_it_stands(home, victim):
    key = build("one")["key"]
    command("use", key)
    tree = next(e for e in map(entries.get, entries.stored_keys()) if e.name == "source")
    decay(tree.path / "main" if victim == "source" else entries.get(key).path / victim)
    assert command("cache", "verify", "--repair")["repaired"] != []
    assert command("cache", "verify")["damaged"] == {}
    assert (home / "profiles/default/current/lib/main").read_text() == "ONE"


def test_the_code_of_a_users_step_is_in_the_key_and_its_comments_are_not():
    recipe, helper = Path("recipes/shout.py"), Path("recipes/_helper.py")
    recipe.write_text(f"{recipe.read_text()}\ndef later():\n    from ._helper import VOLUME\n")
    helper.write_text("VOLUME = 0\n")
    keys = [build("one", "--dry-run")["key"]]
    for path, old, new in [
        (recipe, "# or else", "# Otherwise"),
        (recipe, ".upper()", ".lower()"),
        (helper, "0", "11"),
    ]:
        path.write_text(path.read_text().replace(old, new))
        keys.append(build("one", "--dry-run")["key"])
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3
