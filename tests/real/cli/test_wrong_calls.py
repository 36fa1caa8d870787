"""A slip on the command line gets its cause and exit code 2, as JSON too."""

from pathlib import Path

import pytest

from tests.support import buildkit, buildkit_json


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("llama --no-such-flag", "No such option"),
        ("cache gc --older-than soon", "--older-than"),
        ("index build", "Missing argument"),
        ("llama --arch gfx908 --out ~builds/llama", "the user builds"),
        ("llama --arch gfx908 --patch loop", "loops"),
        ("index build loop/wheels", "loops"),
    ],
)
def test_it_is_an_input_error(words, cause):
    Path("loop").symlink_to("loop")
    error = buildkit_json(*words.split(), status=2)["error"]
    assert error["kind"] == "input"
    assert cause in error["cause"]


def test_without_json_the_usage_goes_to_standard_error():
    result = buildkit("cache", "gc", "--sooner", status=2)
    assert (result.stdout, "Usage: buildkit cache gc" in result.stderr) == ("", True)


def test_a_python_that_cannot_be_started():
    Path("python").write_bytes(b"\0 for another machine")
    Path("python").chmod(0o755)
    words = ("bitsandbytes", "--arch", "gfx908", "--python", "./python", "--source", "project")
    Path("project").mkdir()
    Path("project/setup.py").touch()
    assert "Exec format error" in buildkit_json(*words, status=2)["error"]["cause"]
