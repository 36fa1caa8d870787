"""`serve`: a profile's server on this machine, for as long as the command runs."""

import math
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from subprocess import Popen

from buildkit.artifact import manifest
from buildkit.config import edit
from buildkit.config.profiles import LOOPBACK, Profile
from buildkit.config.validation import words
from buildkit.engine import pipeline, planning, profiles
from buildkit.errors import CheckError
from buildkit.features.deploy import release
from buildkit.features.deploy.deployment import Deployment, require_server
from buildkit.features.deploy.outage import StartError
from buildkit.machines import cards
from buildkit.machines.local import LocalRunner
from buildkit.store import builds, entries, links
from buildkit.support import process
from buildkit.validate.serving import NoAnswerError


@dataclass(frozen=True)
class Running:
    key: str
    url: str
    key_file: str | None
    child: Popen[bytes]


@contextmanager
def serving(
    name: str | None, keys: Mapping[str, object], arguments: Sequence[str]
) -> Iterator[Running]:
    """A server that has answered. `keys` and `arguments` go on top of the profile's, unsaved."""
    profile = profiles.chosen(name)
    table = edit.changed(_for_here(profiles.table(profile)), keys)
    here = Deployment(profile, replace(table, args=(*words(table.args), *arguments)))
    _ = here.model  # a wrong one shows before the build
    here.require_cards()
    here.require_free_port()
    with ExitStack() as stack:
        with entries.in_use():
            folder = _build(here, keep="arch" not in keys)
            built = manifest.require(folder)
            require_server(built, here.server)
            settings = here.serving(built.targets, here.model)
            client = here.client(settings, math.inf)  # the user is watching, and can stop it
            command, env = here.command(folder, settings), os.environ | here.variables()
            child = stack.enter_context(process.started(command, env=env, output=sys.stderr.buffer))
            try:
                client.answer(lambda: child.poll() is None)
            except NoAnswerError as error:
                raise StartError(
                    f"{here.server.program} does not work. {error}",
                    "Its output is above. To have it explained, add: 2>&1 | buildkit explain -",
                ) from error
        url = release.url(settings.address, settings.port, here.runner)
        yield Running(built.key, url, settings.key_file, child)


def _for_here(table: Profile) -> Profile:
    """Another machine's cards and address mean nothing here."""
    if not table.on:
        return table
    arch = () if LocalRunner().host().gpus else table.arch
    return replace(table, on=None, arch=arch, cards=(), listen=LOOPBACK)


def _build(here: Deployment, *, keep: bool) -> Path:
    """The profile's build if it suits this machine, or else one that does."""
    runner, current = here.runner, links.read(here.profile).current
    build = builds.get(current) if keep and current and entries.whole(current) else None
    if build and (cards.fitting(runner, build.targets) or not runner.host().gpus):
        return entries.folder(build.key) / "files"
    plan = planning.make_plan(replace(profiles.request(here.table), wheels=False), runner)
    here.command(Path(), here.serving(plan.targets, here.model))  # refuses wrong arguments
    checked = pipeline.run(plan, runner, emulate=False)
    if not checked.usable:
        raise CheckError(
            f"{plan.key} failed its checks.", f"`buildkit validate {plan.key}` shows which."
        )
    return checked.built.path
