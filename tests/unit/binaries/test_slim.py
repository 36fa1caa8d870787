"""Slimming bundles of every kind. tests/real/wheels has it on the compiler's own."""

import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from buildkit.binaries import offload, slim
from buildkit.errors import InputError
from tests.support import bundles

TARGETS = ["gfx906", "gfx908", "gfx908:xnack-", "gfx90a", "gfx9-generic"]
KEPT = {"gfx908", "gfx908:xnack-", "gfx9-generic"}
codes = st.dictionaries(st.sampled_from(TARGETS), st.binary(min_size=1), min_size=1)


def library(fatbin):
    """The least ELF file with this .hip_fatbin section."""
    names = b"\0.hip_fatbin\0.shstrtab\0"
    end = 64 + len(fatbin)
    header = struct.pack(
        "<4sBB10xHH20xQ10xHHH", b"\x7fELF", 2, 1, 3, 62, end + len(names), 64, 3, 2
    )
    rows = [(0, 0, 0, 0), (1, 1, 64, len(fatbin)), (13, 3, end, len(names))]
    return header + fatbin + names + b"".join(struct.pack("<II16xQQ24x", *row) for row in rows)


def slimmed(folder, fatbin):
    (folder / "full").write_bytes(library(fatbin))
    slim.write(folder / "full", folder / "slim", ["gfx908"])
    return folder / "slim"


def contents(path):
    return [(code.target, code.read()) for code in offload.code_objects(path)]


@given(st.lists(st.tuples(codes, st.integers(0, 5000)), min_size=1, max_size=4))
def test_only_other_targets_go_and_nothing_moves(tmp_path, parts):
    fatbin = b"".join(bundles.plain(each) + bytes(padding) for each, padding in parts)
    path = slimmed(tmp_path, fatbin)

    assert contents(path) == [pair for pair in contents(tmp_path / "full") if pair[0] in KEPT]
    after, start = path.read_bytes(), 64
    assert after == library(after[64 : 64 + len(fatbin)])
    for each, padding in parts:
        assert after.startswith(b"__CLANG_OFFLOAD_BUNDLE__", start)
        start += len(bundles.plain(each)) + padding


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_compressed_bundle_is_slimmed_or_else_left_whole(tmp_path, version):
    both = {"gfx906": bytes(range(256)), "gfx908": b"ours"}
    path = slimmed(tmp_path, bundles.compressed(bundles.plain(both), version, 1))
    assert dict(contents(path)) == ({"gfx908": b"ours"} if version == 3 else both)
    assert slim.has_others(path, ["gfx908"]) == (version != 3)


@given(codes, st.data())
def test_a_damaged_bundle_gets_an_error_or_stays_within_its_section(tmp_path, each, data):
    fatbin = bytearray(bundles.plain(each))
    fatbin[data.draw(st.integers(0, len(fatbin) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        after = slimmed(tmp_path, bytes(fatbin)).read_bytes()
    except InputError:
        return
    assert after == library(after[64 : 64 + len(fatbin)])
