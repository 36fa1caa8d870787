"""Commands, kills and a user's own files in random order. Two rules always hold:

no file of the user's is lost, and every stored entry equals a fresh build of its key.
"""

import itertools
import os
import signal
import sys
import tarfile
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from buildkit.artifact import contents
from buildkit.errors import BuildError, BuildkitError, InputError
from buildkit.store import entries, links
from buildkit.support import files
from tests.support import shout

USERS_FILES = [
    *("out/notes", "out/lib/main", "out/lib/first", "out/lib/second", "out/lib/main.backup"),
    *("build.tar", "build.tar.backup", "index/notes"),
    *("home/work/thesis/draft", "home/logs/train.log", "home/builds/house.json"),
]
_CHANGES_ON_DISK = {"os.rename", "os.remove", "os.rmdir", "os.link", "os.symlink", "os.chmod"}
sources = st.sampled_from(sorted(shout.SOURCES))
exports = st.sampled_from([(), ("--out", "out"), ("--tar", "build.tar")])
moments = st.none() | st.integers(0, 40)


def fresh_builds():
    """What each entry holds, and each source's key, from a home where nothing else happened."""
    keys = {source: shout.build(source)["key"] for source in shout.SOURCES}
    return {key: contents.describe(entries.get(key).path) for key in entries.stored_keys()}, keys


def killed(words, moment):
    """Whether `kill -9` hit a command, just before one of its changes to the disk."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status != 0
    changes, status = itertools.count(), 1

    def watch(event, _):
        if event in _CHANGES_ON_DISK and next(changes) == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.addaudithook(watch)
        with suppress(BuildkitError):
            shout.command(*words)
        status = 0
    finally:
        os._exit(status)


class Household(RuleBasedStateMachine):
    def __init__(self, top, fresh, keys):
        super().__init__()
        self.top, self.fresh, self.keys = top, fresh, keys
        self.folder = Path(tempfile.mkdtemp(dir=top))
        os.chdir(self.folder)
        os.environ["BUILDKIT_HOME"] = str(self.folder / "home")
        self.texts = (f"the user's text {number}".encode() for number in itertools.count())
        self.users, self.damaged = set(), set()
        self.save_a_file("home/work/thesis/first")

    def run(self, words, moment):
        """The command's JSON, or None if it was killed."""
        if moment is None:
            return shout.command(*words)
        killed(words, moment)
        return None

    @rule(source=sources, export=exports, moment=moments)
    def build(self, source, export, moment):
        try:
            built = self.run(shout.building(self.top / source, *export), moment)
        except InputError:
            assert "--out" in export
            assert not Path("out/manifest.json").exists()  # a folder of the user's own
            return
        if built:
            expected = self.fresh[self.keys[source]]
            assert contents.differences(Path(built["path"]), expected) == []
            if built["tar"]:
                with tarfile.open(built["tar"]) as tar:
                    assert {name.partition("/")[2] for name in tar.getnames()} == set(expected)

    @rule(source=sources, tamper=st.sampled_from([None, "edit", "add", "delete"]))
    def fail_and_look_into_the_kept_tree(self, source, tamper):
        with patch.dict(os.environ, SHOUT_FAILS="1"), suppress(BuildError):
            shout.build(self.top / source)
        for kept in Path("home/work").glob("*/src"):
            if tamper == "delete":
                (kept / "main").unlink(missing_ok=True)
            elif tamper:
                (kept / ("main" if tamper == "edit" else "new")).write_text("an experiment")

    @rule(source=sources, moment=moments)
    def use(self, source, moment):
        if entries.whole(self.keys[source]):
            self.run(["use", self.keys[source]], moment)

    @rule(days=st.sampled_from([0, 30]), moment=moments)
    def collect(self, days, moment):
        in_use = links.read("default").current
        was_there = in_use in entries.stored_keys()
        self.run(["cache", "gc", "--older-than", days], moment)
        assert (in_use in entries.stored_keys()) == was_there

    @rule(moment=moments)
    def index(self, moment):
        try:
            made = self.run(["index", "build", "index"], moment)
        except InputError:
            assert not Path("index/buildkit-index.json").exists()  # a folder of the user's own
            return
        for offer in made["targets"].get("gfx908", {"offers": []})["offers"] if made else ():
            assert all(Path("index/gfx908/files", name).exists() for name in offer["wheels"])

    @rule(name=st.sampled_from(USERS_FILES))
    def save_a_file(self, name):
        path, text = Path(name), next(self.texts)
        if path.exists():
            self.users.discard(path.read_bytes())
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text)
        self.users.add(text)

    @rule(source=sources)
    def write_into_the_store(self, source):
        if entry := entries.get(self.keys[source]):
            path = entry.path / "lib/main"
            path.chmod(0o644)
            path.write_text("BAD")
            self.damaged.add(path.stat().st_ino)

    @invariant()
    def no_file_of_the_users_is_lost(self):
        assert self.users <= {p.read_bytes() for p in files.walk(self.folder) if p.is_file()}

    @invariant()
    def every_stored_entry_equals_a_fresh_build(self):
        for key in entries.stored_keys():
            folder = entries.folder(key) / "files"
            if contents.describe(folder) != self.fresh[key]:
                assert (folder / "lib/main").stat().st_ino in self.damaged
                assert (folder / "lib/main").read_text() == "BAD"
                assert not entries.whole(key)

    def teardown(self):
        os.chdir(self.top)
        files.remove(self.folder)


def test_the_two_rules_hold(monkeypatch):
    shout.set_up(monkeypatch)
    top, (fresh, keys) = Path.cwd(), fresh_builds()
    run_state_machine_as_test(
        lambda: Household(top, fresh, keys),
        settings=settings(max_examples=15, stateful_step_count=25),
    )


def test_they_hold_when_a_command_is_killed_later_and_later(monkeypatch):
    shout.set_up(monkeypatch)
    house = Household(Path.cwd(), *fresh_builds())
    house.build("one", ("--out", "out"), None)
    house.save_a_file("out/lib/main")
    house.save_a_file("build.tar")
    for words in (
        shout.building(house.top / "two", "--out", "out", "--tar", "build.tar"),
        ["index", "build", "index"],
        ["cache", "gc", "--older-than", 0],
    ):
        for _ in itertools.takewhile(partial(killed, words), itertools.count()):
            house.no_file_of_the_users_is_lost()
            house.every_stored_entry_equals_a_fresh_build()
    assert entries.stored_keys() == []
    left = {str(path) for top in ("out", "index") for path in files.walk(Path(top))}
    assert {name for name in left if "backup" in name or "draft" in name} == {"out/lib/main.backup"}
