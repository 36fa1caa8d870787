"""The GPUs that the kernel driver lists in sysfs. This needs no ROCm and starts no process."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from buildkit.gpu import targets
from buildkit.gpu.model import Gpu, pci_address

NODES = Path("/sys/class/kfd/kfd/topology/nodes")
_PROPERTY = re.compile(r"^[ \t]*(\w+)[ \t]+([0-9]{1,20})[ \t]*$", re.MULTILINE)


def read_gpus(nodes: Path | None = None) -> list[Gpu]:
    """Every GPU in ROCr's order, whatever the *_VISIBLE_DEVICES variables say."""
    nodes = nodes or Path(os.environ.get("BUILDKIT_KFD_NODES") or NODES)
    numbered = [node for node in nodes.glob("*") if node.name.isdecimal()]
    return parse(_properties(node) for node in sorted(numbered, key=lambda node: int(node.name)))


def parse(nodes: Iterable[str]) -> list[Gpu]:
    """The GPUs among the texts of `properties` files, given in the order of their nodes."""
    tables = ({key: int(value) for key, value in _PROPERTY.findall(node.lower())} for node in nodes)
    gpus = (table for table in tables if table.get("simd_count"))
    return [_gpu(index, gpu) for index, gpu in enumerate(gpus) if gpu.get("gfx_target_version")]


def _properties(node: Path) -> str:
    try:
        return (node / "properties").read_text(errors="replace")
    except OSError:  # a container may not read a GPU that it was not given; ROCr skips it too
        return ""


def _gpu(index: int, properties: dict[str, int]) -> Gpu:
    arch = targets.from_kfd_version(properties["gfx_target_version"])
    row = targets.known().get(arch)
    unique_id, location = properties.get("unique_id"), properties.get("location_id")
    return Gpu(
        arch=arch,
        name=f"{row.chip} ({row.cards[0]} family)" if row else "AMD GPU",
        # Only some integrated GPUs share a node with their CPU, so the table has a say too.
        integrated=bool(properties.get("cpu_cores_count") or (row and row.integrated)),
        index=index,
        uuid=f"GPU-{unique_id:016x}" if unique_id else None,
        pci_address=pci_address(location, properties.get("domain", 0)) if location else None,
        render_minor=properties.get("drm_render_minor") or None,
    )
