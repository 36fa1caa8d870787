from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from buildkit.errors import InputError
from buildkit.gpu import targets


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("GFX908", "gfx908"),
        ("mi50", "gfx906"),
        ("MI-60", "gfx906"),
        ("Instinct MI100", "gfx908"),
        ("AMD Radeon™ VII", "gfx906"),
        ("AMD Radeon (TM) Pro VII", "gfx906"),
        ("AMD Instinct MI60 / MI50", "gfx906"),
        ("MI50 32GB", "gfx906"),
        ("Instinct\N{NO-BREAK SPACE}MI100", "gfx908"),
        ("rx7900xtx", "gfx1100"),
        ("RadeonVII", "gfx906"),
        ("instinct_mi100", "gfx908"),
        ("Radeon 8060S Graphics", "gfx1151"),
        ("strix-halo", "gfx1151"),
        ("gfx906:xnack-", "gfx906:xnack-"),
        ("MI210:XNACK-:sramecc+:xnack-", "gfx90a:sramecc+:xnack-"),
        (" gfx908 ;mi50,,'gfx906',\r\n", "gfx906 gfx908"),
        ("gfx906:xnack- RX 7900 XT MI100", "gfx1100 gfx906:xnack- gfx908"),
        ("gfx906:xnack-,gfx906:xnack+", "gfx906:xnack+ gfx906:xnack-"),
        (["mi100", "mi50;mi60"], "gfx906 gfx908"),
    ],
)
def test_what_people_type(typed, meant):
    assert targets.parse(typed) == tuple(meant.split())


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("", "empty"),
        (" ,; ", "empty"),
        ([], "empty"),
        ("gfx980", r"Did you mean gfx908\?"),
        ("gfx9o6", r"Did you mean gfx906\?"),
        ("908", r"Did you mean gfx908\?"),
        ("gfx9088", r"Did you mean gfx908\?"),
        ("mi1000", r"Did you mean Instinct MI100 \(gfx908\)"),
        ("mi10", r"Did you mean Instinct MI100 \(gfx908\)"),
        ("Radeon", "Choose from"),
        ("gfx906 nonsense", "'nonsense' is not"),
        ("gfx1100:xnack-", "It has none"),
        ("gfx900:sramecc+", r"Choose from xnack\+, xnack-"),
        ("gfx906:xnack", "no target feature 'xnack'"),
        ("gfx906:xnack+:xnack-", "both on and off"),
        ("gfx906,gfx906:xnack-", "together"),
        ("gfx906:sramecc+,gfx906:xnack-", "together"),
        ("gfx906 " * 1000, "characters long"),
    ],
)
def test_refusals(typed, message):
    with pytest.raises(InputError, match=message):
        targets.parse(typed)


def test_every_name_in_the_table_means_its_own_processor():
    for row in targets.known().values():
        for name in (row.arch, row.chip, *row.cards):
            assert targets.parse(name) == (row.arch,), name
        assert targets.from_kfd_version(targets.kfd_version(row.arch)) == row.arch


def test_facts_about_a_target():
    ids = ("gfx908", "gfx90a:xnack-", "gfx1201")
    assert [targets.kfd_version(each) for each in ids] == [90008, 90010, 120001]
    toolchains = [targets.info(each).toolchain for each in ("gfx906:xnack-", "gfx1151", "gfx950")]
    assert toolchains == ["debian", "debian-experimental", "amd-pip"]


@given(st.lists(st.sampled_from(list(targets.known())), min_size=1), st.sampled_from(",;\n"))
def test_order_case_and_repeats_do_not_matter(names, separator):
    assert targets.parse(f" {separator}".join(names * 2).upper()) == tuple(sorted(set(names)))


@given(st.lists(st.sampled_from(["gfx906", "mi50", ":xnack-", ":", " ", ",", "/"]) | st.text()))
def test_any_text_is_refused_or_made_canonical(pieces):
    parsed = ("gfx906",)
    with suppress(InputError):
        parsed = targets.parse("".join(pieces))
    assert targets.parse(parsed) == parsed
