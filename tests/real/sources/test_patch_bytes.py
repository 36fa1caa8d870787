"""A patch that git made reaches the tree as git would write it."""

import os
import subprocess

from hypothesis import assume, example, given
from hypothesis import strategies as st

from buildkit.sources import patches
from buildkit.sources.patches import Patch

_TEXTS = [b"", b"a", b"b", b"caf\xe9", "█ ö".encode(), b"\xff\xfe", b"a\rb", b"\x0c", b"\x85 "]
_TEXTS += [b"\xef\xbb\xbfa", b"\x1b[31m", "\u2028".encode()]
_lines = st.tuples(st.sampled_from(_TEXTS), st.sampled_from([b"\n", b"\n", b"\r\n"])).map(b"".join)
_files = st.tuples(st.lists(_lines, max_size=12), st.sampled_from(_TEXTS)).map(
    lambda parts: b"".join([*parts[0], parts[1]])
)


def git(folder, *words, **options):
    env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}
    return subprocess.run(["git", *words], cwd=folder, env=env, capture_output=True, **options)


@given(old=_files, new=_files)
@example(old=b"caf\xe9\n", new=b"caf\xe9\n" + "█\n".encode())
@example(old=b"", new=b"@echo off\r\n")
def test_both_write_the_same_bytes(tmp_path, old, new):
    assume(old != new)
    for side, content in {"a": old, "b": new, "git": old, "ours": old}.items():
        (tmp_path / side).mkdir(exist_ok=True)
        (tmp_path / side / "file").write_bytes(content)
    diff = git(tmp_path, "diff", "--no-index", "--no-prefix", "a/file", "b/file").stdout
    git(tmp_path / "git", "apply", input=diff, check=True)
    patches.apply([Patch("p", diff)], tmp_path / "ours")
    assert (tmp_path / "ours/file").read_bytes() == (tmp_path / "git/file").read_bytes() == new
