"""Making a chosen toolchain ready to compile."""

from collections.abc import Sequence

from buildkit.toolchain import managed, unpack
from buildkit.toolchain.model import Rocm, Toolchain


def prepare(toolchain: Toolchain, targets: Sequence[str]) -> Rocm:
    return unpack.layout(managed.install(toolchain.name).path)
