"""Batches, with the real CMake, compiler and ccache."""

import subprocess
from contextlib import contextmanager

import pytest

from buildkit.binaries.kernels import kernels
from buildkit.engine import execute
from buildkit.errors import BuildError
from buildkit.plan import Component
from buildkit.sources.model import Upstream
from buildkit.sources.resolve import resolve
from buildkit.steps.batched_cmake import BatchedBuild
from buildkit.steps.batches import Rule
from buildkit.steps.tree import PatchedTree
from buildkit.support import progress
from buildkit.toolchain.choose import choose
from ci.benchmark.measure import CompileLog
from tests.support import TINY_PROJECT

RULES = (Rule("ab", r"lib/[ab]\.cpp", 1), Rule("cd", r"lib/[cd]\.cpp", 1))
PROJECT = {
    "CMakeLists.txt": "cmake_minimum_required(VERSION 3.14)\nproject(s CXX)\nadd_subdirectory(lib)",
    "lib/CMakeLists.txt": "add_executable(sum main.cpp a.cpp b.cpp c.cpp d.cpp)",
    "lib/main.cpp": "int a(), b(), c(), d();\nint main() { return a() + b() + c() + d(); }",
    "lib/one.h": "static int one() { return 1; }",
    "lib/a.cpp": '#include "one.h"\n#define LOUD\nint a() { return one(); }',
    "lib/b.cpp": '#include "one.h"\n#ifdef LOUD\n#error\n#endif\nint b() { return 2 * one(); }',
    "lib/c.cpp": "int c() { return 4; }",
    "lib/d.cpp": "int d() { return 8; }",
}


class Recorder(progress.Listener):
    def __init__(self):
        self.notes, self.shares = [], []

    def note(self, message):
        self.notes.append(message)

    @contextmanager
    def step(self, title):
        yield lambda done, total: self.shares.append(done / total)


@pytest.fixture
def heard(monkeypatch):
    monkeypatch.setattr(progress, "_listener", recorder := Recorder())
    return recorder


@pytest.fixture
def compiled(ready_home, tmp_path):
    """Gives the names of the objects that ccache lacked, in the order that they were finished."""
    log = CompileLog(tmp_path)
    (ready_home / "ccache").mkdir()
    (ready_home / "ccache/ccache.conf").write_text(f"prefix_command = {log.launcher}\n")
    return lambda: [one.output.rpartition("/")[2] for one in log.compiles()]


def build(folder, **fields):
    tree = Component("source", PatchedTree(resolve(Upstream(), source=str(folder))))
    step = BatchedBuild(tree, choose("debian", ("gfx908",)), {}, **fields)
    return [execute.make(part, 1) for part in execute.missing([Component("built", step)])][-1]


def build_sum(tmp_path, changes=None, **fields):
    for name, text in (PROJECT | (changes or {})).items():
        (tmp_path / "sum" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "sum" / name).write_text(text + "\n")
    fields |= {"rules": RULES, "unguarded_headers": ("lib/one.h", "gone.h")}
    entry = build(tmp_path / "sum", goals=("sum",), outputs=(("lib/sum", "bin"),), **fields)
    return entry.facts["batches"], subprocess.run([entry.path / "bin/sum"]).returncode


def test_hip_files_are_compiled_as_one(compiled):
    entry = build(
        TINY_PROJECT,
        goals=("tiny-hip",),
        outputs=(("bin/*.so", "lib"),),
        targets=("gfx908",),
        rules=(Rule("all", r".*\.hip", 1),),
    )
    assert compiled() == ["tiny-hip-all-0.hip.o"]
    names = {kernel.name for kernel in kernels(entry.path / "lib/libtiny-hip.so")}
    assert names == {"_Z5scalePff", "_Z5shiftPff"}


def test_long_jobs_come_first_and_an_edit_compiles_only_its_batch(tmp_path, compiled, heard):
    slow = ((r"lib/c\.cpp", 90), (r"lib/main\.cpp", 5))
    assert build_sum(tmp_path, slow_files=slow) == ({"sum-ab-0.cpp": 2, "sum-cd-0.cpp": 2}, 15)
    assert compiled() == ["sum-cd-0.cpp.o", "main.cpp.o", "sum-ab-0.cpp.o"]
    assert heard.shares[-4:] == pytest.approx([0.93, 0.98, 1, 1], abs=0.01)

    assert build_sum(tmp_path, {"lib/d.cpp": "int d() { return 16; }"})[1] == 23
    assert compiled()[3:] == ["sum-cd-0.cpp.o"]


def test_a_batch_that_does_not_compile_falls_back(tmp_path, ready_home, heard):
    clashing = {
        f"lib/{name}.cpp": f"static int own = {value};\nint {name}() {{ return own; }}"
        for name, value in (("c", 4), ("d", 8))
    }
    assert build_sum(tmp_path, clashing) == ({"sum-ab-0.cpp": 2}, 15)
    assert sum("sum-cd-0.cpp does not compile" in note for note in heard.notes) == 1


def test_a_real_error_is_reported_from_its_own_file_and_again_on_resuming(tmp_path, compiled):
    for _ in range(2):
        with pytest.raises(BuildError, match=r"lib/d\.cpp:1.*undeclared identifier 'eight'"):
            build_sum(tmp_path, {"lib/d.cpp": "int d() { return eight; }"})
    assert compiled().count("sum-cd-0.cpp.o") == 1
