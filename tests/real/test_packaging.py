"""buildkit's own wheel."""

import shutil
import subprocess
import sys
import zipfile

from buildkit.support import files
from tests.support import CHECKOUT

SHIPPED_AS = {"buildkit": "buildkit", "recipes": "buildkit_recipes", "patches": "buildkit_patches"}


def test_the_wheel_has_every_file_under_names_of_our_own(tmp_path):
    source = tmp_path / "source"
    for folder in SHIPPED_AS:
        shutil.copytree(
            CHECKOUT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, source)
    expected = {
        f"{package}/{path.relative_to(source / folder)}"
        for folder, package in SHIPPED_AS.items()
        for path in files.walk(source / folder)
    }
    pack = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path, source]
    subprocess.run(pack, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("hip_buildkit-*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
