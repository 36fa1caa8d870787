import subprocess
import sys
from pathlib import Path

import pytest

from buildkit.binaries import offload
from buildkit.engine import execute
from buildkit.errors import InputError
from buildkit.plan import Component
from buildkit.steps.placed import Written
from buildkit.steps.torch_extension import TorchExtension
from buildkit.toolchain.choose import choose
from buildkit.torch import fit
from buildkit.torch.environment import read_environment
from tests.support import TINY_PROJECT, buildkit, buildkit_json
from tests.support.sources import write_tree
from tests.support.torch_environments import torch_in_name_only, venv

ROCM_6_3 = {"version": "2.9.1+rocm6.3", "hip": "6.3.42134-a9a80e791"}
# Calls the compiler as torch.utils.cpp_extension does: by ROCM_HOME, unquoted, through a shell.
BACK_END = b"""
import os, subprocess
def build_wheel(folder, *rest, **more):
    line = "$ROCM_HOME/bin/hipcc -I$ROCM_HOME/include --offload-arch=$PYTORCH_ROCM_ARCH -c a.hip"
    subprocess.run(line, shell=True, check=True)
    os.rename("a.o", f"{folder}/a.whl")
    return "a.whl"
"""


@pytest.fixture
def dry_run(tmp_path):
    write_tree(tmp_path / "source", {"csrc/kernels.cu": ""})
    return ["bitsandbytes", "--arch", "gfx908", "--source", tmp_path / "source", "--dry-run"]


def test_versions_are_read_without_importing_torch(tmp_path):
    folder = torch_in_name_only(tmp_path / "my env", **ROCM_6_3, triton="3.5.1")
    (site,) = folder.glob("lib/*/site-packages")
    write_tree(site, {"Some_Package-1.0.dist-info/METADATA": "", "_rocm_sdk_core/lib/a.so": ""})
    write_tree(site, {"noisy.pth": "import sys; sys.stdout.write('Welcome!')"})
    found = read_environment(folder / "bin/python")
    assert found == read_environment(folder)
    assert found.python_version == sys.version.split()[0]
    assert (found.torch, found.hip) == tuple(ROCM_6_3.values())
    assert (found.rocm, found.cuda, found.triton) == ("6.3", None, "3.5.1")
    assert found.packages == {"some-package": "1.0"}
    assert found.library_dirs == (site / "torch/lib", site / "_rocm_sdk_core/lib")


def test_a_torch_that_works_out_its_versions_is_imported(tmp_path):
    text = "class version: hip = '.'.join('72')\n__version__ = '2.10.0'"
    venv(tmp_path / "env", {"torch/__init__.py": text})
    found = read_environment(tmp_path / "env")
    assert (found.torch, found.hip, found.rocm) == ("2.10.0", "7.2", "7.2")


def test_the_real_torch_reads_as_it_reports_itself():
    program = "import torch; print(torch.__version__, torch.version.hip)"
    found = read_environment(Path(sys.executable))
    reported = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert reported == f"{found.torch} {found.hip}\n"


@pytest.mark.parametrize("python", ["nowhere/python", ".", "/bin/true", "/bin/false", __file__])
def test_what_is_not_a_python_is_refused(python):
    with pytest.raises(InputError, match="Give --python"):
        read_environment(Path(python))


def test_the_key_has_torchs_versions_and_not_its_path(tmp_path, dry_run):
    here, there = (torch_in_name_only(tmp_path / name, **ROCM_6_3) for name in ("a", "b"))
    ways = [("--python", here), ("--python", there), ("--torch-rocm", "rocm6.3.4")]
    plans = [buildkit_json(*dry_run, *way) for way in ways]
    assert len({plan["key"] for plan in plans}) == 1
    other = buildkit_json(*dry_run, "--torch-rocm", "6.4")
    assert other["key"] != plans[0]["key"]
    compiles = [
        {c["key"] for c in p["components"] if c["name"] == "library"} for p in (other, *plans)
    ]
    assert len(set.union(*compiles)) == 1


@pytest.mark.parametrize(
    ("release", "hip", "names"),
    [("6.3", "6", ["63"]), ("7.14.0", "7", ["714"]), ("10.0", "7", ["100", "715"])],
)
def test_the_toolchain_and_the_librarys_name_follow_torch(dry_run, release, hip, names):
    plan = buildkit_json(*dry_run, "--torch-rocm", release)
    assert plan["toolchain"]["hip_version"].partition(".")[0] == hip
    (named,) = (each["inputs"] for each in plan["components"] if each["name"] == "named-library")
    assert named["names"] == [f"bitsandbytes/libbitsandbytes_rocm{name}.so" for name in names]


def test_a_toolchain_of_another_hip_is_refused(dry_run):
    refusal = buildkit(*dry_run, "--torch-rocm", "7.14", "--toolchain", "debian", status=3).stderr
    assert "A torch with HIP 7.14 loads only code built with HIP 7" in refusal


@pytest.mark.parametrize(
    ("torch", "more", "message"),
    [
        ({"version": "2.12.0+cu130", "cuda": "13.0"}, [], "has the CUDA build 2.12.0+cu130"),
        (ROCM_6_3, ["--torch-rocm", "7.2"], "--torch-rocm says 7.2, but"),
        (ROCM_6_3, ["-D", "BNB_ROCM_ARCH=gfx90a"], "sets BNB_ROCM_ARCH itself"),
    ],
)
def test_a_call_that_cannot_be_met_is_refused(tmp_path, dry_run, torch, more, message):
    python = torch_in_name_only(tmp_path / "env", **torch)
    assert message in buildkit(*dry_run, "--python", python, *more, status=2).stderr


def test_with_neither_flag_the_torch_on_path_counts_or_else_the_toolchain(tmp_path, dry_run):
    python = torch_in_name_only(tmp_path / "env", **ROCM_6_3)
    found = buildkit_json(*dry_run, env={"PATH": f"{python}/bin:/usr/bin:/bin"})
    assert found["key"] == buildkit_json(*dry_run, "--torch-rocm", "6.3")["key"]
    assert found["notes"][0].startswith("Going by the torch 2.9.1+rocm6.3")
    assert buildkit_json(*dry_run)["notes"][0].startswith("No ROCm torch was found")


def test_with_no_torch_anywhere_nothing_is_found(tmp_path, monkeypatch):
    venv(tmp_path / "empty")
    monkeypatch.setenv("PATH", str(tmp_path / "empty/bin"))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "empty/bin/python"))
    assert fit.find_fit({}) == fit.Fit(None, None, None, named=False)
    assert fit.find_fit({"torch-rocm": "10.0"}) == fit.Fit("7.15", "10.0", None, named=True)


def test_an_extension_finds_a_working_hipcc_from_a_home_with_a_space():
    contents = {
        "pyproject.toml": b'[build-system]\nrequires=[]\nbuild-backend="b"\nbackend-path=["."]',
        "b.py": BACK_END,
        "a.hip": (TINY_PROJECT / "shift.hip").read_bytes(),
    }
    tree, targets = Component("source", Written(contents)), ("gfx90a",)
    step = TorchExtension(tree, (), toolchain=choose("debian", targets), targets=targets)
    execute.make(tree)
    assert offload.targets(execute.make(Component("package", step)).path / "a.whl") == {"gfx90a"}
