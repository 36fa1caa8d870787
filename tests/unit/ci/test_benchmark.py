from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from buildkit.binaries.kernels import Kernel
from buildkit.errors import InputError
from ci.benchmark import kernels, replay, report, shortcuts
from ci.benchmark.bench import Bench, Result
from ci.benchmark.measure import Compile, Cost
from ci.benchmark.replay import Task

KERNEL = Kernel("_ZL9mul_mat_qILi8EEv", "gfx908", 64, 0, 40, 0, 0, 0, 0, 256, 64)
HOST, HIP = Compile("src/a.cpp.o", 2, False), Compile("ggml/a.cu.o", 3, True)


def markdown(results):
    return report.markdown(results, jobs=2)


def result(cpu=1, wall=0.1, own=50, compiles=(), web_ui=0):
    return Result(Cost(cpu, wall, 900, own), list(compiles), {"days": {}}, [], web_ui)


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
        ("cold", result(cpu=40), result(cpu=41)),
        ("cold", result(cpu=30, web_ui=10), result(cpu=30, web_ui=11)),
        ("other", result(cpu=120), result(cpu=121)),
        ("days", result(cpu=32), result(cpu=33)),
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
    baseline |= {"baseline-other": result(cpu=200), "baseline-days": result(cpu=80)}
    assert "| NO |" not in markdown(baseline | {row: good})
    assert "| NO |" in markdown(baseline | {row: bad})


def test_a_shortcut_must_save_a_twentieth_cold_or_on_the_days():
    sample = {shortcuts.ALL_ON: 10, shortcuts.GENERATED_CODE: 9, "Batches": 11, "Other": 10.4}
    results = {"shortcuts": Result(facts={"host": sample})}
    results["cold"] = result(cpu=100, compiles=[replace(HOST, cpu_s=60), HIP])
    results["other"] = result(cpu=100, compiles=[replace(HOST, cpu_s=20)])
    results["days"] = result(cpu=40, compiles=[HOST, HOST])
    text = markdown(results)
    assert "| Batches, host files | 6.0% | 10.0% |" in text
    assert "| Generated code is cached, host files | -6.0% | 80.0% |" in text
    assert [goal.text[:5] for goal in report.goals(results) if not goal.met] == ["Other"]
    results["shortcuts"].facts["hip"] = {shortcuts.ALL_ON: 10, "Other": 20}  # 3% more, when cold
    assert all(goal.met for goal in report.goals(results))


@pytest.mark.parametrize("row", report.KERNEL_ROWS)
@pytest.mark.parametrize(
    "fault", [{"same_launches": False}, {"launched_but_missing": ["k"]}, {"worse": {"k": {}}}]
)
def test_each_fault_of_either_target_misses_a_goal(row, fault):
    facts = kernels.compare([KERNEL], [KERNEL], [KERNEL.name])
    facts |= {"target": "gfx906", "launches": 7, "same_launches": True}
    good = markdown({row: Result(facts=facts)})
    assert "| NO |" not in good
    assert "| Launches in the sweep | 7 |" in good
    assert markdown({row: Result(facts=facts | fault)}).count("| NO |") == 1


def test_results_are_compared_only_with_their_like(tmp_path):
    bench = Bench(tmp_path, 2, "gfx908", "gfx906")
    bench.save("cold", result(compiles=[HIP]))
    assert bench.load("cold") == result(compiles=[HIP])
    with pytest.raises(InputError, match="--jobs 2"):
        replace(bench, jobs=8).load("cold")
    with pytest.raises(InputError, match="no result for baseline"):
        bench.load("baseline")


@pytest.mark.parametrize(("cores", "seconds"), [(1, 23), (2, 13), (32, 13)])
def test_a_replay_starts_the_most_urgent_and_keeps_to_the_dependencies(cores, seconds):
    compiles = [Task(name, 5, ["configure"]) for name in "ab"]
    compiles.append(Task("long", 10, ["configure"], urgency=1))
    tasks = [Task("configure", 1), *compiles, Task("link", 2, ["a", "b", "long"])]
    assert replay.wall_seconds(tasks, cores) == seconds


@given(st.lists(st.integers(1, 50), min_size=1), st.integers(1, 8))
def test_a_replay_lies_within_the_bounds_of_any_busy_schedule(lengths, cores):
    found = replay.wall_seconds([Task(str(n), length) for n, length in enumerate(lengths)], cores)
    assert max(*lengths, sum(lengths) / cores) <= found <= sum(lengths) / cores + max(lengths)


def test_a_replay_refuses_tasks_that_cannot_end():
    with pytest.raises(ValueError, match="link waits"):
        replay.wall_seconds([Task("a", 1), Task("link", 1, ["a", "gone"])], 2)


def test_one_long_file_misses_the_wall_goal_of_its_own_card_alone():
    def side(seconds):
        return Result(Cost(seconds, 1, 1, 1), tasks=[Task("a.cu.o", seconds)])

    results = {"baseline": side(100), "cold": side(40)}
    results |= {"baseline-second": side(50), "second-target": side(30)}
    (missed,) = (goal for goal in report.goals(results) if not goal.met)
    assert ("second card, simulated on 16" in missed.text, missed.found) == (True, "0.600")
