"""A build with the settings to serve it with. A box switches from one whole release to another."""

import json
import shlex
from dataclasses import asdict, dataclass, field
from ipaddress import ip_address

from buildkit.machines.runner import Runner
from buildkit.support import files
from buildkit.validate.serving import Model, Serving


@dataclass(frozen=True)
class Release:
    key: str
    serving: Serving
    script: str = field(repr=False)
    """Becomes the server. Its variables may hold the user's secrets."""

    @property
    def name(self) -> str:
        return f"{self.key}-{files.digest(self.script)[:8]}"

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1) + "\n"

    @classmethod
    def from_json(cls, text: str) -> "Release":
        found = json.loads(text)
        serving, model = found["serving"], found["serving"]["model"]
        serving["model"] = Model(model["kind"], model["name"], model["size"])
        serving["arguments"] = tuple(serving["arguments"])
        return cls(found["key"], Serving(**serving), found["script"])


def script(command: list[str], env: dict[str, str]) -> str:
    exports = (f"export {name}={shlex.quote(value)}\n" for name, value in env.items())
    return f"{''.join(exports)}exec {shlex.join(command)}\n"


def is_private(address: str) -> bool:
    return ip_address(address).is_loopback


def url(address: str, port: int, runner: Runner) -> str:
    """On loopback it is the address on the runner's machine, and at the near end of a tunnel."""
    host = runner.host_name() if ip_address(address).is_unspecified else address
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"
