"""What all images share. Of a user's text, a Dockerfile gets only a checked image name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

from buildkit.errors import CheckError, InputError
from buildkit.features.stack import compose
from buildkit.features.stack.machine import GpuSetup
from buildkit.gpu import targets as gpu_targets
from buildkit.validate import verdicts

_IMAGE = re.compile(r"[A-Za-z0-9][\w.:/@-]{0,300}", re.ASCII)


@dataclass(frozen=True)
class ImageChoices:
    base: str | None = None
    port: int | None = None
    command: Sequence[str] = ()
    access: compose.Access = field(default_factory=compose.Access)


def as_owner(folder: Path, *, even_root: bool) -> dict[str, str]:
    """With no capabilities, even root cannot use another user's files."""
    owner = next(path for path in (folder, *folder.parents) if path.exists()).stat()
    return {"user": f"{owner.st_uid}:{owner.st_gid}"} if owner.st_uid or even_root else {}


def dockerfile_of(file: Path, base: str, machine: GpuSetup, **values: object) -> str:
    if not _IMAGE.fullmatch(base):
        raise InputError(f"{base!r} is not the name of an image.", "Write it as in debian:13-slim.")
    source = file.read_text(encoding="utf-8")
    template = jinja2.Template(
        source, undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    targets = ", ".join(gpu_targets.info(target).arch for target in machine.targets)
    rendered: str = template.render(base=base, targets=targets, **values)
    return rendered


def refuse_failed(key: str) -> None:
    if verdicts.of(key) == "failed":
        raise CheckError(f"The build {key} failed its checks.", f"See `buildkit validate {key}`.")
