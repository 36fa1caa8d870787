import shutil
from pathlib import Path

import pytest

from buildkit.engine import naming
from buildkit.errors import InputError
from buildkit.features.upgrade import by_hand
from buildkit.request import Request
from buildkit.store import entries
from tests.support.stored import stored_build


@pytest.fixture
def key():
    key = stored_build("a")
    by_hand.use(key)
    shutil.copytree(entries.get(key).path, "copy")
    return key


@pytest.mark.parametrize("name", ["default", "DEFAULT", "aaaa", "a" * 20, "copy", "./copy"])
def test_a_profile_a_key_and_a_folder_name_the_same_build(key, name):
    assert naming.build(name).manifest.key == naming.key(name) == key


def test_a_name_of_both_a_profile_and_a_folder(key):
    Path("copy").rename("default")
    assert naming.build("default").profile == "default"
    for named in (naming.build("default", folder_first=True), naming.build("./default")):
        assert named.folder == Path("default").resolve()


@pytest.mark.parametrize("name", ["bbbb", "no/such", "~nobody-at-all/x", "."])
def test_anything_else_is_refused(key, name):
    with pytest.raises(InputError):
        naming.key(name)


def test_a_stored_request_means_the_same_from_any_folder_and_keeps_no_secret():
    Path("tree").mkdir()
    asked = Request("demo", ("mi50",), "tree", patches=(Path("a.patch"),), defines={"A": "1"})
    again = Request.from_json(asked.to_json())
    assert (again.source, again.patches) == (f"{Path.cwd()}/tree", (Path.cwd() / "a.patch",))
    assert (again.arch, again.defines) == (asked.arch, asked.defines)
    assert "secret" not in str(Request("demo", source="https://me:secret@git.test/a").to_json())
