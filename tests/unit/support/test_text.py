import pytest
from hypothesis import given
from hypothesis import strategies as st

from buildkit.support import text

PLAIN = st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@given(PLAIN)
def test_unicode_is_never_second_guessed(encoding, written):
    assert text.decode(written.encode(encoding)) == written


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("written", ["a", "päss", "/home/zoë/señor.gguf\n", "\x1b[31mGrüße"])
def test_what_windows_saves_without_a_mark(encoding, written):
    assert text.decode(written.encode(encoding)) == written
