"""The machine that `--on` names."""

from collections.abc import Mapping

from buildkit.machines.local import LocalRunner
from buildkit.machines.runner import Runner


def for_host(destination: str | None, variables: Mapping[str, str] | None = None) -> Runner:
    """With no destination, this machine. `variables` go on top of those set there."""
    if destination is None:
        return LocalRunner(variables=variables)
    from buildkit.machines.ssh import SshRunner

    return SshRunner(destination, variables)
