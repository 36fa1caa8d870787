"""When llama.cpp's kernels are left out, and that the dispatch code never misses them."""

import signal
import subprocess

import pytest

from buildkit.binaries.kernels import kernels
from buildkit.engine import execute
from buildkit.engine.planning import make_plan
from buildkit.request import Request
from buildkit.steps.cmake import CMakeBuild
from buildkit.store import entries
from ci import proofs
from ci.benchmark import sweep

GPU = "ggml/src/ggml-cuda"


def parts(arch="gfx908", **choices):
    plan = make_plan(Request("llama", arch=(arch,), toolchain="debian", wheels=False, **choices))
    return {component.name: component for component in plan.components}


def made(component):
    for part in execute.missing([component]):
        execute.make(part)
    return entries.get(component.key)


def test_plain_takes_no_shortcut(ready_home):
    plain = parts(plain=True)
    assert {type(plain[name].step) for name in ("hip", "cpu", "host")} == {CMakeBuild}
    assert parts().keys() - plain.keys() == {"pruning"}


def test_no_component_keeps_the_compiles_waiting_by_asking_for_every_core(ready_home):
    plan = make_plan(Request("llama", arch=("gfx908",), toolchain="debian"))
    assert [part.name for part in plan.components if part.step.cores is None] == []


@pytest.mark.parametrize(
    ("choices", "pruned"),
    [
        ({"arch": "gfx906"}, True),
        ({"arch": "gfx906,gfx908:xnack-"}, True),
        ({"defines": {"GGML_HIP_GRAPHS": "OFF", "LLAMA_OPENSSL": "OFF"}}, True),
        ({"arch": "gfx90a"}, False),
        ({"arch": "gfx908,gfx1100"}, False),
        ({"defines": {"GGML_HIP_MMQ_MFMA": "OFF"}}, False),
        ({"defines": {"CMAKE_HIP_FLAGS": "-DGGML_HIP_NO_MMQ_MFMA"}}, False),
    ],
)
def test_kernels_are_left_out_only_where_there_is_a_proof(ready_home, choices, pruned):
    assert ("pruning" in parts(**choices)) == pruned


def test_another_version_keeps_all_its_kernels_and_is_told_so(ready_home, monkeypatch, capsys):
    pruning = made(parts(ref="0.3.36")["pruning"])
    assert (pruning.files, "attention kernels" in pruning.notes[0]) == ({}, True)
    monkeypatch.setattr("sys.argv", ["proofs", "--ref", "0.3.36"])
    assert proofs.main() == 1
    assert f"changed {GPU}/fattn.cu" in capsys.readouterr().out


def test_a_second_target_has_the_same_host_code(ready_home):
    first, second = parts(), parts("gfx906")
    assert [first[name].key == second[name].key for name in ("host", "cpu", "hip")] == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("added", "disturbed"),
    [
        ("int edited;", set()),
        ("auto *caller = ggml_cuda_mul_mat_f;", {"mmf.cuh"}),
        ("auto *caller = ggml_cuda_flash_attn_ext_tile;", {"fattn-tile.cuh"}),
        (
            "auto *one = ggml_cuda_mul_mat_q, *two = ggml_cuda_mul_mat_vec_f;",
            {"mmq.cuh", "mmvf.cu"},
        ),
    ],
)
def test_an_edit_costs_only_the_families_that_it_mentions(ready_home, tmp_path, added, disturbed):
    patch = tmp_path / "edit.patch"
    name = f"{GPU}/scale.cu"
    patch.write_text(
        f'--- a/{name}\n+++ b/{name}\n@@ -1 +1,2 @@\n #include "scale.cuh"\n+{added}\n'
    )
    planned = parts(patches=(patch,))
    pruning = made(planned["pruning"])
    families = {"fattn-tile.cuh", "mmf.cuh", "mmq.cuh", "mmvf.cu"}
    laid_over = (path for path in pruning.path.rglob("*") if path.name in families)
    assert {p.name for p in laid_over if "IF_LAUNCHABLE" in p.read_text()} == families - disturbed
    assert bool(pruning.notes) == bool(disturbed)


@pytest.mark.parametrize("macro", ["OTHER", "GGML_CUDA_FORCE_CUBLAS", "GGML_HIP_NO_MMQ_MFMA"])
def test_a_setting_that_changes_the_choice_keeps_every_kernel_wherever_it_was_made(
    ready_home, rocm, macro
):
    planned = parts()
    header = made(planned["pruning"]).path / f"vendor/llama.cpp/{GPU}/launchable.cuh"
    include = made(planned["source"]).path / "vendor/llama.cpp/ggml/include"
    command = [rocm.clang, "-E", "-xc++", f"-D{macro}", f"-I{include}", "-include", header, "-"]
    code = subprocess.check_output(command, input="IF_LAUNCHABLE(mmvf(32)) launch();", text=True)
    assert ("left this kernel out" in code) == (macro == "OTHER")


@pytest.fixture
def dispatch(llama_build, shared_home, rocm, tmp_path, monkeypatch):
    """Runs the shared build's dispatch code as on a card of some target."""
    monkeypatch.setenv("BUILDKIT_HOME", str(shared_home))
    artifact = entries.get(llama_build["key"]).path
    ggml = made(parts()["source"]).path / "vendor/llama.cpp/ggml"
    program = sweep.build(rocm, ggml, artifact, tmp_path)
    return lambda target: sweep.run(program, artifact / "bin/libggml-hip.so", target)


def test_every_kernel_that_the_dispatch_code_asks_for_is_there(dispatch, llama_build):
    result = dispatch("gfx908")
    assert result.ok, result.tail()
    launched = set(result.stdout.splitlines()[:-1])
    library = entries.get(llama_build["key"]).path / "bin/libggml-hip.so"
    assert len(launched) > 1000
    assert launched <= {kernel.name for kernel in kernels(library)}


def test_a_kernel_that_was_left_out_aborts_with_advice(dispatch, llama_arguments):
    if "--plain" in llama_arguments:
        pytest.skip("a plain build leaves nothing out")
    result = dispatch("gfx906")
    assert result.status == -signal.SIGABRT
    assert "buildkit left this kernel out" in result.stderr
