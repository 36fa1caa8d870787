"""Compiling in stages, with the real compiler and ccache."""

import re
import subprocess

import pytest

from buildkit.engine import execute
from buildkit.errors import BuildError
from buildkit.plan import Component
from buildkit.sources.model import Upstream
from buildkit.sources.resolve import resolve
from buildkit.steps.batched_cmake import BatchedBuild
from buildkit.steps.cmake import CMakeBuild
from buildkit.steps.tree import PatchedTree
from buildkit.support import files
from buildkit.toolchain.choose import choose
from tests.support.sources import write_tree

COMMON = """\
#pragma once
#include <hip/hip_runtime.h>
#include "api.h"
#ifdef __HIP_DEVICE_COMPILE__
#include "device.h"
#else
#define STEP 0
#endif
__device__ inline int stepped(int x) {
    asm volatile("v_mov_b32 %0, %0" : "+v"(x));
    return x + STEP;
}
inline const char *place() { return __FILE__; }
"""
SOURCE = """\
#include "common.h"
__global__ void NAME(int *x) { asm volatile("s_nop 1"); *x = stepped(*x); }
const char *run_NAME(int *x) { NAME<<<1, 1>>>(x); return place(); }
"""
PROJECT = {
    "CMakeLists.txt": "cmake_minimum_required(VERSION 3.21)\nproject(p HIP)\n"
    "add_library(p OBJECT a.hip b.hip c.hip)\n",
    "common.h": COMMON,
    "api.h": "int first();\n",
    "device.h": "#define STEP 1\n",
    **{f"{name}.hip": SOURCE.replace("NAME", name) for name in "abc"},
}


@pytest.fixture
def build(ready_home, tmp_path):
    """Gives the objects' contents, and how many times code was generated."""
    log = tmp_path / "ccache.log"
    (ready_home / "ccache").mkdir()
    (ready_home / "ccache/ccache.conf").write_text(f"log_file = {log}\n")

    def run(changes=None, kind=BatchedBuild, **options):
        log.write_text("")
        folder = write_tree(tmp_path / "p", PROJECT | (changes or {}))
        tree = Component("source", PatchedTree(resolve(Upstream(), source=str(folder))))
        more = {"common_header": "common.h"} if kind is BatchedBuild else {}
        outputs, targets = (("**/p.dir/*.o", "o"),), ("gfx908",)
        step = kind(tree, choose("debian", targets), options, ("p",), outputs, targets, **more)
        made = [execute.make(part) for part in execute.missing([Component("built", step)])][-1]
        objects = {path.name: path.read_bytes() for path in files.walk(made.path)}
        return objects, len(re.findall(r"Executing .*/generate-code", log.read_text()))

    return run


def test_a_new_declaration_generates_no_code_and_gives_what_a_fresh_build_does(build, ready_home):
    assert build()[1] == 6
    declared = {"api.h": "int first();\n\nint second(int);\n"}
    declared["b.hip"] = PROJECT["b.hip"].replace("__global__", "// Moved down.\n__global__")
    cached, generated = build(declared)
    assert generated == 0
    files.remove(ready_home / "store")
    for part in ready_home.glob("ccache/?"):
        files.remove(part)
    assert build(declared) == (cached, 6)


def test_a_header_that_only_the_device_reads_is_not_missed(build):
    before, after = build()[0], build({"device.h": "#define STEP 2\n"})[0]
    assert all(before[name] != after[name] for name in before)


def test_an_option_for_the_last_stage_is_not_missed(build):
    build()
    assert build(CMAKE_HIP_FLAGS="-mllvm -amdgpu-sched-strategy=max-ilp")[1] >= 3


@pytest.mark.parametrize("flags", ["", "-g"])
def test_the_kernels_are_those_of_a_whole_compile(build, rocm, tmp_path, flags):
    def instructions(objects):
        (tmp_path / "a.o").write_bytes(objects["a.hip.o"])
        objdump = rocm.clang.with_name("llvm-objdump")
        subprocess.run([objdump, "--offloading", "a.o"], cwd=tmp_path, check=True)
        (code,) = tmp_path.glob("a.o.*gfx908")
        return subprocess.run([objdump, "-d", code], capture_output=True, check=True).stdout

    staged, generated = build(CMAKE_HIP_FLAGS=flags)
    assert generated == (0 if flags else 6)
    assert b"s_nop 1" in (found := instructions(staged))
    assert found == instructions(build(kind=CMakeBuild, CMAKE_HIP_FLAGS=f"{flags} -DWHOLE")[0])


def test_an_error_of_the_last_stage_is_shown_at_its_line(build):
    with pytest.raises(BuildError, match=r"a\.hip:2:.*invalid instruction"):
        build({"a.hip": PROJECT["a.hip"].replace("s_nop 1", "s_no_such")})


def test_a_file_that_the_assembler_reads_is_not_missed(build):
    including = {"a.hip": PROJECT["a.hip"] + 'asm(".incbin \\"../src/data\\"");\n'}
    for text in ("first data", "second data"):
        assert text.encode() in build(including | {"data": text})[0]["a.hip.o"]
