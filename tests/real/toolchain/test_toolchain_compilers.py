"""The real compilers: as managed toolchains, and linked into each layout of an installed ROCm."""

import io
import os
import pickle
import shlex
import shutil
import subprocess
import sys
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from buildkit.binaries import elf, offload
from buildkit.errors import ToolchainError
from buildkit.support import process, progress
from buildkit.toolchain import capability, rocblas, system
from buildkit.toolchain.choose import choose
from buildkit.toolchain.prepare import prepare
from buildkit.toolchain.probe import probe
from tests.support import TINY_PROJECT, buildkit_json


@pytest.fixture(autouse=True)
def root(ready_home, tmp_path, monkeypatch):
    """The root folder of a host with no ROCm."""
    monkeypatch.setattr(system, "ROOT", tmp_path)
    for name in ("ROCM_PATH", "HIP_PATH", "CONDA_PREFIX", "VIRTUAL_ENV"):
        monkeypatch.delenv(name, raising=False)
    real_which = shutil.which
    monkeypatch.setattr(
        shutil,
        "which",
        lambda name, **options: real_which(
            name, **({"path": str(tmp_path / "on path")} if name == "hipconfig" else options)
        ),
    )
    return tmp_path


@pytest.fixture
def notes(monkeypatch):
    heard = []
    monkeypatch.setattr(progress, "note", heard.append)
    return heard


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def lay_out(rocm, prefix, clang_folder="lib/llvm/bin", library_folder="lib"):
    for name in ("include", "share"):
        link(prefix / name, rocm.prefix / name)
    for path in rocm.library_dirs[0].iterdir():
        link(prefix / library_folder / path.name, path)
    link(prefix / clang_folder, rocm.clang.parent)
    return prefix


def build_tiny(rocm, target, folder):
    options = rocm.cmake_options() | {
        "CMAKE_HIP_ARCHITECTURES": target,
        "GPU_TARGETS": target,
        "CMAKE_MAKE_PROGRAM": process.own_program("ninja"),
    }
    cmake = process.own_program("cmake")
    defines = [f"-D{name}={value}" for name, value in options.items()]
    for arguments in (["-GNinja", "-S", TINY_PROJECT, "-B", folder, *defines], ["--build", folder]):
        result = process.run([cmake, *arguments], env=rocm.environment())
        assert result.ok, result.tail(40)
    assert offload.targets(folder / "bin/libtiny-hip.so") == {target}
    return [folder / "bin/tiny", folder / "bin/libtiny-hip.so"]


def test_debian_experimental_builds_for_gfx1151(shared_home, tmp_path):
    buildkit_json("toolchain", "install", "debian-experimental", env={"BUILDKIT_HOME": shared_home})
    toolchain = choose(None, ["gfx1151"])
    assert toolchain.name == "debian-experimental"
    rocm = prepare(toolchain, ["gfx1151"])
    program, library = build_tiny(rocm, "gfx1151", tmp_path / "build")
    assert elf.glibc_floor([program, library]) <= "2.36"
    libraries = ":".join(map(str, rocm.library_dirs))
    ran = process.run([rocm.glibc / "ld-linux-x86-64.so.2", "--library-path", libraries, program])
    assert "greeting=hello" in ran.stdout, ran.stderr


def test_a_target_that_rocblas_lacks_is_refused_with_a_toolchain_that_has_it(rocm):
    served = capability.served(rocm)
    target = next(name for name in ("gfx1151", "gfx950", "gfx1153") if name not in served)
    # Debian's list tells before the install, and the files do in a home that never read that list.
    refusal = f"rocBLAS has no (code|Tensile files) for {target}\\.\nUse --toolchain"
    with pytest.raises(ToolchainError, match=refusal):
        prepare(choose("debian", [target]), [target])
    with pytest.raises(ToolchainError, match=f"no Tensile files for {target}\\.\nUse --toolchain"):
        prepare(choose("debian", ["gfx908"]), [target])


def test_a_target_that_the_compiler_rejects_is_refused():
    with pytest.raises(ToolchainError, match=r"compiler fails for gfx1030:xnack- .*target ID"):
        prepare(choose("debian", ["gfx1030"]), ["gfx1030:xnack-"])


def test_tensile_files_are_the_targets_and_the_shared_ones(rocm):
    names = [name for _, name in rocblas.tensile_files(rocm, ["gfx906:xnack-"])]
    assert "TensileLibrary_lazy_gfx906.dat" in names
    assert all("gfx906" in name or name.endswith("fallback.dat") for name in names)
    assert any(name.endswith("fallback.dat") for name in names)
    assert rocblas.kpack_files(rocm, ["gfx906"]) == []


def test_a_toolchain_from_another_machine_is_found_by_its_id(rocm, debian_toolchain):
    theirs = replace(choose(str(debian_toolchain), ["gfx908"]), path=Path("/another/home"))
    assert theirs == choose("debian", ["gfx908"])
    assert prepare(pickle.loads(pickle.dumps(theirs)), ["gfx908"]) == rocm


