"""Asking a server for a real answer. The box needs no client: ssh carries the request."""

import http.client
import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Any

from buildkit.errors import RemoteError
from buildkit.machines.runner import Runner
from buildkit.support import background
from buildkit.validate.serving import NoAnswerError, NotReadyError, Server, Serving

_SECONDS_BETWEEN_TRIES = 0.5
_MOST_REFUSALS = 40
_LISTEN = "0A"


def ports_in_use(runner: Runner) -> set[int]:
    tables = runner.read(["/proc/net/tcp", "/proc/net/tcp6"]).values()
    rows = (line.split() for table in tables for line in table.splitlines())
    return {int(row[1].rpartition(":")[2], 16) for row in rows if row[3:4] == [_LISTEN]}


@dataclass
class Client:
    runner: Runner
    server: Server
    serving: Serving
    api_key: str | None = field(repr=False)
    seconds: float
    _refusals: int = 0

    def answer(self, is_alive: Callable[[], bool]) -> str:
        """Wait for the server's first answer. Raises `NoAnswerError` once there can be none."""
        deadline = time.monotonic() + self.seconds
        while is_alive():
            asking = background.start(lambda: self.server.answer(self.serving, self._ask))
            try:
                return asking.result(min(deadline - time.monotonic(), threading.TIMEOUT_MAX))
            except TimeoutError:
                raise NoAnswerError(f"It gave no answer within {self.seconds:,.0f} s.") from None
            except NotReadyError:
                time.sleep(_SECONDS_BETWEEN_TRIES)
        raise NoAnswerError("It ended before it gave an answer.")

    def _ask(self, path: str, body: object = None) -> Any:
        address = ip_address(self.serving.address)
        loopback = "127.0.0.1" if address.version == 4 else "::1"
        host = loopback if address.is_unspecified else str(address)
        headers = {"Content-Type": "application/json"}
        headers |= {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        method, payload = ("GET", None) if body is None else ("POST", json.dumps(body))
        connection = http.client.HTTPConnection(host, self.serving.port)
        try:
            with self.runner.connect(host, self.serving.port) as connection.sock:
                connection.request(method, path, payload, headers)
                with connection.getresponse() as response:
                    reply = response.read()
        except (OSError, http.client.HTTPException) as error:
            self._refused()
            raise NotReadyError from error
        self._refusals = 0
        if response.status == http.HTTPStatus.SERVICE_UNAVAILABLE:
            raise NotReadyError
        if response.status == http.HTTPStatus.OK:
            with suppress(ValueError):
                return json.loads(reply)
        raise NoAnswerError(f"It replied to {path} with status {response.status}: {reply[:300]!r}")

    def _refused(self) -> None:
        """That is as expected until the server listens. After that, ssh may be in the way."""
        self._refusals += self.serving.port in ports_in_use(self.runner)
        if self.runner.destination and self._refusals > _MOST_REFUSALS:
            raise RemoteError(
                f"The server listens on {self.runner.name}, but ssh does not reach its port.",
                "Allow AllowTcpForwarding in its sshd_config, and for your key.",
            )
