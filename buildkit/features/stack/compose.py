"""Compose files that give a container its cards, and as little else as will do."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from buildkit.features.stack.machine import GpuSetup

DEVICES = Path("/dev")
# Images do not know the host's `render` group by name. 44 is `video` again, and so harmless.
_RENDER_GROUP = "${RENDER_GID:-44}"


@dataclass(frozen=True)
class Access:
    """What a container gets beyond the least. AMD's examples give all but the last."""

    debugger: bool = False
    host_network: bool = False
    host_ipc: bool = False
    amd_runtime: bool = False


class _Text(str):
    """Always quoted: YAML readers disagree on which bare words are numbers."""


class _Dumper(yaml.SafeDumper):
    pass


_Dumper.add_representer(
    _Text, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", str(text), '"')
)


def service(machine: GpuSetup, access: Access, port: int | None) -> dict[str, Any]:
    """All that concerns privilege. A port is published to this machine alone."""
    settings: dict[str, Any] = {"cap_drop": ["ALL"], "security_opt": ["no-new-privileges:true"]}
    if access.amd_runtime:
        settings |= {"runtime": "amd", "environment": {"AMD_VISIBLE_DEVICES": "all"}}
    else:
        settings["devices"] = [f"/dev/{name}" for name in _nodes(machine)]
    settings["group_add"] = _groups(machine) or ["video", _RENDER_GROUP]
    if access.debugger:
        settings["cap_add"] = ["SYS_PTRACE"]
        settings["security_opt"].append("seccomp=unconfined")
    if access.host_ipc:
        settings["ipc"] = "host"
    if access.host_network:
        settings["network_mode"] = "host"
    elif port:
        settings["ports"] = [f"127.0.0.1:{port}:{port}"]
    return settings


def notes(machine: GpuSetup) -> list[str]:
    if _groups(machine):
        return []
    return [
        "The card is not here, so the container gets all of /dev/dri. Where it runs, first "
        "`export RENDER_GID=$(stat -c %g /dev/kfd)`."
    ]


def mount(source: Path, target: str, *, writable: bool) -> dict[str, Any]:
    """The long form, in which a colon in a path is only a colon."""
    return {"type": "bind", "source": str(source), "target": target, "read_only": not writable}


def render(project: str, name: str, settings: Mapping[str, Any]) -> str:
    project = re.sub("[^a-z0-9]+", "-", project.lower()).strip("-")
    document = _literal({"name": project, "services": {name: settings}})
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10**6)


def _literal(value: Any) -> Any:
    """Compose expands variables in every value, unless their dollar signs are doubled."""
    match value:
        case str():
            return _Text(value if value is _RENDER_GROUP else value.replace("$", "$$"))
        case list():
            return [_literal(item) for item in value]
        case Mapping():
            return {key: _literal(item) for key, item in value.items()}
    return value


def _nodes(machine: GpuSetup) -> list[str]:
    minors = [gpu.render_minor for gpu in machine.cards]
    return ["kfd", *([f"dri/renderD{n}" for n in minors] if minors and all(minors) else ["dri"])]


def _groups(machine: GpuSetup) -> list[str]:
    """The numbers of the groups that own the nodes, if they are this machine's."""
    nodes = [DEVICES / name for name in _nodes(machine)] if machine.cards else []
    groups = {node.stat().st_gid for node in nodes if node.exists() and not node.is_dir()}
    return [str(group) for group in sorted(groups)]
