"""`validate` runs in a bare environment, and says what the user's own would change."""

from pathlib import Path

from buildkit.machines.local import LocalRunner
from buildkit.machines.runner import Runner
from tests.support import TINY_PROJECT, buildkit, tiny, virtual

RECIPE = """
from dataclasses import replace
from buildkit.validate.model import passed
{tiny}
def shows_its_environment(subject):
    result = subject.run("tiny", "GIVEN", "HSA_XNACK", env={{"TINY_COMPUTE": "1"}})
    yield passed("shown", " ".join(result.stdout.split()))
RECIPE = replace(RECIPE, checks=(shows_its_environment,))
"""


def test_validate_passes_the_tables_variables_and_warns_of_the_rest(
    shared_home, debian_toolchain, home, tmp_path
):
    source = Path(TINY_PROJECT.parent, "recipes/tiny.py").read_text()
    (tmp_path / "tiny.py").write_text(RECIPE.format(tiny=source))
    (home / "buildkit.toml").write_text('[validate.env]\nGIVEN = 1\nROCR_VISIBLE_DEVICES = "2"\n')
    machine = virtual.machine(tmp_path / "machine", "gfx908", "gfx906", "gfx908", disguised=True)
    own = {"BUILDKIT_RECIPES_FOLDER": tmp_path, "HIP_DEVICE_LIB_PATH": "/old", "HSA_XNACK": 0}
    result = buildkit("validate", tiny.bundled(shared_home), "--json", env=machine.env | own)
    for shown in ("devices=1", f"{machine.described.gpu(2).pci_address}=42", "GIVEN=1"):
        assert shown in result.stdout
    assert "HSA_XNACK=(unset)" in result.stdout
    assert "HIP_DEVICE_LIB_PATH=/old also steers" in result.stderr
    assert "without your HSA_XNACK=0" in result.stderr


def test_another_machines_shell_tells_what_bears_on_rocm_and_no_more(monkeypatch, tmp_path):
    odd = 'a "b"\n* $(c)=d'
    for name, value in {"HSA_ODD": odd, "TEMP": "", "SECRET": "x\nGPU_*=y"}.items():
        monkeypatch.setenv(name, value)
    found = Runner.own_variables(LocalRunner())
    assert (found["HSA_ODD"], found["TEMP"], "SECRET" in found) == (odd, "", False)
    assert Runner.can_write(LocalRunner(), str(tmp_path))
    assert not Runner.can_write(LocalRunner(), f"{tmp_path}/it's $(absent)")
