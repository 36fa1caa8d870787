import os
import stat
from pathlib import Path

import pytest

from buildkit.errors import InputError
from buildkit.support import destinations, files, paths, progress


@pytest.fixture
def said(monkeypatch):
    lines = []
    monkeypatch.setattr(progress, "warn", lines.append)
    return lines


def texts(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_our_own_output_is_replaced_without_a_word(tmp_path, said):
    for text in ("first", "second", "third"):
        destinations.write_text(tmp_path / "out", text)
    assert (texts(tmp_path), said) == ({"out": "third"}, [])


def test_anything_else_is_kept_and_no_backup_replaces_another(tmp_path, said):
    for mine in ("mine", "edited"):
        (tmp_path / "out").write_text(mine)
        destinations.write_text(tmp_path / "out", "ours")
    assert texts(tmp_path) == {"out": "ours", "out.backup": "mine", "out.backup-2": "edited"}
    assert "kept as out.backup-2" in said[1]


def test_a_private_file_stays_private(tmp_path):
    (tmp_path / "out").touch(0o600)
    destinations.write_text(tmp_path / "out", "ours")
    assert stat.S_IMODE((tmp_path / "out").stat().st_mode) == 0o600


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "real").write_text("mine")
    Path("link").symlink_to(tmp_path / "real")
    destinations.write_text(Path("link"), "ours")
    assert Path("link").is_symlink()
    assert texts(tmp_path) == {"real": "ours", "real.backup": "mine"}


def test_a_pipe_is_written_through():
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    destinations.write_text(Path("pipe"), "ours")
    assert (os.read(reader, 9), Path("pipe").is_fifo()) == (b"ours", True)
    os.close(reader)


def test_a_redirected_output_goes_on_where_it_is(tmp_path):
    with (tmp_path / "log").open("wb", buffering=0) as log:
        Path("stdout").symlink_to(f"/dev/fd/{log.fileno()}")
        log.write(b"before ")
        destinations.write_text(Path("stdout"), "ours")
        log.write(b" after")
    assert texts(tmp_path) == {"log": "before ours after"}


def test_nothing_shows_while_it_is_written_or_after_a_failure(tmp_path):
    (tmp_path / "out").write_text("mine")
    with (
        pytest.raises(InputError, match=r"Cannot write \S+/out: No space left(.|\n)*that disk"),
        destinations.writing(tmp_path / "out") as sink,
    ):
        sink.write(b"half")
        assert texts(tmp_path) == {"out": "mine"}
        raise OSError(28, "No space left on device")
    assert texts(tmp_path) == {"out": "mine"}


def test_only_the_drafts_of_dead_runs_are_swept(tmp_path):
    kept = {".essay.draft", ".essay.1-2.draft", f".b.tar.{os.getpid()}-140737353971520.draft"}
    for name in (*kept, ".a.tar.4194305-140737353971520.draft"):  # above the highest process id
        (tmp_path / name).touch()
    destinations.write_text(tmp_path / "out", "ours")
    assert set(texts(tmp_path)) == {"out", *kept}


def test_the_store_is_no_destination(home):
    files.write_json(home / "store/key/files/manifest.json", {})
    Path("current").symlink_to(home / "store/key/files")
    for check, path in [
        (destinations.check_folder, "current"),
        (destinations.check_folder, "current/new"),
        (destinations.check_file, "current/manifest.json"),
    ]:
        with pytest.raises(InputError, match="inside buildkit's store"):
            check(Path(path))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("~models/a.gguf", "Did you mean ~/models/a.gguf"),
        ("loop", "loops"),
        ("loop/a.gguf", "loops"),
        ("a" * 300, "too long"),
        ("a\0b", "cannot be a path"),
    ],
)
def test_a_slip_in_a_path_is_named(text, complaint):
    Path("loop").symlink_to("loop")
    with pytest.raises(InputError, match=complaint):
        paths.typed(text)


def test_a_path_may_start_at_home_or_have_a_tilde_in_its_name(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    Path("~old").mkdir()
    assert paths.typed("~/new") == Path("/home/me/new")
    assert paths.typed("~old/new") == Path("~old/new")
