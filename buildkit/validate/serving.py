"""The hook through which a recipe lets `deploy` and `serve` run its server and ask it things."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

from buildkit.machines.runner import Runner


@dataclass(frozen=True)
class Model:
    kind: Literal["file", "folder", "name"]
    """A name is for the server to fetch."""
    name: str
    """Of a file or folder, the absolute path."""
    size: int = 0
    unsent: tuple[Path, ...] = ()
    """Its files, if they are on this machine and the server runs on another."""


@dataclass(frozen=True)
class Serving:
    """How one server is to run."""

    model: Model
    address: str
    port: int
    arguments: tuple[str, ...] = ()
    """The user's own."""
    key_file: str | None = None
    """It holds the API key."""
    cards: int = 0
    """How many it is given. With fewer, it must fail rather than use the CPU."""


class NotReadyError(Exception):
    """The server does not listen yet, or is still loading."""


class NoAnswerError(Exception):
    """The server is up, and waiting will not make it answer."""


class Ask(Protocol):
    def __call__(self, path: str, body: object = None) -> Any:
        """GET, or POST `body`, and give the reply's JSON. Raises one of the two errors above."""


class Server(ABC):
    program: ClassVar[str]
    """In the artifact's `bin`."""
    port: ClassVar[int] = 8080

    @abstractmethod
    def model(self, name: str, runner: Runner) -> Model:
        """What the user named, to be served on the runner's machine. Raises `InputError`."""

    @abstractmethod
    def arguments(self, serving: Serving, env: Mapping[str, str]) -> list[str]:
        """Raises `InputError` if the user's arguments or `env` would undo the rest."""

    @abstractmethod
    def answer(self, serving: Serving, ask: Ask) -> str:
        """Have it do real work with its model, and give the result in a few words."""
