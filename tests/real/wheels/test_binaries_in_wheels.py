"""Platform tags and slimming, on what the real compiler makes."""

import subprocess
from pathlib import Path

import pytest

from buildkit.binaries import compact, offload, sections, slim
from buildkit.binaries.region import Region
from buildkit.wheels import tags
from tests.support import TINY_PROJECT

PLAIN = "#include <unistd.h>\nint f() { return getpid(); }"
NEEDS_2_25 = "#include <sys/random.h>\nlong f(void *to) { return getrandom(to, 1, 0); }"
NEEDS_GCC_12 = """
#include <condition_variable>
void f(std::condition_variable &v, std::unique_lock<std::mutex> &held) { v.wait(held); }
"""


@pytest.fixture
def library(rocm):
    def compile_(name, source, *flags):
        Path("source.cpp").write_text(source)
        command = [rocm.clang.with_name("clang++"), "-shared", "-fPIC", "source.cpp", "-o", name]
        subprocess.run([*command, *flags], env=rocm.environment(), check=True)
        return Path(name)

    return compile_


@pytest.mark.parametrize(
    ("source", "glibc"), [(PLAIN, "2_17"), (NEEDS_2_25, "2_25"), (NEEDS_GCC_12, "2_35")]
)
def test_the_tag_follows_the_c_and_cxx_libraries(library, source, glibc):
    assert tags.platform([library("liba.so", source)]) == f"manylinux_{glibc}_x86_64"


def test_no_promise_is_made_for_a_library_that_nothing_brings(library):
    needed = library("libneeded.so", PLAIN)
    user = library("libuser.so", PLAIN, "-L.", "-lneeded")
    assert tags.platform([user]) == "linux_x86_64"
    assert tags.platform([user, needed]) == "manylinux_2_17_x86_64"
    assert tags.platform([user], provided=["libneed*"]) == "manylinux_2_17_x86_64"
    assert tags.platform([Path("source.cpp")]) == "any"


@pytest.mark.parametrize("flags", [[], ["--offload-compress"]])
def test_the_compilers_own_bundler_reads_a_slimmed_library(rocm, flags):
    command = [*rocm.hip_command(["gfx906", "gfx908"]), "-shared", "-fPIC", *flags]
    env = rocm.environment() | {"COMPRESSED_BUNDLE_FORMAT_VERSION": "3"}
    subprocess.run([*command, TINY_PROJECT / "shift.hip", "-o", "full.so"], env=env, check=True)
    slim.write(Path("full.so"), Path("slim.so"), ["gfx908"])
    assert offload.targets(Path("slim.so")) == {"gfx908"}

    image = sections.read(Region.of_file(Path("slim.so")))
    (section,) = (each for each in image.sections if each.name == ".hip_fatbin")
    size = section.content.unpack("<8xQ")[0] if flags else None  # as HIP does: it states its size
    Path("bundle").write_bytes(section.content.read(0, size))
    bundler = [rocm.clang.with_name("clang-offload-bundler"), "--unbundle", "--type=o"]
    choice = ["--input=bundle", "--output=code", "--targets=hipv4-amdgcn-amd-amdhsa--gfx908"]
    told = subprocess.run([*bundler, *choice, "--verbose"], capture_output=True, text=True)
    assert told.returncode == 0, told.stderr
    assert not flags or "Hashes match: Yes" in told.stderr
    before = {code.target: code.read() for code in offload.code_objects(Path("full.so"))}
    assert Path("code").read_bytes() == before["gfx908"]


# In HIP's place, it prints what each of a library's pointers to its GPU code leads to.
REGISTRAR = """
#include <cstdio>
struct Wrapper { int magic, version; const char *bundle; };
extern "C" void **__hipRegisterFatBinary(Wrapper *wrapper) {
    std::printf("%.24s %d\\n", wrapper->bundle, wrapper->bundle[24]);
    return nullptr;
}
extern "C" void __hipRegisterFunction() {}
extern "C" void __hipRegisterVar() {}
extern "C" void fail();
int main() { try { fail(); } catch (int) { std::puts("caught"); } }
"""


@pytest.mark.parametrize("linker", ["lld", "bfd"])
def test_a_compacted_library_is_smaller_and_still_finds_its_code(rocm, linker):
    Path("fail.cpp").write_text('extern "C" void fail() { throw 1; }')
    Path("main.cpp").write_text(REGISTRAR)
    command = [word for word in rocm.hip_command(["gfx906", "gfx908"]) if word != "-lamdhip64"]
    source = TINY_PROJECT / "shift.hip"
    Path("other.hip").write_text(source.read_text().replace("shift", "other"))
    library = ["-shared", "-fPIC", source, "other.hip", "fail.cpp", "-o", "full.so"]
    link = [f"-fuse-ld={linker}", "-no-hip-rt", "-Wl,--build-id"]
    subprocess.run([*command, *library, *link], env=rocm.environment(), check=True)
    slim.write(Path("full.so"), Path("slim.so"), ["gfx908"])
    assert compact.write(Path("slim.so"), Path("libsmall.so"))
    assert not compact.write(Path("libsmall.so"), Path("again.so"))

    def code(name):
        return [each.read() for each in offload.code_objects(Path(name)) if each.target == "gfx908"]

    assert code("libsmall.so") == code("full.so")
    assert Path("libsmall.so").stat().st_size < Path("full.so").stat().st_size - 8000
    program = [command[0], "main.cpp", "-rdynamic", "-L.", "-lsmall", "-Wl,-rpath,."]
    subprocess.run([*program, "-Wl,--allow-shlib-undefined"], env=rocm.environment(), check=True)
    printed = subprocess.run(["./a.out"], capture_output=True, text=True, check=True).stdout
    assert printed.splitlines() == ["__CLANG_OFFLOAD_BUNDLE__ 2"] * 2 + ["caught"]
