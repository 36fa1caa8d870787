"""The `[profiles.NAME]` tables: what `buildkit upgrade` builds, and where it proves it."""

from dataclasses import dataclass

from buildkit.config.fleet import Matrix


@dataclass(frozen=True)
class Profile(Matrix):
    """The keys of `[[matrix]]`, for one build: it has one `ref`, and code for every `arch`."""

    recipe: str = "llama"
    ref: str = ""
    """Empty for the newest."""
    on: str | None = None
    """The machine with the card, as ssh names it."""
    model: str | None = None
    """In place of the one in `[validate]`."""
