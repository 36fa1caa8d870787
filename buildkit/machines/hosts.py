"""The machine that `--on` names."""

from buildkit.machines.local import LocalRunner
from buildkit.machines.runner import Runner


def for_host(destination: str | None) -> Runner:
    """With no destination, this machine."""
    if destination is None:
        return LocalRunner()
    from buildkit.machines.ssh import SshRunner

    return SshRunner(destination)
