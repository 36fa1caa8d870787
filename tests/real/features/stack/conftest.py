import os

import pytest

from tests.support.indexes import make_wheel
from tests.support.stack import as_index, torch_wheel
from tests.support.torch_environments import venv


@pytest.fixture
def environment(tmp_path):
    venv(tmp_path / "my env")
    return tmp_path / "my env"


@pytest.fixture
def cuda_index(tmp_path, monkeypatch):
    """pip's usual index, and an extra one too. Its torch is for CUDA, and is the newest."""
    folder = tmp_path / "usual"
    torch_wheel(folder, "2.14.0")
    make_wheel(folder, "torchvision", "0.29.0")
    make_wheel(folder, "torchaudio", "2.11.0")
    make_wheel(folder, "modest", "1", requires=["torch>=2"])
    make_wheel(folder, "greedy", "1", requires=["torch>=2.14"])
    index = as_index(folder)
    settings = tmp_path / "pip.conf"
    settings.write_text(
        f"[global]\nindex-url = {index}\nextra-index-url = {index}\nfind-links = {folder}\n"
    )
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(settings))
    monkeypatch.setenv("PIP_INDEX_URL", index)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", index)
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    return index
