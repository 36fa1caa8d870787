"""The units, before the real systemd's own checker."""

import shutil
import subprocess
from pathlib import Path

import pytest

from buildkit.features.deploy import timer, units


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="no systemd-analyze")
def test_systemd_has_no_complaint(tmp_path):
    folder = Path('/srv/100% $x "y" %Z')
    texts = timer.texts("chat")
    for name, is_root in (("user", False), ("root", True)):
        texts[f"{name}.service"] = units.server(
            "chat", folder / "service", is_root=is_root, writable=[folder], read_only=[folder / "a"]
        )
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    command = ["systemd-analyze", "verify", *(tmp_path / name for name in texts)]
    result = subprocess.run(command, capture_output=True, text=True)
    ours = [line for line in result.stderr.splitlines() if any(name in line for name in texts)]
    assert (result.returncode, ours) == (0, [])
