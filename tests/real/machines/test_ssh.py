"""`--on`, against a real sshd."""

import os
import secrets
import signal
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import psutil
import pytest

from buildkit.artifact import contents
from buildkit.errors import RemoteError
from buildkit.features.doctor.examine import look_at
from buildkit.machines.hosts import for_host
from buildkit.support import progress
from tests.support import buildkit, buildkit_json, sshd, toolsets
from tests.support.gpu_hosts import write_kfd_nodes

AWKWARD = ["a b", "$(touch made)", "'\"\\", "*", "", "-n", "{x}", "two\nlines", "größe"]


@pytest.fixture
def box(request, shared_home, tmp_path_factory, monkeypatch):
    tools = toolsets.folder(getattr(request, "param", "gnu"), shared_home)
    with sshd.running(tmp_path_factory.mktemp("box"), tools) as box:
        monkeypatch.setenv("PATH", box.path)
        yield box


@pytest.fixture(params=["here", "there"])
def runner(request):
    """Both kinds must behave alike."""
    return for_host(request.getfixturevalue("box").name if request.param == "there" else None)


def ends_soon(pid_file):
    pid = int(pid_file.read_text())
    for _ in range(100):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.1)
    return False


def sleeper(pid_file):
    return ["sh", "-c", 'echo began; echo $$ > "$0"; exec sleep 120', pid_file]


def has_begun(pid_file):
    return pid_file.exists() and bool(pid_file.read_text())


def test_arguments_and_variables_stay_text(runner):
    script = 'printf "%s|" "$V" "$HOME" "$@"; printf oops >&2; exit 255'
    result = runner.run(["sh", "-c", script, "sh", *AWKWARD], env={"V": "$x; 'y'"}, timeout=30)
    assert result.stdout.split("|")[:-1] == ["$x; 'y'", "", *AWKWARD]
    assert (result.status, result.stderr) == (255, "oops")


def test_no_list_of_processes_shows_a_variable(runner):
    script, token = 'echo "$TOKEN"; /bin/cat /proc/[0-9]*/cmdline', secrets.token_hex()
    assert (
        runner.run(["sh", "-c", script], env={"TOKEN": token}, timeout=30).stdout.count(token) == 1
    )


def test_a_crash_a_hang_and_a_missing_program_are_results(runner, tmp_path):
    def run(command, timeout=30):
        return runner.run(command, timeout=timeout, watch=lambda: False)

    assert run(["sh", "-c", "kill -SEGV $$"]).status == -signal.SIGSEGV
    assert run([tmp_path / "absent"]).status == 127
    hung = run(sleeper(tmp_path / "pid"), timeout=1)
    assert (hung.timed_out, hung.stdout) == (True, "began\n")
    assert ends_soon(tmp_path / "pid")


def test_a_watch_stops_the_program(runner, tmp_path):
    pid = tmp_path / "pid"
    result = runner.run(sleeper(pid), timeout=100, watch=lambda: has_begun(pid))
    assert result.stdout == "began\n"
    assert ends_soon(pid)


def test_files_are_read_and_taken(runner):
    with runner.scratch() as folder:
        (folder / "a b").mkdir()
        (folder / "a b/temp1_input").write_text("45000\n")
        (folder / "logits").write_bytes(bytes(range(256)))
        found = runner.read([f"{folder}/a b/temp*_input", f"{folder}/none*"])
        assert found == {f"{folder}/a b/temp1_input": "45000\n"}
        assert [runner.take(folder / "logits") for _ in "12"] == [bytes(range(256)), b""]
    assert not folder.exists()


def test_detect_lists_the_far_machines_cards(box):
    assert buildkit_json("detect", "--on", box.name)["gpus"] == []
    write_kfd_nodes(box.kfd, *[0] * 9, 90008, 90006, 100306)
    found = buildkit_json("detect", "--on", box.name)
    assert [gpu["arch"] for gpu in found["gpus"]] == ["gfx908", "gfx906", "gfx1036"]
    assert found["targets"] == ["gfx906", "gfx908"]
    assert buildkit_json("detect")["gpus"] == []


