"""Stand-ins for what `buildkit stack` works on: an artifact, and indexes of torch's wheels."""

import subprocess
import sys
import zipfile

from buildkit.artifact import contents
from tests.support.indexes import make_wheel
from tests.support.sources import write_tree
from tests.support.stored import manifest_of
from tests.support.torch_environments import version_file


def small_artifact(folder, runtime=True):
    write_tree(folder, {"bin/llama-server": "", **({"runtime/lib/a.so": ""} if runtime else {})})
    manifest_of("a" * 20, files=contents.describe(folder)).write(folder)
    return folder


def torch_wheel(folder, version, hip=None, requires=(), code=""):
    """A torch that has its versions, and sees no GPU unless `code` says otherwise."""
    wheel = make_wheel(folder, "torch", version, requires=requires)
    with zipfile.ZipFile(wheel) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["torch/version.py"] = version_file(version, hip)
    members["torch/__init__.py"] = (
        f"from . import version\nclass cuda:\n    is_available = lambda: False\n{code}"
    )
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return wheel


def as_index(folder):
    """Add a page for each project to a folder of wheels, and return the index's address."""
    for wheel in folder.glob("*.whl"):
        page = folder / wheel.name.partition("-")[0].replace("_", "-") / "index.html"
        page.parent.mkdir(exist_ok=True)
        with page.open("a") as links:
            links.write(f'<a href="{wheel.as_uri()}">{wheel.name}</a>\n')
    return folder.as_uri()


def pip(environment, *arguments):
    command = [sys.executable, "-m", "pip", "--python", environment / "bin/python", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def installed(environment):
    found = environment.glob("lib/*/site-packages/*.dist-info")
    return dict(path.stem.split("-") for path in found)