@pytest.mark.parametrize("folder", ["", "rocm/usr"])
def test_a_repeated_choice_starts_no_process_and_imports_nothing_heavy(debian_toolchain, folder):
    wanted = str(debian_toolchain / folder)
    code = (
        "import subprocess, sys\n"
        "from buildkit.toolchain.choose import choose\n"
        "subprocess.Popen = None\n"
        "print(choose(sys.argv[1], ['gfx908']).id, *sys.modules)"
    )
    first = choose(wanted, ["gfx908"])
    identity, *modules = subprocess.check_output([sys.executable, "-c", code, wanted]).split()
    assert identity.decode() == first.id
    assert not {b"elftools", b"filelock", b"pydantic", b"requests"} & set(modules)


def test_the_rocm_that_hipconfig_names_comes_first_and_builds(rocm, root, monkeypatch):
    link(root / "on path/hipconfig", rocm.prefix / "bin/hipconfig")
    monkeypatch.setenv("ROCM_PATH", str(lay_out(rocm, root / "other")))
    toolchain = choose(None, ["gfx908"], hip_at_least="6.3")
    assert (toolchain.name, toolchain.managed, toolchain.path) == ("system", False, rocm.prefix)
    found = prepare(toolchain, ["gfx908"])
    assert (found.sysroot, found.glibc) == (rocm.sysroot, rocm.glibc)
    assert process.run([found.ccache, "--version"]).ok
    build_tiny(found, "gfx908", root / "build")


@pytest.mark.parametrize(
    ("prefix", "clang_folder", "library_folder"),
    [
        ("opt/rocm", "lib/llvm/bin", "lib"),
        ("opt/rocm-6.1.1", "llvm/bin", "lib"),
        ("opt/rocm/core-7.14", "lib/llvm/bin", "lib"),
        ("usr", "lib/llvm-21/bin", "lib/x86_64-linux-gnu"),
        ("usr", "lib64/rocm/llvm/bin", "lib64"),
        ("conda env", "bin", "lib"),
        ("conda env/lib/python3.12/site-packages/_rocm_sdk_devel", "lib/llvm/bin", "lib"),
    ],
)
def test_each_layout_is_found(rocm, root, monkeypatch, prefix, clang_folder, library_folder):
    monkeypatch.setenv("CONDA_PREFIX", str(root / "conda env"))
    folder = lay_out(rocm, root / prefix, clang_folder, library_folder)
    toolchain = choose(None, ["gfx906"])
    assert toolchain.path == folder
    assert prepare(toolchain, ["gfx906"]).clang == folder / clang_folder / "clang"
    assert toolchain == choose(str(rocm.prefix), ["gfx906"]), "the same content, the same id"


def test_a_host_without_ccache_borrows_a_managed_toolchains(rocm, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert prepare(choose(str(rocm.prefix), ["gfx908"]), ["gfx908"]).ccache == rocm.ccache


def test_an_install_that_cannot_serve_is_passed_over_with_the_reason(rocm, root, notes):
    without_tensile = lay_out(rocm, root / "opt/rocm-10.0")
    only_tensile = lay_out(rocm, root / "opt/rocm-7.2")
    for prefix in (without_tensile, only_tensile):
        (prefix / "lib/librocblas.so").unlink()
        shutil.copy(rocm.library("libhipblas.so"), prefix / "lib/librocblas.so")
    (without_tensile / "lib/rocblas").unlink()
    assert choose(None, ["gfx906"]).name == "debian"
    assert notes == [
        f"Not using the ROCm in {without_tensile}: its rocBLAS has no Tensile files for gfx906.",
        f"Not using the ROCm in {only_tensile}: its rocBLAS has Tensile files for gfx906, "
        "but not its other kernels.",
    ]
    with pytest.raises(ToolchainError, match=r"needs HIP 5\.\nUse --toolchain debian"):
        choose(str(only_tensile), ["gfx906"], hip_major=5)


def test_without_a_sysroot_the_hosts_headers_and_libc_are_in_the_id(rocm, root):
    prefix = lay_out(rocm, root / "opt/rocm")
    (prefix / "lib/llvm/bin").unlink()
    header = root / "include/c++/99/extra"
    header.parent.mkdir(parents=True)
    header.write_text("// one")
    for name in ("clang", "clang++"):
        real = [rocm.clang.with_name(name), "--no-default-config", "-isystem", header.parent]
        script(prefix / "lib/llvm/bin" / name, f'exec {shlex.join(map(str, real))} "$@"')
    install = system.survey(prefix)
    assert install.rocm.sysroot is None
    names = {Path(path).name for path in install.inputs if path.startswith(("/usr", "/lib"))}
    assert {"vector", "stdio.h", "libc.so.6"} <= names
    assert str(rocm.clang) in install.inputs

    before = choose(None, ["gfx908"])
    header.write_text("// two")
    assert choose(None, ["gfx908"]).id != before.id
    with pytest.raises(ToolchainError, match="not the one that this build was planned with"):
        prepare(before, ["gfx908"])


@pytest.fixture
def listed_mi100(root, monkeypatch):
    node = root / "kfd/1"
    node.mkdir(parents=True)
    (node / "properties").write_text("simd_count 480\ngfx_target_version 90008\n")
    monkeypatch.setenv("BUILDKIT_KFD_NODES", str(node.parent))


@pytest.mark.skipif(Path("/dev/kfd").exists(), reason="this host has a real AMD GPU")
def test_the_probe_compiles_runs_and_finds_no_device(rocm, listed_mi100):
    with pytest.raises(ToolchainError, match=r"cannot use the card \(gfx908\): no ROCm-capable"):
        probe(rocm, ["gfx906", "gfx908"])


def test_the_probe_does_nothing_for_an_absent_or_hidden_card(rocm, listed_mi100, monkeypatch):
    broken = replace(rocm, clang=Path("/no/clang"))
    with pytest.raises(ToolchainError, match="cannot build"):
        probe(broken, ["gfx908"])
    probe(broken, ["gfx906"])
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "-1")
    probe(broken, ["gfx908"])


