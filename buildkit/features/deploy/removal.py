"""`deploy --remove`: takes a service away, with all that buildkit sent for it except models."""

from dataclasses import dataclass
from pathlib import Path

from buildkit import config
from buildkit.config.profiles import Profile
from buildkit.engine import profiles
from buildkit.errors import RemoteError
from buildkit.features.deploy import events, timer
from buildkit.features.deploy.deployment import (
    Deployment,
    find,
    installed,
    placement,
    service_lock,
)
from buildkit.machines.hosts import for_host
from buildkit.store import links
from buildkit.support import progress


@dataclass(frozen=True)
class Removal:
    """What was removed, or would be."""

    profile: str
    machine: str | None = None
    folder: Path | None = None
    """The service's folder on that machine. None if no service of ours is removed."""


def remove(name: str | None, on: str | None, *, forget: bool, dry_run: bool) -> Removal:
    """Removes the service and the profile's links. With `forget`, no box is asked or changed."""
    profile = name if name and events.sent(name) else profiles.chosen(name)
    with service_lock(profile):
        deployed = None if _has_only_leftovers(profile, name) else installed(profile)
        if deployed and on:
            find(profile, Profile(on=on))  # refuses another box
        try:
            removal = Removal(profile) if forget else _remove_from_boxes(profile, deployed, dry_run)
        except RemoteError as error:
            advice = "If that machine is gone for good, add --forget."
            raise RemoteError(error.cause, f"{error.next_step} {advice}") from error
        if not dry_run:
            timer.turn_off(profile)
            events.add_removal(profile)
            if deployed or (name and not _has_table(profile)):
                links.remove(profile)
    return removal


def _has_only_leftovers(profile: str, name: str | None) -> bool:
    """A first deploy that failed leaves what it sent, and a deleted table leaves its links."""
    is_orphan = name and not _has_table(profile) and profile in links.names()
    return not placement(profile) and bool(events.sent(profile) or is_orphan)


def _has_table(profile: str) -> bool:
    return profile in config.load().profiles


def _remove_from_boxes(profile: str, deployed: Deployment | None, dry_run: bool) -> Removal:
    removal = Removal(profile)
    if deployed and (owner := deployed.other_owner()):
        progress.warn(f"{owner} has taken the service over, so it stays on the box.")
    elif deployed:
        removal = Removal(profile, deployed.runner.name, deployed.box.folder)
        if not dry_run:
            deployed.service.remove()
            deployed.box.collect(())
            deployed.box.remove()
    for on, trees in {} if dry_run else events.sent(profile).items():
        is_its_box = deployed and deployed.table.on == on
        runner = deployed.runner if deployed and is_its_box else for_host(on)
        runner.remove_placed(trees)
    return removal
