"""`buildkit profiles`."""

import typer

from buildkit.cli.output import JsonFlag, emit
from buildkit.cli.profile_state import in_words, state_of


def register(app: typer.Typer) -> None:
    app.command("profiles")(list_profiles)


def list_profiles(as_json: JsonFlag = False) -> None:
    """List the profiles, each with its current and previous build."""
    from buildkit.engine import profiles
    from buildkit.store import links

    states = [state_of(links.read(name)) for name in profiles.names()]
    nothing = "There are no profiles. `buildkit deploy` or `buildkit upgrade` makes one."
    emit({"profiles": states}, as_json, lambda: "\n\n".join(map(in_words, states)) or nothing)
