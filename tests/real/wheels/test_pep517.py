"""Wheels from a real build back end, with a build environment from the real pip."""

import subprocess
import sys
import zipfile
from dataclasses import replace

import pytest

from buildkit.errors import BuildError, DownloadError, InputError
from buildkit.plan import Component
from buildkit.steps.overlay import Overlay
from buildkit.steps.pep517 import Pep517Build, Python
from buildkit.steps.wheel import Wheel
from buildkit.support import files
from tests.support.wheels import assert_record_is_right, described, files_component, made

SETUP = """
import importlib.util, os, setuptools
seen = [name for name in ("borrowed", "pytest") if importlib.util.find_spec(name)]
seen += [name for name in ("STATED", "INHERITED") if name in os.environ]
if "borrowed" in seen:
    import borrowed
setuptools.setup(
    name="Demo.Project", version="1.2", packages=["demo"], package_data={"demo": ["*.txt"]},
    scripts=["greet"], description=" ".join(seen), long_description="A demo.",
)
"""
TREE = files_component({"setup.py": SETUP, "demo/__init__.py": "", "greet": "#!/bin/sh\necho hi\n"})
BUILD = Pep517Build(TREE, ("setuptools>=77",))


def test_a_build_sees_only_what_is_stated_and_its_finished_wheel_installs(home, monkeypatch):
    monkeypatch.setenv("INHERITED", "1")
    extra = Overlay(files_component({"out/a.txt": "a", "out/b.bin": "b"}), "demo", "out")
    built = Component("built", replace(BUILD, overlays=(extra,), variables={"STATED": "1"}))
    wheel = made(Component("wheel", Wheel(built, ("gfx906",), "6.4.3")))

    assert described(wheel)["Summary"] == "STATED"
    assert "demo/a.txt" in zipfile.ZipFile(wheel).namelist()
    assert_record_is_right(wheel)
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--target", "site"]
    subprocess.run([*pip, wheel], check=True)
    assert subprocess.check_output(["site/bin/greet"]) == b"hi\n"

    monkeypatch.setenv("PIP_NO_INDEX", "1")  # the environment is there, so no index is asked
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    made(Component("built", BUILD))
    broken = replace(BUILD, tree=files_component({"setup.py": "raise ValueError('no good')"}))
    with pytest.raises(BuildError, match="ValueError: no good"):
        made(Component("built", broken))


def test_another_python_lends_its_packages_and_is_left_as_it_was(tmp_path):
    other = tmp_path / "other python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", other], check=True)
    (next(other.glob("lib/*/site-packages")) / "borrowed.py").touch()
    before = list(files.walk(other))
    python = Python(other / "bin/python", {"borrowed": "1"})

    assert described(made(Component("built", replace(BUILD, python=python))))["Summary"] == (
        "borrowed"
    )
    assert list(files.walk(other)) == before


def test_requirements_that_pip_cannot_get(monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(DownloadError, match="could not install setuptools<1"):
        made(Component("built", replace(BUILD, requirements=("setuptools<1",))))


def test_a_tree_that_is_no_python_project():
    with pytest.raises(InputError, match="neither"):
        made(Component("built", replace(BUILD, tree=files_component({"README": ""}))))
