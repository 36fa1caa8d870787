from dataclasses import replace

import pytest

from buildkit.binaries.kernels import Kernel
from buildkit.errors import InputError
from ci.benchmark import kernels, report
from ci.benchmark.bench import Bench, Result
from ci.benchmark.measure import Compile, Cost

KERNEL = Kernel("_ZL9mul_mat_qILi8EEv", "gfx908", 64, 0, 40, 0, 0, 0, 0, 256, 64)
HOST, HIP = Compile("src/a.cpp.o", 2, False), Compile("ggml/a.cu.o", 3, True)


def result(cpu=1, wall=0.1, own=50, compiles=()):
    return Result(Cost(cpu, wall, 900, own), list(compiles))


@pytest.mark.parametrize("figure", ["vgprs", "sgprs", "vgpr_spills", "scratch", "shared_memory"])
def test_a_kernel_that_needs_more_is_worse(figure):
    more = replace(KERNEL, **{figure: getattr(KERNEL, figure) + 1})
    assert list(kernels.compare([KERNEL], [KERNEL, more], [])["worse"]) == [KERNEL.name]
    assert not kernels.compare([more], [KERNEL], [])["worse"]


def test_a_missing_kernel_is_a_fault_if_it_was_launched():
    assert kernels.compare([KERNEL], [], [])["left_out"] == {"mul_mat_q": 1}
    assert kernels.compare([KERNEL], [], [KERNEL.name])["launched_but_missing"] == [KERNEL.name]


@pytest.mark.parametrize(
    ("row", "good", "bad"),
    [
        ("cold", result(cpu=60), result(cpu=61)),
        ("cold", result(own=199), result(own=200)),
        ("warm", result(cpu=3), result(cpu=3.1)),
        ("second-target", result(compiles=[HIP]), result(compiles=[HIP, HOST])),
        ("host-option", result(compiles=[HOST]), result(compiles=[HIP, HOST])),
        ("edit", result(compiles=[HIP]), result(compiles=[HIP, HIP])),
        ("unchanged", result(wall=0.49), result(wall=0.5)),
        ("help", result(wall=0.19), result(wall=0.2)),
    ],
)
def test_each_goal_can_be_met_and_missed(row, good, bad):
    baseline = {"baseline": result(cpu=100, own=500)}
    assert "| NO |" not in report.markdown(baseline | {row: good})
    assert "| NO |" in report.markdown(baseline | {row: bad})


@pytest.mark.parametrize("row", report.KERNEL_ROWS)
@pytest.mark.parametrize(
    "fault", [{"same_launches": False}, {"launched_but_missing": ["k"]}, {"worse": {"k": {}}}]
)
def test_each_fault_of_either_target_misses_a_goal(row, fault):
    facts = kernels.compare([KERNEL], [KERNEL], [KERNEL.name])
    facts |= {"target": "gfx906", "launches": 7, "same_launches": True}
    good = report.markdown({row: Result(facts=facts)})
    assert "| NO |" not in good
    assert "| Launches in the sweep | 7 |" in good
    assert report.markdown({row: Result(facts=facts | fault)}).count("| NO |") == 1


def test_results_are_compared_only_with_their_like(tmp_path):
    bench = Bench(tmp_path, 2, "gfx908", "gfx906")
    bench.save("cold", result(compiles=[HIP]))
    assert bench.load("cold") == result(compiles=[HIP])
    with pytest.raises(InputError, match="--jobs 2"):
        replace(bench, jobs=8).load("cold")
    with pytest.raises(InputError, match="no result for baseline"):
        bench.load("baseline")
