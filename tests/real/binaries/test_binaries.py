"""The readers of ELF files and GPU code, against the compiler's own account of what it made."""

import re
import sys
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from buildkit.binaries import elf, kernels, offload
from buildkit.binaries.inspect import inspect
from buildkit.errors import InputError
from buildkit.gpu import targets
from buildkit.support import process
from tests.support import buildkit, buildkit_json

# Without HIP's headers and device libraries, a target compiles in a tenth of the time.
BARE_HIP = ("-x", "hip", "-nogpuinc", "-nogpulib", "-O2", "-fno-hip-new-launch-api")
PRELUDE = """
#define KERNEL(threads) \\
    extern "C" __attribute__((global, amdgpu_flat_work_group_size(threads, threads))) void
struct dim3 { unsigned x, y, z; };
extern "C" int hipConfigureCall(dim3, dim3, unsigned long, void *);
extern "C" int hipSetupArgument(const void *, unsigned long, unsigned long);
extern "C" int hipLaunchByPtr(const void *);
"""
KERNELS = """
KERNEL(256) light(float *x) { *x = 1; }
KERNEL(256) wide(float *x) { asm volatile("" ::: "v130"); }
KERNEL(256) scalar(float *x) { asm volatile("" ::: "s90"); }
KERNEL(256) stack(int *x) { volatile int own[100]; own[x[0]] = 1; x[1] = own[x[2]]; }
KERNEL(256) tiled(int *x) {
    __attribute__((shared)) volatile int tile[5000];
    tile[x[0]] = 1;
    x[1] = tile[x[2]];
}
"""


@pytest.fixture(scope="module")
def clang(rocm, tmp_path_factory):
    """Compile a source text. Gives the output's path and the compiler's result."""

    def compile_(source, *flags, check=True):
        folder = tmp_path_factory.mktemp("compiled")
        (folder / "source.c").write_text(source)
        command = [rocm.clang, f"--sysroot={rocm.sysroot}", *flags, "source.c", "-o", "out"]
        result = process.run(command, cwd=folder, env=rocm.environment())
        assert result.ok or not check, result.stderr
        return folder / "out", result

    return compile_


@pytest.fixture(scope="module")
def hip(clang):
    def compile_(source, ids, *flags, **options):
        arches = [f"--offload-arch={each}" for each in ids]
        return clang(PRELUDE + source, *BARE_HIP, "-fPIC", "-c", *arches, *flags, **options)

    return compile_


@pytest.fixture(scope="module")
def library(clang, hip):
    """Two HIP files, one plain and one compressed, with different targets."""
    plain, _ = hip(KERNELS, ["gfx906:xnack-", "gfx908"])
    packed, _ = hip("KERNEL(64) other() {}", ["gfx908"], "--offload-compress")
    flags = ("-shared", "-fuse-ld=lld", "-Wl,-soname,libk.so.1,-rpath,$ORIGIN:$ORIGIN/../my lib")
    return clang("", *flags, plain, packed)[0]


@pytest.fixture(scope="module")
def every_processor(hip):
    remarks = "-Rpass-analysis=kernel-resource-usage"
    return hip(KERNELS, targets.known(), "--offload-device-only", remarks)


def test_plain_and_compressed_bundles_in_one_library(library):
    assert offload.bundle_targets(library) == [{"gfx906:xnack-", "gfx908"}, {"gfx908"}]
    assert [code.offset is None for code in offload.code_objects(library)] == [False, False, True]
    found = buildkit_json("inspect", library)
    assert found["targets"] == ["gfx906", "gfx908"]
    assert found["files"][0]["kernels"] == {"gfx906:xnack-": 5, "gfx908": 6}
    assert re.search(r"out +gfx908 +6", buildkit("inspect", library).stdout)


def test_a_static_library(hip, rocm, tmp_path):
    member, _ = hip("KERNEL(64) one() {}", ["gfx1030"])
    assert process.run([rocm.clang.with_name("llvm-ar"), "rc", tmp_path / "k.a", member]).ok
    assert offload.targets(tmp_path / "k.a") == {"gfx1030"}


def test_bare_code_objects_name_the_same_targets_as_their_bundle(
    every_processor, library, tmp_path
):
    for code in (*offload.code_objects(every_processor[0]), *offload.code_objects(library)):
        (tmp_path / "bare.hsaco").write_bytes(code.read())
        assert offload.targets(tmp_path / "bare.hsaco") == {code.target}
    assert not elf.read(tmp_path / "bare.hsaco").is_host


def test_the_target_table_agrees_with_the_compiler(every_processor):
    assert offload.targets(every_processor[0]) == set(targets.known())
    for code in offload.code_objects(every_processor[0]):
        row, flags = targets.info(code.target), code.image().flags
        masks = {"sramecc": 0xC00, "xnack": 0x300}
        assert row.features == tuple(name for name in masks if flags & masks[name]), row.arch
        assert row.wave_size == kernels.kernels_of(code)[0].wave_size, row.arch


