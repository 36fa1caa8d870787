"""`buildkit status`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from buildkit.cli.output import JsonFlag, emit, table

if TYPE_CHECKING:
    from buildkit.features.deploy.status import CardState, Status

_NOTHING = "There are no profiles. `buildkit deploy --on USER@HOST --model MODEL` makes one."


def register(app: typer.Typer) -> None:
    app.command()(status)


def status(
    profile: Annotated[str | None, typer.Argument(help="Default: all.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show each profile's build, service and cards."""
    from buildkit.features.deploy.status import of_all

    found = of_all(profile)
    document = {"profiles": [asdict(each) for each in found]}
    emit(document, as_json, lambda: "\n\n".join(map(_in_words, found)) or _NOTHING)


def _in_words(status: "Status") -> str:
    service = f"{status.service} on {status.on or 'this machine'}"
    if status.service in ("failing", "stopped"):
        service += f". See `buildkit logs {status.profile}`."
    rows = [
        ("Profile:", status.profile),
        ("Build:", "  ".join(filter(None, [status.key or "none", status.version, status.verdict]))),
        ("Service:", service if status.service else "not deployed"),
        ("Problem:", status.problem),
        ("Address:", status.url),
        ("Model:", status.model),
        ("Upgrades:", status.auto_upgrade and "every night"),
        *(("Card:", _card(card)) for card in status.cards),
    ]
    return table((), [row for row in rows if row[1]])


def _card(card: "CardState") -> str:
    parts = [card.name]
    if card.temperature is not None:
        parts.append(f"{card.temperature:.0f} °C")
    if card.memory_total:
        parts.append(f"{card.memory_used / 2**30:.1f} of {card.memory_total / 2**30:.0f} GiB")
    return ", ".join(parts)
