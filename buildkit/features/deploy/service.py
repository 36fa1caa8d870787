"""What keeps a profile's server running: systemd, or else the box's script."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from buildkit.features.deploy import systemd, units
from buildkit.features.deploy.box import Box
from buildkit.machines import shell

Activity = Literal["active", "failing", "stopped"]

# sshd leaves a command running when its connection drops. It does close the command's input.
_UNTIL_DISCONNECTED = "{command} </dev/null & cat >/dev/null; kill $!"


@dataclass(frozen=True)
class Service:
    box: Box

    @cached_property
    def systemd(self) -> systemd.Systemd | None:
        return systemd.find(self.box.runner)

    @property
    def name(self) -> str:
        return f"buildkit-serve-{self.box.profile}.service"

    @cached_property
    def has_sandbox(self) -> bool:
        return bool(self.systemd and self.systemd.can_sandbox())

    def unit(self, writable: Sequence[str]) -> str | None:
        if not self.systemd:
            return None
        box = self.box
        # ROCm compiles in /tmp at every start. A private one would hide a model that lies there.
        folders = [box.folder / "state", box.cache, Path("/tmp"), *map(Path, writable)]
        return units.server(
            box.profile,
            box.script,
            is_root=self.systemd.is_root,
            writable=folders if self.has_sandbox else None,
            read_only=[box.cache / "buildkit"],  # other names of the builds' files
        )

    def install(self, writable: Sequence[str]) -> bool:
        """Says whether the unit has changed, which takes a restart."""
        if not (self.systemd and (unit := self.unit(writable))):
            return False
        return self.systemd.install({self.name: unit}, self.name)

    def restart(self) -> None:
        """It is never stopped and then started: nobody might be left to start it."""
        if self.systemd:
            self.systemd.must(self.systemd.line("systemctl", "restart", self.name))
        else:
            shell.output(self.box.runner, self.box.line("restart"))

    def remove(self) -> None:
        if self.systemd:
            self.systemd.remove(self.name)
        if "supervised" in self.box.report():
            shell.output(self.box.runner, self.box.line("stop"))

    def activity(self) -> Activity:
        if not self.systemd:
            return "active" if "supervised" in self.box.report() else "stopped"
        states: dict[str, Activity] = {"active": "active", "activating": "failing"}
        return states.get(self.systemd.state(self.name), "stopped")

    def log(self, lines: int, *, with_times: bool = True) -> str:
        command = self._log_command(lines, "short-iso" if with_times else "cat")
        return shell.output(self.box.runner, f"{command} 2>/dev/null || true")

    def follow_log(self, lines: int, on_line: Callable[[str], None]) -> None:
        script = _UNTIL_DISCONNECTED.format(command=f"{self._log_command(lines, 'short-iso')} -f")
        self.box.runner.script(script, timeout=float("inf"), on_line=on_line)

    def _log_command(self, lines: int, style: str) -> str:
        if not self.systemd:
            return shlex.join(["tail", "-n", str(lines), str(self.box.folder / "log")])
        # `--user` would read only the user's own file, which a journal in memory does not have.
        unit = f"{'--unit' if self.systemd.is_root else '--user-unit'}={self.name}"
        return shlex.join(["journalctl", unit, "-q", "--no-pager", "-n", str(lines), "-o", style])