@pytest.mark.parametrize("arch", ["gfx906", "gfx950", "gfx1100"])
def test_shared_memory_limits_are_the_compiler_s(hip, arch):
    source = KERNELS.replace("tile[5000]", "tile[100000]")
    _, result = hip(source, [arch], check=False)
    assert f"exceeds limit ({targets.info(arch).shared_memory})" in result.stderr


@pytest.mark.parametrize(
    "ids", ["gfx906,gfx906:xnack-", "gfx906:xnack+,gfx906:xnack-", "gfx906:sramecc+,gfx906:xnack-"]
)
def test_combinations_are_refused_as_the_compiler_refuses_them(hip, ids):
    accepted = False
    with suppress(InputError):
        accepted = bool(targets.parse(ids))
    assert accepted == hip("", ids.split(","), "-###", check=False)[1].ok


def test_kernel_resources_are_those_that_the_compiler_reports(every_processor):
    bundle, result = every_processor
    remarks = [
        dict(re.findall(r"remark: +([A-Za-z ]+?)(?: \[\S+\])?: (\d+)", block))
        for block in result.stderr.split("Function Name")[1:]
    ]
    found = sorted(kernels.kernels(bundle), key=lambda kernel: kernel.target)
    assert len(found) == 5 * len(targets.known())
    for kernel, said in zip(found, remarks, strict=True):
        ours = (kernel.vgprs, kernel.sgprs, kernel.scratch, kernel.shared_memory, kernel.occupancy)
        names = ("VGPRs", "TotalSGPRs", "ScratchSize", "LDS Size", "Occupancy")
        assert ours == tuple(int(said[name]) for name in names), kernel


def test_what_a_library_and_a_program_ask_of_the_loader(library, clang, tmp_path):
    found = elf.read(library)
    assert (found.soname, found.is_host, found.is_program) == ("libk.so.1", True, False)
    assert found.runpath == ("$ORIGIN", "$ORIGIN/../my lib")
    assert "__hipRegisterFatBinary" in elf.undefined_symbols(library)
    assert "__gmon_start__" not in elf.undefined_symbols(library)  # weak
    assert "light" in elf.defined_symbols(library)

    program, _ = clang("int main() {}", "-fuse-ld=lld")
    relr, _ = clang("int main() {}", "-fuse-ld=lld", "-Wl,-z,pack-relative-relocs")
    assert (elf.read(program).is_program, elf.read(program).needed) == (True, ("libc.so.6",))
    source = program.with_name("source.c")
    assert elf.read(source) is None
    floors = [elf.glibc_floor(paths) for paths in ([source], [library, program], [program, relr])]
    assert floors == [None, "2.34", "2.36"]


def test_the_versions_that_a_library_needs_and_defines(rocm):
    found = elf.read(rocm.glibc / "libc.so.6")
    assert {"GLIBC_2.3", "GLIBC_PRIVATE"} <= found.versions_needed["ld-linux-x86-64.so.2"]
    assert {"GLIBC_2.2.5", "GLIBC_2.34"} <= found.versions_defined
    assert "libc.so.6" not in found.versions_defined
    assert not found.is_program


@settings(max_examples=200)
@given(st.randoms(use_true_random=True))
def test_a_damaged_library_is_at_worst_a_clear_error(library, tmp_path, random):
    data, damaged = bytearray(library.read_bytes()), tmp_path / "damaged.so"
    damaged.write_bytes(data[: random.randrange(4, len(data))])
    with pytest.raises(InputError, match="is damaged"):
        elf.read(damaged)
    for _ in range(40):
        data[random.randrange(len(data))] = random.randrange(256)
    damaged.write_bytes(data)
    for reader in (elf.read, elf.defined_symbols, inspect, lambda p: list(kernels.kernels(p))):
        with suppress(InputError):
            reader(damaged)


def test_rocblas_has_code_for_the_cards_that_the_table_gives_to_debian(rocm):
    expected = {row.arch for row in targets.known().values() if row.toolchain == "debian"}
    assert {*map(targets.base, offload.targets(rocm.library("librocblas.so")))} >= expected


def test_the_official_bitsandbytes_wheel_has_no_code_for_the_mi50(shared_home):
    folder = shared_home / "test-inputs"
    pattern = "bitsandbytes-0.50.2-*.whl"
    if not any(folder.glob(pattern)):
        pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
        result = process.run([*pip, "--dest", folder, "bitsandbytes==0.50.2"])
        assert result.ok, result.tail()
    found = buildkit_json("inspect", next(folder.glob(pattern)))
    assert len(found["files"]) == 6
    assert {"gfx908", "gfx90a", "gfx1100"} <= set(found["targets"])
    assert "gfx906" not in found["targets"]
