import io
import os
import stat
import tarfile
import zipfile
from contextlib import suppress
from pathlib import Path
from tarfile import LNKTYPE, SYMTYPE

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from buildkit.errors import InputError
from buildkit.sources.archive import extract
from buildkit.support import files
from tests.support.sources import read_tree, tar_of, write_tree

MEMBERS = (("top/a b.c", "a"), ("top/src/b.c", "b"), ("top/link", SYMTYPE, "src/b.c"))
TREE = {"a b.c": "a", "src/b.c": "b", "link": "-> src/b.c"}


def zip_of(*members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as bundle:
        for name, *rest in members:
            info = zipfile.ZipInfo(name)
            info.external_attr = (stat.S_IFLNK if len(rest) == 2 else stat.S_IFREG) << 16
            bundle.writestr(info, rest[-1], zipfile.ZIP_DEFLATED)
    return packed.getvalue()


PACKERS = {
    "tar": lambda *members: tar_of(*members, mode="w"),
    "gz": tar_of,
    "bz2": lambda *members: tar_of(*members, mode="w:bz2"),
    "xz": lambda *members: tar_of(*members, mode="w:xz"),
    "zst": lambda *members: zstandard.compress(tar_of(*members, mode="w")),
    "zip": zip_of,
}


@pytest.fixture
def unpack(tmp_path):
    def run(content, **options):
        files.remove(tmp_path / "the tree")
        (tmp_path / "archive").write_bytes(content)
        try:
            extract(tmp_path / "archive", tmp_path / "the tree", **options)
        except InputError:
            assert [path.name for path in tmp_path.iterdir()] == ["archive"]
            raise
        return read_tree(tmp_path / "the tree")

    return run


@pytest.mark.parametrize("kind", PACKERS)
def test_each_format(unpack, kind):
    litter = (("top/.git/HEAD", ""), ("__MACOSX/top/._a", ""), ("._top", ""))
    assert unpack(PACKERS[kind](*MEMBERS, *litter)) == TREE


def test_only_a_single_top_folder_is_stripped(unpack):
    assert unpack(tar_of(("./top/top/a", ""))) == {"top/a": ""}
    assert unpack(tar_of(("top/a", "")), strip_top=False) == {"top/a": ""}
    assert unpack(tar_of(("top/a", ""), ("b", ""))) == {"top/a": "", "b": ""}
    assert unpack(tar_of(("a", ""))) == {"a": ""}
    assert unpack(zip_of(("top\\src\\a", ""))) == {"src/a": ""}


@pytest.mark.parametrize("kind", ["gz", "zip"])
@pytest.mark.parametrize(
    "members",
    [
        [("top/../../out", "")],
        [("top/link", SYMTYPE, "../top/a")],
        [("top/here", SYMTYPE, "."), ("top/link", SYMTYPE, "here/..")],
        [("top/link", SYMTYPE, "."), ("top/link/through", "")],
        [("top/loop", SYMTYPE, "loop")],
        [("top/a/inside-a-file", "")],
    ],
    ids=str,
)
def test_unsafe_members_are_refused(unpack, kind, members):
    with pytest.raises(InputError, match="Refusing"):
        unpack(PACKERS[kind](("top/a", ""), *members))


def test_absolute_paths_devices_and_stray_hard_links_are_refused(unpack, tmp_path):
    for member in [
        (f"{tmp_path}/out", ""),
        ("link", SYMTYPE, str(tmp_path)),
        ("hard", LNKTYPE, "../archive"),
        ("hard", LNKTYPE, "missing"),
        ("pipe", tarfile.FIFOTYPE, ""),
    ]:
        with pytest.raises(InputError, match="Refusing"):
            unpack(tar_of(member))


def test_a_hard_link_becomes_a_copy(unpack, tmp_path):
    assert unpack(tar_of(("top/a", "x"), ("top/b", LNKTYPE, "top/a"))) == {"a": "x", "b": "x"}
    assert (tmp_path / "the tree/b").stat().st_nlink == 1


def test_the_size_limit(unpack, monkeypatch):
    monkeypatch.setenv("BUILDKIT_MAX_SOURCE_MB", "1")
    huge = tarfile.TarInfo("huge")
    huge.size = 10**12
    for content in [
        huge.tobuf(),  # refused on its header alone
        zip_of(("a", "0" * 1_000_001)),
        tar_of(("a", "0" * 600_000), ("b", LNKTYPE, "a")),
        zip_of(*((str(n), "") for n in range(1001))),
    ]:
        with pytest.raises(InputError, match="limit of 1 MB"):
            unpack(content)


def test_what_a_killed_run_left_is_swept(unpack, tmp_path):
    write_tree(tmp_path, {".the tree.1-1.draft/half": ""})
    unpack(tar_of(*MEMBERS))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["archive", "the tree"]


@given(kind=st.sampled_from(list(PACKERS)), share=st.floats(0, 1))
def test_a_cut_archive_never_gives_part_of_a_tree(unpack, kind, share):
    content = PACKERS[kind](*MEMBERS)
    with suppress(InputError):
        assert unpack(content[: int(len(content) * share)]) == TREE


@pytest.mark.parametrize("size", [1024, 1100, 2048])
def test_a_plain_tar_cut_between_members_is_damaged(unpack, size):
    with pytest.raises(InputError, match="damaged"):
        unpack(PACKERS["tar"](*MEMBERS)[:size])


@given(kind=st.sampled_from(list(PACKERS)), at=st.integers(0, 999), byte=st.integers(0, 255))
def test_a_garbled_archive_never_crashes(unpack, kind, at, byte):
    content = bytearray(PACKERS[kind](*MEMBERS))
    content[at % len(content)] = byte
    with suppress(InputError):
        assert unpack(content)


_names = st.lists(st.sampled_from("ab"), min_size=1, max_size=3).map("/".join)
_targets = st.lists(st.sampled_from(["a", "b", "..", "."]), min_size=1, max_size=3).map("/".join)


@given(st.lists(st.tuples(_names, st.just(SYMTYPE), _targets), min_size=1, max_size=3))
def test_no_accepted_link_leads_out(unpack, tmp_path, links):
    with suppress(InputError):
        for name in unpack(tar_of(*links)):
            target = Path(os.path.realpath(tmp_path / "the tree" / name))
            assert target.is_relative_to(tmp_path / "the tree")
