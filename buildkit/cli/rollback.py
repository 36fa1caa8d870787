"""`buildkit rollback`."""

import typer

from buildkit.cli.output import JsonFlag
from buildkit.cli.profile_state import Profile, show_move


def register(app: typer.Typer) -> None:
    app.command()(rollback)


def rollback(profile: Profile = None, as_json: JsonFlag = False) -> None:
    """Go back to a profile's previous build. A second rollback undoes the first."""
    from buildkit.features.upgrade import by_hand

    show_move(by_hand.rollback(profile), as_json)
