"""Python environments for the torch recipes to look at, and altered copies of their wheels."""

import fcntl
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from buildkit.artifact import manifest
from buildkit.machines.local import LocalRunner
from buildkit.support import files
from buildkit.validate.model import Subject
from tests.support import CHECKOUT
from tests.support.sources import write_tree

DATA = CHECKOUT / "tests/data/torch"
# Upstream publishes no sdist. This fork's has the same GPU sources, but no CMakeLists.txt.
BITSANDBYTES_SDIST = (
    "bitsandbytes-cpu-fork",
    "0.50.2.dev9",
    "9fce2e0bcda326a14804eb4ceb0d6440b458ecc1abf3a6b933d164174f7a802b",
)


def venv(folder, contents=None):
    """A virtual environment with these files in its site-packages. Returns that folder."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (site,) = folder.glob("lib/*/site-packages")
    write_tree(site, contents or {})
    return site


def version_file(version, hip=None, rocm=None, cuda=None):
    """torch/version.py, as torch writes it."""
    names = {"cuda": cuda, "hip": hip, "rocm": rocm, "xpu": None}
    lines = [f"{name}: Optional[str] = {value!r}\n" for name, value in names.items()]
    return f"from typing import Optional\n__version__ = {version!r}\n{''.join(lines)}"


def torch_in_name_only(folder, version, *, triton=None, **versions):
    """An environment whose torch has its versions and nothing else. Returns its folder."""
    contents = {
        "torch/__init__.py": "raise ImportError('no libtorch')",
        "torch/version.py": version_file(version, **versions),
    }
    if triton:
        contents["triton/__init__.py"] = f"__version__ = {triton!r}\n"
    venv(folder, contents)
    return folder


def cpu_torch_as_rocm(folder, hip, libraries):
    """The tests' own torch, but with a HIP version, and loading `libraries` as it is imported."""
    real = Path(find_spec("torch").origin).parent
    loads = "".join(f"ctypes.CDLL({str(path)!r})\n" for path in libraries)
    text = (
        version_file("2.13.0+rocm", hip)
        + f"git_version = ''\ndebug = False\nimport ctypes\n{loads}"
    )
    site = venv(folder, {"torch/version.py": text, "tests.pth": sysconfig.get_path("purelib")})
    for path in real.iterdir():
        if path.name not in ("version.py", "__pycache__"):
            (site / "torch" / path.name).symlink_to(path)
    return folder


def made_once(path, make):
    """`make(path)`, unless this or another worker has done so."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f"{path.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            with files.atomically(path) as draft:
                make(draft)
    return path


def unpacked(build, folder):
    with zipfile.ZipFile(build["wheels"][0]) as wheel:
        wheel.extractall(folder)
    return folder


def subject_with(build, contents, **options):
    """The artifact of a build, but with a wheel that holds the folder `contents`."""
    name = Path(build["wheels"][0]).name
    Path(shutil.make_archive(contents, "zip", contents)).rename(contents.parent / name)
    described = replace(manifest.read(Path(build["path"])), files={name: {}})
    return Subject(contents.parent, described, LocalRunner(), (), options)


def undo_patch(name, folder):
    patch = CHECKOUT / "patches" / name
    subprocess.run(["git", "apply", "--reverse", patch], cwd=folder, check=True)


def statuses(build):
    return {check["name"]: check["status"] for check in build["validation"]["checks"]}
