import numpy as np
import pytest

from buildkit.emulator import preload
from buildkit.engine import execute, virtual
from buildkit.plan import Component
from buildkit.steps.virtual_card import SOURCES, VirtualCard
from tests.support import CHECKOUT
from tests.support.isa import Interpreter


@pytest.fixture(scope="session")
def card(shared_home, rocm, tmp_path_factory):
    """The interpreter, compiled as the product compiles it, with the tests' entry points."""
    paths = [*sorted((SOURCES / "isa").iterdir()), CHECKOUT / "tests/data/isa/entry.cpp"]
    sources = {f"isa/{path.name}": path.read_bytes() for path in paths}
    sources["exports.map"] = b"{ global: dispatch; decode; local: *; };"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BUILDKIT_HOME", str(shared_home))
        made = execute.make(Component("interpreter", VirtualCard(virtual.toolchain(), sources)))
        library = made.path / preload.LIBRARY
    return Interpreter(library, rocm.clang.parent, tmp_path_factory.mktemp("isa"))


@pytest.fixture(autouse=True)
def _quiet_floats():
    with np.errstate(all="ignore"):
        yield
