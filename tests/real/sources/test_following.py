"""Releases, nightlies and their ages, in a repository that is tagged as llama.cpp's is."""

import shutil

import pytest

from buildkit.engine import age, planning
from buildkit.engine.age import Age
from buildkit.engine.build import Builder
from buildkit.errors import InputError
from buildkit.request import Request
from buildkit.sources.model import Upstream
from buildkit.sources.resolve import resolve
from buildkit.support import files
from tests.support.sources import commit, git

RECIPE = """
from buildkit.recipe import Recipe
from buildkit.sources.model import Upstream

def plan(context):
    return context.plan(None, context.artifact(None, [context.tree()]))

RECIPE = Recipe("copy", "Only the source", Upstream(), plan)
"""


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    """b1 to b4 on four days, with the releases v1.9.0 on b1 and v1.10.0 on b3, then one more."""
    folder = tmp_path / "upstream"
    for number in range(1, 6):
        commit(folder, {"a.c": f"{number}\n"}, date=f"2026-12-0{number}")
        if number < 5:
            git(folder, "tag", f"b{number}")
    git(folder, "tag", "--annotate", "--message", "Release", "v1.9.0", "b1")
    git(folder, "tag", "--annotate", "--message", "Release", "v1.10.0", "b3")
    git(folder, "config", "uploadpack.allowFilter", "true")
    (tmp_path / "copy.py").write_text(RECIPE)
    monkeypatch.setenv("BUILDKIT_RECIPES_FOLDER", str(tmp_path))
    return folder


@pytest.fixture(params=["url", "path"])
def address(request, upstream):
    return upstream.as_uri() if request.param == "url" else str(upstream)


def plan_of(address, ref):
    return planning.make_plan(Request("copy", arch=("gfx908",), source=address, ref=ref))


def test_release_and_nightly_follow_the_tags(upstream, address):
    def versions():
        return [resolve(Upstream(), source=address, ref=r).version for r in ("Release", "nightly")]

    assert versions() == ["v1.10.0", "b4"]
    assert resolve(Upstream(), source=address, ref="release").revision.count == 3
    git(upstream, "tag", "b5")
    git(upstream, "tag", "v1.11.0")
    assert versions() == ["v1.11.0", "b5"]


def test_they_go_to_git_where_latest_is_an_sdist(upstream):
    both = Upstream(sdist="demo", git_url=upstream.as_uri())
    assert resolve(both, ref="release").digest == git(upstream, "rev-parse", "b3")


def test_without_such_tags_a_branch_of_that_name_counts(tmp_path):
    head = commit(tmp_path / "fork", {"a.c": ""})
    git(tmp_path / "fork", "branch", "release")
    assert resolve(Upstream(), source=str(tmp_path / "fork"), ref="release").digest == head
    with pytest.raises(InputError, match="no nightly tag"):
        resolve(Upstream(), source=str(tmp_path / "fork"), ref="nightly")


def test_ages(address):
    release, head = (age.of_plan(plan_of(address, ref)) for ref in ("release", "main"))
    assert (release, head) == (Age("v1.10.0", 3, "2026-12-03"), Age("main", 5, "2026-12-05"))
    assert head.builds_since(release) == 2
    assert release.is_older_than(head)
    assert not head.is_older_than(release)
    assert not head.is_older_than(head)


def test_a_stored_build_keeps_its_age_when_the_host_is_gone(upstream):
    key = Builder().build(plan_of(upstream.as_uri(), "main")).plan.key
    assert age.of_build(key, ask=False) == Age("main", None, "2026-12-05")
    assert age.of_build(key) == Age("main", 5, "2026-12-05")
    shutil.rmtree(upstream)
    assert age.of_build(key, ask=False) == Age("main", 5, "2026-12-05")


def test_offline_the_tags_still_tell(upstream):
    plans = [plan_of(upstream.as_uri(), ref) for ref in ("release", "nightly")]
    shutil.rmtree(upstream)
    assert [age.of_plan(plan) for plan in plans] == [Age("v1.10.0", 3), Age("b4", 4)]


def test_a_pull_request_has_an_age_and_no_address_is_kept(upstream, home):
    age.of_plan(plan_of(upstream.as_uri(), "main"))
    git(upstream, "update-ref", "refs/pull/7/head", commit(upstream, {"b.c": ""}, "2026-12-09"))
    git(upstream, "reset", "--hard", "HEAD~")
    found = age.of_plan(plan_of(upstream.as_uri(), "pull/7/head"))
    assert (found.build_number, found.date) == (6, "2026-12-09")
    kept = files.walk(home / "downloads")
    assert not [path for path in kept if str(upstream).encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("one", "other", "older"),
    [
        (Age("v2.0.0", 3, "2026-12-09"), Age("main", 5, "2026-12-05"), True),
        (Age("a", None, "2026-11-30"), Age("b", 5, "2026-12-05"), True),
        (Age("0.3.9"), Age("0.3.38"), True),
        (Age("0.3.38"), Age("v0.4.0"), False),  # an sdist's number says nothing of a tag's
        (Age("main"), Age("b4", 4), False),
    ],
)
def test_what_decides_the_order(one, other, older):
    assert one.is_older_than(other) == older
