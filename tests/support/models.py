"""Real models, converted with llama.cpp's own script."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from buildkit.sources.resolve import resolve
from buildkit.support import files

# By name, since a mirror of the hub may not list a model's files.
FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")


def convert(name, destination, home):
    from buildkit_recipes.llama import UPSTREAM
    from buildkit_recipes.llama.tree import VENDORED
    from huggingface_hub import hf_hub_download

    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        patch.setenv("BUILDKIT_HOME", str(home))
        tree, weights = Path(scratch) / "tree", Path(scratch) / name
        for file in FILES:
            hf_hub_download(name, file, local_dir=weights)
        resolve(UPSTREAM, ref=None, pr=None, source=None).copy_to(tree)
        script = tree / VENDORED / "convert_hf_to_gguf.py"
        with files.atomically(destination) as draft:
            command = [sys.executable, script, weights, "--outtype", "q8_0", "--outfile", draft]
            subprocess.run(command, check=True)
