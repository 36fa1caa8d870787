"""What the commands on profiles share."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from buildkit.cli.output import emit, table

if TYPE_CHECKING:
    from buildkit.store.links import Links

Profile = Annotated[str | None, typer.Argument(help="Default: the only one, or else `default`.")]

RESTART = "A running program keeps its old build until you restart it."


def show_move(links: "Links", as_json: bool) -> None:
    state = state_of(links)
    emit(state, as_json, lambda: f"{in_words(state)}\n{RESTART}")


def state_of(links: "Links") -> dict[str, Any]:
    from buildkit.store import builds
    from buildkit.validate import verdicts

    def described(key: str) -> dict[str, Any]:
        build = builds.get(key)
        return {"key": key, "version": build and build.version, "verdict": verdicts.of(key)}

    return {
        "profile": links.profile,
        "path": links.path,
        "current": links.current and described(links.current),
        "previous": links.previous and described(links.previous),
    }


def in_words(state: dict[str, Any]) -> str:
    rows = [("Profile:", state["profile"]), ("Link:", state["path"])]
    for role in ("current", "previous"):
        build = state[role] or {"key": "none"}
        rows.append((f"{role.title()}:", "  ".join(filter(None, build.values()))))
    return table((), rows)