def write_wheel(index, name, contents=(), metadata=""):
    stem = f"{name.replace('-', '_')}-10.0.0"
    (index / name).mkdir(parents=True)
    file = index / name / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(file, "w") as wheel:
        for path, data in dict(contents).items():
            wheel.writestr(path, data)
        about = f"Metadata-Version: 2.1\nName: {name}\nVersion: 10.0.0\n{metadata}"
        wheel.writestr(f"{stem}.dist-info/METADATA", about)
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    (index / name / "index.html").write_text(f'<a href="{file.name}">{file.name}</a>')


def turn_into_sdist(folder):
    """AMD's `rocm` is an sdist, which pip builds after fetching setuptools."""
    wheel = next(folder.glob("*.whl"))
    tree = folder / "rocm-10.0.0"
    tree.mkdir()
    wheel.rename(tree / wheel.name)
    (tree / "pyproject.toml").write_text(
        '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "copier"\nbackend-path = ["."]'
    )
    (tree / "copier.py").write_text(
        "import shutil\n"
        "def build_wheel(out, config_settings=None, metadata_directory=None):\n"
        f"    shutil.copy({wheel.name!r}, out)\n"
        f"    return {wheel.name!r}\n"
    )
    sdist = Path(shutil.make_archive(tree, "gztar", folder, tree.name)).name
    (folder / "index.html").write_text(f'<a href="{sdist}">{sdist}</a>')


def test_amd_pip_installs_from_an_index_with_amds_names(rocm, root, home, monkeypatch):
    """The wheels hold links to Debian's compiler, which `rocm_sdk init` expands as AMD's does."""
    devel = io.BytesIO()
    with tarfile.open(fileobj=devel, mode="w") as tar:
        tar.add(lay_out(rocm, root / "tree"), "_rocm_sdk_devel")
    expand = (
        "import pathlib, subprocess, sys\n"
        "assert sys.argv[1:] == ['init']\n"
        "site = pathlib.Path(__file__).parents[1]\n"
        "subprocess.run(['tar', 'xf', 'rocm_sdk_devel/_devel.tar'], cwd=site, check=True)\n"
    )
    index = root / "index"
    extras = {"libraries": "libraries", "devel": "devel", "device-all": "device-gfx908"}
    metadata = "Requires-Dist: rocm-sdk-core==10.0.0\n" + "".join(
        f'Provides-Extra: {extra}\nRequires-Dist: rocm-sdk-{part}==10.0.0; extra == "{extra}"\n'
        for extra, part in extras.items()
    )
    write_wheel(index, "rocm", {"rocm_sdk/__main__.py": expand}, metadata)
    turn_into_sdist(index / "rocm")
    write_wheel(index, "rocm-sdk-devel", {"rocm_sdk_devel/_devel.tar": devel.getvalue()})
    for name in ("rocm-sdk-core", "rocm-sdk-libraries", "rocm-sdk-device-gfx908", "setuptools"):
        write_wheel(index, name)
    for name in ("toolchains", "downloads"):
        (home / name).unlink()
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)  # no other index
    monkeypatch.setenv("BUILDKIT_ROCM_INDEX", index.as_uri())

    toolchain = choose("amd-pip", ["gfx908"])
    assert (toolchain.hip_version, toolchain.path.exists()) == ("10.0.0", False)
    sdk = prepare(toolchain, ["gfx908"])
    assert sdk.prefix == toolchain.path / "site/_rocm_sdk_devel"
    assert (sdk.sysroot / "usr/include/c++/12/vector").exists()

    buildkit_json("toolchain", "export", "amd-pip", root / "sdk.tar")
    shutil.rmtree(index)
    other_home = {"BUILDKIT_HOME": root / "other home"}
    assert (
        buildkit_json("toolchain", "import", root / "sdk.tar", env=other_home)["id"] == toolchain.id
    )
