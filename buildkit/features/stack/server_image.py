"""A small llama-server image: an artifact on a bare system."""

import re
from pathlib import Path

from buildkit.artifact import contents, layout, manifest
from buildkit.errors import CheckError, InputError
from buildkit.features.stack import compose
from buildkit.features.stack.context import Context
from buildkit.features.stack.images import Choices, as_owner, dockerfile_of, refuse_failed
from buildkit.features.stack.machine import Machine
from buildkit.gpu import targets as gpu_targets
from buildkit.gpu.detect import detect

LLAMA_BASE = "docker.io/library/debian:13-slim"


def plan(artifact: Path, folder: Path, model: Path | None, choices: Choices) -> Context:
    """`model` is a GGUF, or a folder of them to serve by name. By default, `models` in `folder`."""
    described = _llama_manifest(artifact, has_own_base=bool(choices.base))
    folder = folder.resolve()
    if folder.is_relative_to(artifact):
        raise InputError(f"{folder} lies within the artifact.", "Give --out another folder.")
    if model and not model.exists():
        raise InputError(f"There is no model at {model}.", "Check the path after --model.")
    model = model.resolve() if model else folder / "models"
    machine = Machine(tuple(map(gpu_targets.base, described.targets)), detect().gpus)
    port = choices.port or 8080
    models, mounted_at, serves = _serving(model)
    local = ["--host", "127.0.0.1"] if choices.access.host_network else []
    service = {
        "build": ".",
        "command": [*serves, *local, "--port", str(port), *choices.command],
        "volumes": [compose.mount(models, mounted_at, writable=False)],
        **as_owner(models, even_root=False),
        "read_only": True,
        "tmpfs": ["/tmp"],
        "init": True,
        "restart": "unless-stopped",
        **compose.service(machine, choices.access, port),
    }
    texts = {
        "Dockerfile": dockerfile_of("llama", choices.base or LLAMA_BASE, machine),
        ".dockerignore": "*\n!artifact\n",
        "compose.yaml": compose.render(f"llama-{described.key[:8]}", "llama", service),
    }
    if model == folder / "models":
        texts["models/README.txt"] = "llama-server offers each GGUF in this folder by its name.\n"
    payload = {f"artifact/{n}": artifact / n for n in (manifest.FILE_NAME, *described.files)}
    return Context(folder, texts, payload, tuple(compose.notes(machine)))


def _serving(model: Path) -> tuple[Path, str, list[str]]:
    """What to mount, where, and the server's arguments. Other files of the user's stay out."""
    if not model.is_file():
        return model, "/models", ["--models-dir", "/models"]
    inside = f"/models/{model.name}"
    if re.search(r"-\d{5}-of-\d{5}\.gguf$", model.name):  # its other parts lie beside it
        return model.parent, "/models", ["--model", inside]
    return model, inside, ["--model", inside]


def _llama_manifest(artifact: Path, has_own_base: bool) -> manifest.Manifest:
    described = manifest.read(artifact) if (artifact / manifest.FILE_NAME).is_file() else None
    if not described or "bin/llama-server" not in described.files:
        raise InputError(
            f"{artifact} is not an artifact with llama-server.",
            "Name the key or folder that `buildkit llama` printed.",
        )
    if not (has_own_base or (artifact / layout.RUNTIME).is_dir()):
        raise InputError(
            "This artifact relies on an installed ROCm, which the image would lack.",
            "Build without --runtime system, or give --base an image that has that ROCm.",
        )
    if damage := contents.differences(artifact, described.files, quick=True):
        raise CheckError(f"The artifact is damaged: {damage[0]}.", "Copy or build it again.")
    refuse_failed(described.key)
    return described
