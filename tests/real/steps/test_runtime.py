"""Finding what an installed ROCm's libraries need, wherever its packages put that."""

import subprocess

import pytest

from buildkit.errors import ToolchainError
from buildkit.steps import runtime
from buildkit.toolchain.model import Rocm, Toolchain

HSA, DRM = "libhsa-runtime64.so.1", "libdrm_amdgpu.so.1"


@pytest.fixture
def install(rocm, tmp_path, monkeypatch):
    """Makes a ROCm in opt/rocm whose runtime needs a libdrm in another folder."""
    prefixes = [tmp_path / prefix.relative_to("/") for prefix in runtime._HOST_PREFIXES]
    monkeypatch.setattr(runtime, "_HOST_PREFIXES", prefixes)
    monkeypatch.setattr(runtime, "_LOADER_SETTINGS", tmp_path)

    def library(folder, name, *flags):
        path = tmp_path / folder / name
        path.parent.mkdir(parents=True)
        link = ["-shared", "-nostdlib", f"-Wl,-soname,{name},--no-as-needed", *flags]
        subprocess.run([rocm.clang, *link, "-xc", "/dev/null", "-o", path], check=True)
        return path

    def make(folder):
        drm = library(folder, DRM)
        hsa = library("opt/rocm/lib", HSA, drm, "-Wl,-rpath,$ORIGIN/../extra")
        return Rocm(tmp_path / "opt/rocm", rocm.clang, (hsa.parent,)), drm

    return make


@pytest.mark.parametrize(
    "folder", ["opt/amdgpu/lib/x86_64-linux-gnu", "opt/amdgpu/lib64", "opt/rocm/extra", "listed"]
)
def test_a_library_is_found_where_the_loader_would_find_it(install, tmp_path, folder):
    (tmp_path / "20-more.conf").write_text(f"# a comment\n{tmp_path}/listed \n")
    installed, drm = install(folder)
    found = runtime._with_dependencies(installed, [HSA])
    assert (list(found), found[DRM].resolve()) == ([DRM, HSA], drm)


def test_a_missing_library_is_known_ahead_of_the_compile(install, tmp_path, monkeypatch):
    installed, _ = install("nowhere")
    monkeypatch.setattr(runtime, "prepare", lambda toolchain, targets: installed)
    step = runtime.Runtime(Toolchain("system", "id", "6.4.0", False, tmp_path), ("gfx908",), (HSA,))
    with pytest.raises(ToolchainError, match=f"needs {DRM}"):
        step.check_ahead()


@pytest.mark.parametrize(
    ("library", "package"), [("libdrm.so.2", "libdrm2-amdgpu"), (DRM, "libdrm-amdgpu-amdgpu1")]
)
def test_the_licence_of_amds_libdrm_is_found(tmp_path, library, package):
    licence = tmp_path / "share/doc" / package / "copyright"
    licence.parent.mkdir(parents=True)
    licence.touch()
    assert runtime._licence(library, [tmp_path]) == licence
