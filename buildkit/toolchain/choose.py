"""Which toolchain a build will use."""

from collections.abc import Sequence

from buildkit.toolchain import managed
from buildkit.toolchain.model import Toolchain


def choose(
    wanted: str | None,
    targets: Sequence[str],
    *,
    hip_at_least: str | None = None,
    hip_major: int | None = None,
) -> Toolchain:
    return managed.planned(wanted or "debian")
