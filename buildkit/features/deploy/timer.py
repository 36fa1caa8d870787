"""The timer on the build machine that upgrades a profile every night."""

import os
import shlex
import sys

from buildkit.config import edit
from buildkit.errors import InputError
from buildkit.features.deploy import systemd, units
from buildkit.machines.local import LocalRunner
from buildkit.support import home


def texts(profile: str) -> dict[str, str]:
    """Its units, by name."""
    description = f"Upgrade buildkit's profile {profile}"
    job, timer = _names(profile)
    return {
        job: units.job(description, _command(profile), _variables()),
        timer: units.nightly(f"{description} every night"),
    }


def require_possible(profile: str) -> systemd.Systemd:
    if not (here := systemd.find(LocalRunner())):
        settings = (f"{name}={value}" for name, value in _variables().items())
        line = shlex.join(["env", *settings, *_command(profile)]).replace("%", r"\%")
        raise InputError(
            "--auto-upgrade needs systemd on this machine.",
            f"Leave it out, and add this line with `crontab -e`:\n0 4 * * * {line}",
        )
    return here


def turn_on(profile: str) -> None:
    here, timer = require_possible(profile), _names(profile)[1]
    here.install(texts(profile), timer)
    here.must(here.line("systemctl", "start", timer))


def turn_off(profile: str) -> bool:
    """Says whether it was on."""
    here = systemd.find(LocalRunner())
    return bool(here and here.remove(*_names(profile)))


def is_on(profile: str) -> bool:
    here = systemd.find(LocalRunner())
    return bool(here and here.has(_names(profile)[1]))


def _names(profile: str) -> tuple[str, str]:
    return f"buildkit-upgrade-{profile}.service", f"buildkit-upgrade-{profile}.timer"


def _command(profile: str) -> list[str]:
    # -P: a timer starts in the user's home, where a clone named buildkit would be imported.
    return [sys.executable, "-P", "-m", "buildkit", "upgrade", profile]


def _variables() -> dict[str, str]:
    return {
        "BUILDKIT_HOME": str(home.root()),
        "BUILDKIT_CONFIG": str(edit.path()),
        "PATH": os.environ.get("PATH", os.defpath),
    }
