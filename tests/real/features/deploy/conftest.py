import subprocess

import pytest

from tests.support import gpu_hosts, parrot, sshd
from tests.support.stand_in_card import free_port


@pytest.fixture
def box(tmp_path_factory, monkeypatch):
    """Two MI100s, a real sshd, and no systemd."""
    with sshd.running(tmp_path_factory.mktemp("box")) as box:
        gpu_hosts.write_kfd_nodes(box.kfd, 0, 90008, 90008)
        monkeypatch.setenv("PATH", box.path)
        try:
            yield box
        finally:
            for script in box.deployed.glob("*/service"):
                subprocess.run(["sh", script, "stop"], check=True)


@pytest.fixture
def owner(home):
    return parrot.Owner(home.parent, free_port())


@pytest.fixture
def model(tmp_path):
    path = tmp_path / '100% $HOME\'s "best".gguf'
    path.write_bytes(b"GGUF and so on")
    return path
