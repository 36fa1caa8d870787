"""The `[profiles.NAME]` tables: what to build, where to prove it, and how to serve it."""

import ipaddress
import re
from dataclasses import dataclass, field

from buildkit.config.fleet import Matrix
from buildkit.config.validation import Hook, Validate, words

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Profile(Matrix):
    """The keys of `[[matrix]]`, for one build: it has one `ref`, and code for every `arch`."""

    recipe: str = "llama"
    ref: str = ""
    """Empty for the newest."""
    on: str | None = None
    """The machine with the card, as ssh names it."""
    model: str | None = None
    """What is served. For the checks, it takes the place of the one in `[validate]`."""
    args: Hook = ()
    """The server's further arguments."""
    env: dict[str, str | int] = field(default_factory=dict, repr=False)
    listen: str = LOOPBACK
    port: int | None = None
    cards: tuple[int | str, ...] = ()
    """Numbers or UUIDs, as `buildkit detect` lists them. Empty for all."""
    writable: tuple[str, ...] = ()
    """Folders that the service may write to, besides /tmp and the user's cache."""
    start_seconds: int = 600
    """How long the server may take to give its first answer."""
    stop_hook: Hook = ()
    start_hook: Hook = ()
    """This pair takes the place of the one in `[validate]`."""

    def __post_init__(self) -> None:
        try:
            ipaddress.ip_address(self.listen)
        except ValueError:
            raise ValueError("listen must be an IP address, such as 0.0.0.0 for all") from None
        Validate(stop_hook=self.stop_hook, start_hook=self.start_hook)
        if self.port is not None and not 0 < self.port < 2**16:
            raise ValueError("port must be between 1 and 65535")
        if self.start_seconds < 1:
            raise ValueError("start_seconds must be at least 1")
        for name in self.env:
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                raise ValueError(f"{name!r} cannot name a variable")
        if "\0" in "".join(map(str, [*words(self.args), *self.env.values(), self.model])):
            raise ValueError("args, env and model cannot hold a NUL")
        for folder in self.writable:
            if not (folder.startswith("/") and folder.isprintable()):
                raise ValueError(f"writable takes absolute paths, which {folder!r} is not")
