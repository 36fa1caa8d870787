"""llama-server in a container."""

import re
from pathlib import Path

from buildkit.recipe import Image


def _serving(model: Path) -> tuple[Path, str, list[str]]:
    """What to mount, where, and the server's arguments. Other files of the user's stay out."""
    if not model.is_file():
        return model, "/models", ["--models-dir", "/models"]
    inside = f"/models/{model.name}"
    if re.search(r"-\d{5}-of-\d{5}\.gguf$", model.name):  # its other parts lie beside it
        return model.parent, "/models", ["--model", inside]
    return model, inside, ["--model", inside]


def _listening(address: str | None, port: int) -> list[str]:
    return [*(["--host", address] if address else []), "--port", str(port)]


IMAGE = Image(
    "llama-server",
    base="docker.io/library/debian:13-slim",
    dockerfile=Path(__file__).with_name("data") / "server.Dockerfile",
    serving=_serving,
    listening=_listening,
)
