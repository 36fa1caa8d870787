"""What goes into the keys of a llama.cpp build. Nothing is compiled."""

import pytest

from tests.support import buildkit, buildkit_json

pytestmark = pytest.mark.usefixtures("ready_home")


def keys(*more, arch="gfx908", env=None):
    plan = buildkit_json("llama", "--arch", arch, "--dry-run", "--no-wheels", *more, env=env)
    return {component["name"]: component["key"] for component in plan["components"]}


def changed(*more, **choices):
    usual = keys()
    return {name for name, key in keys(*more, **choices).items() if usual.get(name) != key}


def test_a_second_card_shares_the_host_code():
    assert changed(arch="mi50") == {"pruning", "hip", "runtime", "llama"}


def test_another_release_shares_the_runtime():
    assert {"runtime", "launcher"}.isdisjoint(changed("--ref", "0.3.36"))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--cpu", "native"], {"cpu"}),
        (["--cpu", "ALL"], {"cpu"}),
        (["--runtime", "system"], set()),
        (["-DGGML_CUDA_NO_PEER_COPY=ON"], {"hip"}),
    ],
)
def test_an_option_changes_only_its_own_component(flags, expected):
    assert changed(*flags) - {"source"} == expected | {"llama"}


def test_no_variable_of_the_usual_recipes_has_a_say():
    usual = {"CMAKE_ARGS": "-DX=1", "SOURCE_DATE_EPOCH": "1", "HSA_OVERRIDE_GFX_VERSION": "9.0.0"}
    assert changed(env=usual) == set()


@pytest.mark.parametrize(
    ("flag", "advice"),
    [
        ("-DGGML_NATIVE=ON", "--cpu native"),
        ("-DGGML_HIP=OFF", "needs GGML_HIP=ON"),
        ("--cpu=nativ", "Did you mean native?"),
    ],
)
def test_options_that_would_spoil_the_build_are_refused(flag, advice):
    assert advice in buildkit("llama", "--arch", "gfx908", "--dry-run", flag, status=2).stderr
