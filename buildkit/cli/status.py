"""`buildkit status`."""

import textwrap
from dataclasses import asdict
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from buildkit.cli.output import JsonFlag, emit, table
from buildkit.cli.profile_state import loaded_rows

if TYPE_CHECKING:
    from buildkit.features.deploy.events import Upgrade
    from buildkit.features.deploy.status import CardStatus, Status

_NOTHING = "There are no profiles. `buildkit deploy --on USER@HOST --model MODEL` makes one."
_CAUSE_LENGTH = 300  # --json has all of it
_UPGRADE_NOTES = {
    "postponed": "It is built, but the service was stopped.",
    "unfinished": "It is still running, or it was cut off.",
}


def register(app: typer.Typer) -> None:
    app.command()(status)


def status(
    profile: Annotated[str | None, typer.Argument(help="Default: all.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show each profile's build, service and cards."""
    from buildkit import config
    from buildkit.features.deploy.status import of_all

    with config.tolerant():
        found = of_all(profile)
    document = {"profiles": [asdict(each) for each in found]}
    emit(document, as_json, lambda: "\n\n".join(map(_in_words, found)) or _NOTHING)


def _in_words(status: "Status") -> str:
    rows = [
        ("Profile:", status.profile),
        ("Build:", "  ".join(filter(None, [status.version, status.key or "none", status.verdict]))),
        ("Source:", status.source_date and _age(status.source_date)),
        ("Service:", _service(status)),
        ("Problem:", status.problem),
        ("Address:", status.url),
        ("Model:", status.model),
        *loaded_rows(status.loaded),
        ("Upgrades:", status.auto_upgrade and "every night"),
        ("Last upgrade:", status.last_upgrade and _upgrade(status.last_upgrade)),
    ]
    for card in status.cards:
        rows += [("Card:", _card(card)), *(("Warning:", each) for each in card.warnings)]
    return table((), [row for row in rows if row[1]])


def _age(day: str) -> str:
    days = (datetime.now(UTC).date() - date.fromisoformat(day)).days
    return f"of {day}, {days} days old" if days > 1 else f"of {day}"


def _service(status: "Status") -> str:
    if not status.service:
        return "not deployed"
    service = f"{status.service} on {status.on or 'this machine'}"
    if status.is_stopped_by_owner:
        return f"{service}, until `buildkit start {status.profile}`"
    if status.service in ("failing", "stopped"):
        return f"{service}. See `buildkit logs {status.profile}`."
    return service


def _upgrade(last: "Upgrade") -> str:
    time = f"{datetime.fromisoformat(last.time).astimezone():%Y-%m-%d %H:%M}"
    cause = textwrap.shorten(last.problem or _UPGRADE_NOTES.get(last.status, ""), _CAUSE_LENGTH)
    return f"{time}, {' '.join(filter(None, [last.version, last.status]))}. {cause}"


def _card(card: "CardStatus") -> str:
    parts = [card.name]
    if card.temperature is not None:
        parts.append(f"{card.temperature:.0f} °C")
    if card.memory_total:
        parts.append(f"{card.memory_used / 2**30:.1f} of {card.memory_total / 2**30:.0f} GiB")
    return ", ".join(parts)
