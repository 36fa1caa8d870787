"""Versions, file names and the install command."""

from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from buildkit.wheels import install, versions

NOON = "2026-03-01T12:00:00+00:00"
digests = st.text("0123456789abcdef", min_size=20, max_size=20) | st.just("0" * 19 + "7")
times = st.datetimes(datetime(2020, 1, 1), datetime(2200, 1, 1), timezones=st.just(UTC))
targets = st.lists(st.sampled_from(["gfx906", "gfx90a:xnack-", "gfx9-4-generic"]), max_size=30)
rest = st.tuples(targets, st.sampled_from(["", "6.4.3", "10.0", "7.02"]), digests, digests)


def test_the_local_version_holds_time_target_rocm_and_key():
    local = versions.local("2026-03-01T14:00:00+02:00", ["gfx908"], "6.4.3", "0a1b", "f" * 64)
    assert local == "20260301120000.gfx908.rocm6.4.3.0a1b.pffffffff"


@given(times, times, rest, rest)
def test_a_later_build_is_an_upgrade_whatever_else_changed(first, second, one, other):
    first, second = sorted(time.isoformat(timespec="seconds") for time in (first, second))
    older, newer = (f"1.0+{versions.local(t, *r)}" for t, r in ((first, one), (second, other)))
    assert Version("1.0") < Version(older)
    assert first == second or Version(older) < Version(newer)


@given(st.text(max_size=12) | st.from_regex(r"v?[0-9]\.0[0-9](-rc1)?(\+x)?", fullmatch=True), rest)
def test_a_name_is_short_enough_and_as_installers_spell_it(upstream, others):
    version = versions.with_local(upstream, versions.local(NOON, *others))
    project = "-".join(["Hip.Buildkit-runtime", *versions.target_words(others[0])])
    name = f"{versions.stem(project, version)}-py3-none-manylinux_2_38_x86_64.whl"
    assert str(parse_wheel_filename(name)[1]) == version
    assert len(f"{name}.metadata") <= 255


@pytest.mark.parametrize(
    ("upstream", "public"),
    [("0.3.38", "0.3.38"), ("v2.1+cu12", "2.1"), ("b6000", "0.0.6000"), ("1234567", "0")],
)
def test_public_versions(upstream, public):
    assert versions.with_local(upstream, "x") == f"{public}+x"


def test_targets_that_differ_are_spelt_differently():
    spelt = versions.target_words(["gfx906", "gfx906:xnack-", "gfx906:xnack+"])
    assert spelt == ["gfx906", "gfx906xnackoff", "gfx906xnackon"]
    many = [f"gfx{number}" for number in range(900, 912)]
    assert versions.target_words(many) != versions.target_words(many[:-1])


@pytest.mark.parametrize(
    ("host", "start"), [((2, 36), ["buildkit", "run", "--"]), ((2, 38), []), ((2, 100), [])]
)
def test_the_install_command_pins_every_wheel(monkeypatch, host, start):
    monkeypatch.setattr(install, "host_glibc", lambda: host)
    wheels = [
        Path("/a b/one_two-1.0+5.k-py3-none-manylinux_2_4_x86_64.whl"),
        Path("/a b/three-2+6-py3-none-any.whl"),
        Path("/c/runtime-6.4+7-py3-none-manylinux_2_38_x86_64.whl"),
    ]
    assert install.install_command(wheels) == [
        *(*start, "python", "-m", "pip", "install"),
        *("--find-links", "/a b", "--find-links", "/c"),
        *("one-two==1.0+5.k", "three==2+6", "runtime==6.4+7"),
    ]
