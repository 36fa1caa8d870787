from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from buildkit import config
from buildkit.errors import InputError
from buildkit.support import text

CLEAN = 'arch = ["gfx906", "MI100"]\njobs = 3\ndebian_mirror = "http://mirror.test/débian"\n'


def load(content):
    Path("buildkit.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return config.load()


@given(
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n", " \n"]),
    st.sampled_from(["debian_mirror", "Debian-Mirror", "DEBIAN_MIRROR"]),
)
def test_a_file_as_people_save_it(encoding, line_end, spelling):
    saved = CLEAN.replace("\n", line_end).replace("debian_mirror", spelling).encode(encoding)
    settings = load(saved)
    assert (settings.arch, settings.jobs) == (("gfx906", "MI100"), 3)
    assert settings.debian_mirror == "http://mirror.test/débian"


@given(st.binary(max_size=60))
def test_any_bytes_are_read_or_refused_clearly(content):
    assert "\r" not in text.decode(content)
    try:
        load(content)
    except InputError as error:
        assert "buildkit.toml" in error.cause


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('toolchian = "debian"', "unknown key: toolchian.\nDid you mean toolchain?"),
        ('jobs = "many"', "wrong value for jobs: 'many'"),
        ("jobs = 1\nJOBS = 2", "twice"),
        ("arch = gfx908", "line 1"),
        ("format = 2", "newer buildkit"),
        ("#" * 1_000_001, "limit of 1 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_mistakes_are_named(content, message):
    with pytest.raises(InputError, match=message):
        load(content)


def test_the_cascade(home, monkeypatch):
    assert config.load().jobs is None
    (home / "buildkit.toml").write_text("jobs = 1")
    assert config.load().jobs == 1
    assert load("jobs = 2").jobs == 2
    monkeypatch.setenv("BUILDKIT_JOBS", "3")
    assert config.load().jobs == 3
    monkeypatch.setenv("BUILDKIT_JOBS", "three")
    with pytest.raises(InputError, match="BUILDKIT_JOBS has a wrong value"):
        config.load()
