"""Every build loads its recipe, so one with nothing to do waits for all that the recipe imports."""

import subprocess
import sys


def test_our_recipes_import_nothing_heavy():
    code = "import sys; from buildkit.engine import recipes; recipes.listing(); print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "buildkit_recipes.llama" in modules
    assert not modules & {"elftools", "numpy", "pydantic", "requests", "ssl"}