@pytest.mark.parametrize("box", ["uutils", "busybox"], indirect=True)
def test_a_box_needs_no_gnu_tools(box, tmp_path):
    write_kfd_nodes(box.kfd, 0, 90008)
    runner = for_host(box.name)
    assert runner.host().targets == ("gfx908",)
    assert runner.own_variables() == {}
    assert look_at(box.name).environment["HOME"] == str(box.folder)
    test_arguments_and_variables_stay_text(runner)
    test_files_are_read_and_taken(runner)
    for test in (
        test_a_crash_a_hang_and_a_missing_program_are_results,
        test_a_watch_stops_the_program,
    ):
        test(runner, Path(tempfile.mkdtemp(dir=tmp_path)))
    test_only_what_is_missing_is_sent(box, Path(tempfile.mkdtemp(dir=tmp_path)))


def test_only_what_is_missing_is_sent(box, tmp_path):
    for number, name in enumerate(filter(None, AWKWARD)):
        (tmp_path / name).write_text(str(number))
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/empty").touch(0o755)
    (tmp_path / "bin/link").symlink_to("empty")
    first = for_host(box.name).place(tmp_path)
    assert contents.describe(first) == contents.describe(tmp_path)
    before = {path: path.stat().st_ino for path in box.objects()}

    (tmp_path / "a b").write_text("changed")
    second = for_host(box.name).place(tmp_path)
    assert contents.describe(second) == contents.describe(tmp_path)
    assert (first / "a b").read_text() == "0"
    assert len(box.objects()) == len(before) + 1
    assert {path: path.stat().st_ino for path in before} == before


def test_the_twelve_newest_copies_are_kept(box, tmp_path):
    runner = for_host(box.name)
    for number in range(13):
        (tmp_path / str(number)).write_text(str(number))
        runner.place(tmp_path / str(number))
    assert {int(path.read_text()) for path in box.objects()} == set(range(1, 13))


def test_a_copy_that_was_removed_is_sent_again(box, tmp_path):
    runner, model = for_host(box.name), tmp_path / "model"
    model.write_text("weights")
    copy = runner.place(model)
    runner.remove_placed([copy.parent.name])
    assert (copy.exists(), list(box.objects())) == (False, [])
    assert runner.place(model).read_text() == "weights"


def test_a_connection_dropped_while_sending_loses_one_file_at_most(box, tmp_path, monkeypatch):
    (tmp_path / "first").write_bytes(b"small")
    (tmp_path / "second").write_bytes(os.urandom(40 * 2**20))

    class DropsHalfway(progress.Listener):
        def step(self, title):
            return nullcontext(lambda done, total: done > total / 2 and box.drop_connections())

    with monkeypatch.context() as patch, pytest.raises(RemoteError, match="was lost"):
        patch.setattr(progress, "_listener", DropsHalfway())
        for_host(box.name).place(tmp_path)
    assert [path.read_bytes() for path in box.objects()] == [b"small"]
    assert contents.describe(for_host(box.name).place(tmp_path)) == contents.describe(tmp_path)


def test_a_connection_dropped_during_a_run_is_no_result_and_leaves_nothing_running(box, tmp_path):
    runner, pid = for_host(box.name), tmp_path / "pid"
    with pytest.raises(RemoteError, match="was lost"):
        runner.run(
            sleeper(pid), timeout=100, watch=lambda: has_begun(pid) and box.drop_connections()
        )
    assert ends_soon(pid)
    assert runner.run(["true"], timeout=30).ok


def test_a_machine_that_is_off_is_a_clear_error(box):
    box.server.kill()
    box.server.wait()
    error = buildkit_json("detect", "--on", box.name, status=RemoteError.exit_code)["error"]
    assert "Connection refused" in error["cause"]


@pytest.mark.parametrize("destination", ["-V", "user@-V", "", "a b", "box;true"])
def test_a_destination_never_becomes_an_option(box, destination):
    assert "not an ssh destination" in buildkit("detect", f"--on={destination}", status=2).stderr
