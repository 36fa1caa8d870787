import json
from datetime import timedelta

import pytest

from buildkit.errors import InputError, StoreError
from buildkit.store import builds, entries, upkeep
from buildkit.support import files
from buildkit.support import home as buildkit_home
from tests.support.sources import write_tree

SOURCE, OLD, NEW = (letter * entries.KEY_LENGTH for letter in "abc")


def add(key, needs=()):
    draft = buildkit_home.folder("work", key)
    (draft / "files").mkdir()
    (draft / "files/data").write_text(key)
    return entries.add(draft, key=key, name="part", inputs={}, needs=[*needs], facts={}, notes=[])


@pytest.fixture
def two_builds(home):
    """Two builds of one source, of which one was last used long ago."""
    add(SOURCE)
    for key in (OLD, NEW):
        add(key, [SOURCE])
        builds.record(key, "tiny", "1", ["gfx908"], [])
    record = home / f"builds/{OLD}.json"
    long_ago = {"last_used": "2020-01-01T00:00:00+00:00"}
    record.write_text(json.dumps(json.loads(record.read_text()) | long_ago))


def overwrite(path, content):
    path.chmod(0o644)
    path.write_text(content)


def test_an_entry_reads_back_as_it_was_added():
    entry = add(SOURCE)
    assert entries.whole(SOURCE) == entry
    assert (entry.path / "data").stat().st_mode & 0o222 == 0


def test_a_file_cut_short_makes_an_entry_absent():
    overwrite(add(SOURCE).path / "data", "a")
    assert entries.whole(SOURCE) is None


def test_verify_finds_a_change_of_the_same_size():
    add(NEW)
    overwrite(add(SOURCE).path / "data", OLD)
    assert upkeep.verify(entries.stored_keys()) == {SOURCE: ["data has changed"]}


def test_gc_keeps_what_a_recent_build_needs(two_builds):
    assert upkeep.collect(timedelta(days=30), dry_run=True).keys == [OLD]
    assert entries.stored_keys() == [SOURCE, OLD, NEW]
    assert upkeep.collect(timedelta(days=30)).freed_bytes > 0
    assert entries.stored_keys() == [SOURCE, NEW]
    assert [build.key for build in builds.all_builds()] == [NEW]


def test_gc_keeps_the_parts_of_an_unfinished_build():
    add(SOURCE)
    assert upkeep.collect(timedelta(days=30)).keys == []
    assert upkeep.collect(timedelta(0)).keys == [SOURCE]


def test_nothing_removes_what_a_profile_points_to(two_builds):
    (buildkit_home.folder("profiles", "main") / "previous").symlink_to(entries.get(OLD).path)
    assert upkeep.collect(timedelta(0)).keys == [NEW]
    with pytest.raises(InputError, match="profile"):
        upkeep.remove(SOURCE)


def test_removing_an_entry_takes_what_was_made_from_it(two_builds):
    assert upkeep.remove(SOURCE).keys == [SOURCE, OLD, NEW]


def test_a_key_may_be_shortened(two_builds):
    assert entries.full_key("BBBB") == OLD
    with pytest.raises(InputError, match="cache list"):
        entries.full_key("../x")


def test_a_store_from_a_newer_buildkit_is_left_alone(home):
    add(SOURCE)
    (home / "store/format.json").write_text('{"format": 2}')
    with pytest.raises(StoreError, match="newer buildkit"):
        upkeep.collect(timedelta(0))
    assert (home / "store" / SOURCE / "files/data").exists()


def test_gc_takes_only_its_own_scratch_files(home):
    ours = [f"work/hip-{OLD}/src/a.c", f"logs/hip-{OLD}.log", f"downloads/archives/{'a' * 64}"]
    theirs = ["work/thesis/one.tex", "logs/train.log", "downloads/archives/photos.zip"]
    write_tree(home, dict.fromkeys([*ours, *theirs], ""))
    assert len(upkeep.collect(timedelta(0)).leftovers) == len(ours)
    assert [name for name in (*ours, *theirs) if (home / name).exists()] == theirs


def test_a_gc_that_is_cut_short_leaves_no_half_entry(two_builds, monkeypatch):
    def cut_short(path):
        if path.exists():
            (path / "files/data").unlink()
            raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(files, "remove", cut_short)
        upkeep.collect(timedelta(days=30))
    assert upkeep.verify(entries.stored_keys()) == {}
    assert len(upkeep.collect(timedelta(days=30)).leftovers) == 1
