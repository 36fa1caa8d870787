"""How busy and how hot a card is, from the files that the amdgpu driver keeps in sysfs."""

from collections.abc import Mapping
from dataclasses import dataclass

from buildkit.gpu.model import Gpu

_BUSY_PERCENT = 20
_BUSY_MEMORY = 0.25  # a desktop takes less than this, and a loaded model more
_THROTTLE_MARGIN = 5  # clocks begin to drop a little before the critical temperature
_FILES = (
    "gpu_busy_percent",
    "mem_info_vram_total",
    "mem_info_vram_used",
    "hwmon/hwmon*/temp*_crit",
    "hwmon/hwmon*/temp*_input",
)


@dataclass(frozen=True)
class Reading:
    busy_percent: int = 0
    memory_used: int = 0
    memory_total: int = 0
    temperature: float | None = None
    """In °C, on the hottest sensor."""
    throttled: bool = False

    @property
    def why_busy(self) -> str | None:
        if self.memory_used > _BUSY_MEMORY * self.memory_total > 0:
            used, total = self.memory_used / 2**30, self.memory_total / 2**30
            return f"{used:.1f} of {total:.0f} GiB in use"
        return f"{self.busy_percent}% load" if self.busy_percent >= _BUSY_PERCENT else None


def patterns(gpu: Gpu) -> list[str]:
    """The files that `reading` wants."""
    return [f"{_folder(gpu)}{name}" for name in _FILES]


def reading(gpu: Gpu, files: Mapping[str, str]) -> Reading:
    """From the texts of the files, by path. Whatever a card does not report is left at rest."""
    values = {
        path.removeprefix(_folder(gpu)): int(content)
        for path, content in files.items()
        if path.startswith(_folder(gpu)) and content.strip().isdecimal()
    }
    sensors = [
        (value / 1000, values.get(name.replace("_input", "_crit"), 0) / 1000)
        for name, value in values.items()
        if name.endswith("_input")
    ]
    return Reading(
        busy_percent=values.get("gpu_busy_percent", 0),
        memory_used=values.get("mem_info_vram_used", 0),
        # An integrated GPU's own memory is a small carve-out, which the desktop alone may fill.
        memory_total=0 if gpu.integrated else values.get("mem_info_vram_total", 0),
        temperature=max((now for now, _ in sensors), default=None),
        throttled=any(now >= critical - _THROTTLE_MARGIN > 0 for now, critical in sensors),
    )


def _folder(gpu: Gpu) -> str:
    return f"/sys/class/drm/renderD{gpu.render_minor}/device/"
