from contextlib import suppress

import pytest
from buildkit_recipes.bitsandbytes.checks import bound_names
from hypothesis import given
from hypothesis import strategies as st

from buildkit.errors import InputError
from buildkit.torch.fit import hip_of, parse_release

NUMBER = st.integers(0, 99)
SPELLINGS = ["{}", "{}.4", " {}.0\n", "rocm{}", "ROCm {}", "2.9.1+rocm{}", "{}.42134-a9a80e791"]


@given(NUMBER, NUMBER, st.sampled_from([*SPELLINGS, "2.13.0+rocm{}.0a20260728", "rocm-{}", "v{}"]))
def test_a_release_is_read_as_people_write_it(major, minor, spelling):
    assert parse_release(spelling.format(f"{major}.{minor}")) == f"{major}.{minor}"


@given(st.text())
def test_any_text_is_a_release_or_is_refused(text):
    with suppress(InputError):
        assert parse_release(parse_release(text)) == parse_release(text)


@pytest.mark.parametrize(
    "text", ["6", "63", "latest", "2.9.1+cu128", "6.3; ls", "6.314", "9" * 9999]
)
def test_what_is_no_release_is_refused(text):
    with pytest.raises(InputError, match="not a ROCm version"):
        parse_release(text)


def test_hip_has_its_own_numbers_from_rocm_10():
    assert [hip_of(release) for release in ("6.3", "7.14", "10.0")] == ["6.3", "7.14", "7.15"]
    with pytest.raises(InputError, match=r"torch\.version\.hip"):
        hip_of("42.0")


def test_every_way_of_binding_a_function_counts():
    module = b"""
_setup_ctypes([f"c{a}_{b}" for a in ("x", "y") for b in ("fp16",)] + ["cz"], [ct.c_void_p])
def f(): return lib.cigemm(other.cnot), lib.compiled_with_cuda, elementwise_func("fill", 0)
"""
    assert bound_names(module) == {"cx_fp16", "cy_fp16", "cz", "cigemm", "cfill_fp32"}
