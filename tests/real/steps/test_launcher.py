"""An artifact with the bundled runtime, on this host without ROCm."""

import json
import subprocess
from pathlib import Path

import pytest

from buildkit.support import files
from tests.support import buildkit_json, tiny


@pytest.fixture
def stored(shared_home, debian_toolchain):
    return tiny.bundled(shared_home)


@pytest.fixture
def artifact(stored, tmp_path):
    """The artifact, moved to a path with a space. Replace its files; do not write to them."""
    moved = tmp_path / "moved here"
    for path in files.walk(stored):
        files.link_or_copy(path, moved / path.relative_to(stored))
    yield moved
    files.remove(moved)


def run(program, *variables, **env):
    result = subprocess.run([program, *variables], env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return dict(line.split("=", 1) for line in result.stdout.splitlines())


def test_it_runs_in_a_bare_environment_and_knows_its_own_name(artifact, tmp_path):
    link = tmp_path / "on-path"
    link.symlink_to(artifact / "bin/tiny")
    said = run(link, "ROCBLAS_TENSILE_LIBPATH", ROCBLAS_TENSILE_LIBPATH="/stale")
    assert (said["greeting"], said["self"]) == ("hello", str(artifact / "bin/tiny"))
    assert (Path(said["ROCBLAS_TENSILE_LIBPATH"]) / "TensileLibrary_lazy_gfx908.dat").exists()


def test_the_runtime_has_licences_and_only_the_targets_tensile_files(stored):
    manifest = json.loads((stored / "manifest.json").read_text())
    tensile = " ".join(name for name in manifest["files"] if "rocblas/library" in name)
    assert "gfx908" in tensile
    assert "gfx906" not in tensile
    assert manifest["notes"] == []
    for library in (stored / "runtime/lib").glob("*.so*"):
        assert f"runtime/licences/{library.name}.txt" in manifest["licences"]


@pytest.mark.parametrize("library", ["libamd_comgr.so.3", "libz.so.1", "librocblas.so.4"])
def test_a_missing_library_fails_the_checks(artifact, library):
    """One that is opened at run time, one that this host would supply, and one that it lacks."""
    manifest = json.loads((artifact / "manifest.json").read_text())
    del manifest["files"][f"runtime/lib/{library}"]
    manifest["key"] = "0" * 20
    files.write_json(artifact / "manifest.json", manifest)
    (artifact / "runtime/lib" / library).unlink()
    checks = buildkit_json("validate", artifact, env=tiny.ENVIRONMENT, status=7)["checks"]
    failure = next(check for check in checks if check["status"] == "failed")
    assert failure["name"] == "libraries"
    assert library.partition(".")[0] in failure["detail"]
