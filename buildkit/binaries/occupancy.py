"""How many waves of a kernel fit on one SIMD at a time."""

from dataclasses import dataclass
from math import ceil

_SIMDS = 4
# The most scalar registers that allow each number of waves. From gfx10 on they are no limit.
_WAVES_BY_SGPRS = ((80, 10), (88, 9), (100, 8))


@dataclass(frozen=True)
class _Unit:
    """A compute unit, or from gfx10 on the pair of them that shares memory."""

    waves: int
    vgprs: int
    """On each SIMD, counted for waves of 64."""
    vgpr_step: int
    shared_memory: int
    has_few_sgprs: bool = False


_GCN = _Unit(10, 256, 4, 64 << 10, has_few_sgprs=True)
_CDNA_2 = _Unit(8, 512, 8, 64 << 10, has_few_sgprs=True)
# The first prefix that matches a target counts.
_UNITS = {
    ("gfx950",): _Unit(8, 512, 8, 160 << 10, has_few_sgprs=True),
    ("gfx90a", "gfx94", "gfx9-4"): _CDNA_2,
    ("gfx8", "gfx9"): _GCN,
    ("gfx101", "gfx10-1"): _Unit(20, 512, 4, 128 << 10),
    ("gfx1100", "gfx1101", "gfx1151", "gfx120"): _Unit(16, 768, 12, 128 << 10),
    ("gfx10", "gfx11", "gfx12-"): _Unit(16, 512, 8, 128 << 10),
}


def waves_per_simd(
    target: str, *, vgprs: int, sgprs: int, shared_memory: int, workgroup_size: int, wave_size: int
) -> int | None:
    """The limit that registers and static shared memory set. None for an unknown processor."""
    unit = next((unit for names, unit in _UNITS.items() if target.startswith(names)), None)
    if unit is None:
        return None
    scale = 2 if wave_size == 32 else 1  # half as wide, so twice as many registers
    step = unit.vgpr_step * scale
    limits = [unit.waves, unit.vgprs * scale // (ceil(max(vgprs, 1) / step) * step)]
    if unit.has_few_sgprs:
        limits.append(next((waves for most, waves in _WAVES_BY_SGPRS if sgprs <= most), 7))
    if shared_memory:
        waves_per_workgroup = ceil(workgroup_size * scale / 64)
        limits.append(ceil(unit.shared_memory // shared_memory * waves_per_workgroup / _SIMDS))
    return max(min(limits), 1)
