import random
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from buildkit.binaries import offload
from buildkit.errors import InputError
from tests.support import bundles

CODES = st.dictionaries(
    st.sampled_from(["gfx906", "gfx90a:sramecc+:xnack-", "gfx1100", "gfx10-3-generic"]),
    st.binary(max_size=40) | st.just(random.Random(0).randbytes(70_000)),
)
COMPRESSION = st.none() | st.tuples(st.integers(1, 3), st.integers(0, 1))
ONE = bundles.plain({"gfx906": b"code" * 100})
EVERY_KIND = [
    ONE,
    *(bundles.compressed(ONE, version, method) for version in (1, 2, 3) for method in (0, 1)),
    *(bundles.kpack({"gfx906": b"code"}, zstd) for zstd in (False, True)),
]


def read(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    found = list(offload.code_objects(tmp_path / "file"))
    for code in found:
        assert code.offset is None or data[code.offset :][: code.size] == code.read()
    return [(code.target, code.read()) for code in reversed(found)][::-1]


@given(st.lists(st.tuples(CODES, COMPRESSION, st.sampled_from([0, 1, 5000])), max_size=4))
def test_bundles_of_any_kind_in_a_row(tmp_path, row):
    data, expected = b"", []
    for codes, compression, padding in row:
        bundle = bundles.plain(codes)
        data += bundles.compressed(bundle, *compression) if compression else bundle
        data += bytes(padding)
        expected.append({target: code for target, code in codes.items() if code})
    assert read(tmp_path, data) == [item for codes in expected for item in codes.items()]
    assert offload.bundle_targets(tmp_path / "file") == [set(codes) for codes in expected]


@given(CODES, st.booleans())
def test_kpack_archives(tmp_path, codes, zstd):
    expected = [(target, code) for target, code in codes.items() if code]
    assert read(tmp_path, bundles.kpack(codes, zstd)) == expected


def test_a_bundle_inside_a_code_object_is_not_another_bundle(tmp_path):
    assert read(tmp_path, bundles.plain({"gfx908": ONE})) == [("gfx908", ONE)]


@given(st.sampled_from(EVERY_KIND), st.data())
def test_a_file_cut_short_claims_no_target(tmp_path, whole, data):
    (tmp_path / "file").write_bytes(whole[: data.draw(st.integers(24, len(whole) - 1))])
    with pytest.raises(InputError, match="is damaged"):
        offload.targets(tmp_path / "file")


@settings(max_examples=300)
@given(st.sampled_from(EVERY_KIND), st.integers(0, 200), st.integers(0, 255))
def test_a_changed_byte_is_at_worst_a_clear_error(tmp_path, whole, position, byte):
    changed = bytearray(whole)
    changed[position % len(whole)] = byte
    with suppress(InputError):
        assert len(read(tmp_path, changed)) <= 1


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (bundles.compressed(ONE, 3, 1, stated_size=10**12), "limit of 16 GB"),
        (bundles.compressed(ONE + bytes(10**6), 1, 1, len(ONE)), "more than its stated size"),
        (bundles.compressed(ONE, 4, 1), "Upgrade buildkit"),
    ],
    ids=["stated", "actual", "version"],
)
def test_limits(tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, data)
