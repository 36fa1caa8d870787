"""Platform tags and slimming, on what the real compiler makes."""

import subprocess
from pathlib import Path

import pytest

from buildkit.binaries import offload, sections, slim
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
