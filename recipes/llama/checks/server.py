"""llama-server must answer a chat request.

It listens on a Unix socket in a private folder, so no port is opened and none can be taken.
"""

import http.client
import json
import socket
from dataclasses import dataclass
from pathlib import Path

from buildkit.errors import RemoteError
from buildkit.validate.model import Check, failed, passed, skipped

from .rig import Rig
from .settings import ALL_LAYERS, RunSettings

NAME = "server"
PROGRAM = "llama-server"

_REQUEST = {
    "messages": [{"role": "user", "content": "What is the capital of France?"}],
    "max_tokens": 24,
    "temperature": 0,
}
_LOADING = 503
_MOST_REFUSALS = 60
_SHOWN = 60


def check(rig: Rig, model: Path) -> Check:
    if not rig.subject.has(PROGRAM):
        return skipped(NAME, f"This build has no {PROGRAM}.")
    settings = rig.pinned(RunSettings())
    there = rig.scratch / "server.sock"
    rig.subject.runner.run(["rm", "-f", there], timeout=60)
    flags = [*ALL_LAYERS, *settings.flags(), "-c", "1024", "--host", str(there), "-v"]
    with rig.subject.runner.reach(there) as here:
        client = _Client(rig, here, there)
        run = rig.run(PROGRAM, "-m", rig.place(model), *flags, watch=client.ask, must_succeed=False)
    if client.reply is None:
        return failed(NAME, f"{PROGRAM} did not answer. It {run.result.how_it_ended()}")
    if not (answer := answer_in(client.reply)):
        return failed(NAME, f"{PROGRAM} replied without an answer: {client.reply[:300]!r}")
    rig.require_weights_on(settings.devices, run)
    return passed(NAME, f"It answered a chat request: {answer[:_SHOWN]!r}")


def answer_in(reply: bytes) -> str:
    """A model that thinks first may not get beyond its thoughts in so few tokens."""
    try:
        message = json.loads(reply)["choices"][0]["message"]
        return str(message.get("content") or message.get("reasoning_content") or "").strip()
    except (ValueError, LookupError, TypeError, AttributeError):
        return ""


@dataclass
class _Client:
    rig: Rig
    here: Path
    there: Path
    reply: bytes | None = None
    refusals: int = 0

    def ask(self) -> bool:
        """Try once, and say whether to stop trying."""
        connection = http.client.HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(self.rig.subject.settings.time_limit)
        try:
            connection.sock.connect(str(self.here))
            headers = {"Content-Type": "application/json"}
            connection.request("POST", "/v1/chat/completions", json.dumps(_REQUEST), headers)
            response = connection.getresponse()
            if response.status != _LOADING:
                self.reply = response.read()
        except (OSError, http.client.HTTPException):
            self._refused()
        finally:
            connection.close()
        return self.reply is not None

    def _refused(self) -> None:
        """That is as expected until the server listens. After that, ssh is in the way."""
        runner = self.rig.subject.runner
        if runner.destination and runner.run(["test", "-S", self.there], timeout=60).ok:
            self.refusals += 1
        if self.refusals > _MOST_REFUSALS:
            raise RemoteError(
                f"{PROGRAM} listens on {runner.name}, but ssh does not forward its socket.",
                "Allow AllowStreamLocalForwarding in its sshd_config, and for your key.",
            )
