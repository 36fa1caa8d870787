"""Runs programs on another machine, which needs only an sshd, a POSIX shell and coreutils.

The user's login shell may be of any kind, so it is given one fixed command. That reads a script
for `sh` from standard input, and whatever follows the script is the script's own input.
"""

import base64
import re
import shlex
import shutil
import signal
import socket as sockets
import tempfile
import time
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from buildkit.errors import InputError, RemoteError
from buildkit.gpu import detect, kfd, rocminfo
from buildkit.gpu.model import Host
from buildkit.machines import shell, shipping
from buildkit.machines.runner import INHERITED, Runner
from buildkit.support import process
from buildkit.support.process import Watch

_OPTIONS = (
    "BatchMode=yes",  # there is no terminal to ask on
    "ConnectTimeout=20",
    "RemoteCommand=none",
    "ServerAliveCountMax=3",
    "ServerAliveInterval=10",
)
_SECONDS_TO_NOTICE_A_DROP = 60
_SECONDS_TO_KILL = 5
_OUT_OF_TIME = (124, -signal.SIGKILL, -signal.SIGTERM)  # the last is from BusyBox's timeout
# Login scripts and banners print things too, and ssh's exit status can be its own or ours.
_BEGIN, _END = "<buildkit>\n", "</buildkit>"
_ENDING = re.compile(rf"{_END} (\d+)\n")

# sshd leaves a command running when its connection drops. It does close the command's input.
_UNTIL_DISCONNECTED = """
exec 3<&0
{command} 3<&- &
program=$!
{{ cat <&3; kill $program; }} >/dev/null 2>&1 &
watcher=$!
wait $program
status=$?
kill $watcher 2>/dev/null
exit $status
"""
_ROCMINFO = """
PATH=$PATH:${ROCM_PATH:-/opt/rocm}/bin
unset ROCR_VISIBLE_DEVICES HSA_OVERRIDE_GFX_VERSION
command -v rocminfo >/dev/null && timeout 20 rocminfo 2>&1
"""


class SshRunner(Runner):
    destination: str

    def __init__(self, destination: str, variables: Mapping[str, str] | None = None) -> None:
        if not re.fullmatch(r"[\w\[][\w.:@%/+\[\]-]*", destination) or "@-" in destination:
            raise InputError(
                f"{destination!r} is not an ssh destination.",
                "Write user@host, ssh://user@host:port, or a Host from your ssh config.",
            )
        self.destination = destination
        self._given = dict(variables or {})
        self._placed: dict[tuple[Path, ...], Path] = {}
        self._sockets = Path(tempfile.mkdtemp(prefix="buildkit-", dir="/tmp"))
        weakref.finalize(self, shutil.rmtree, self._sockets, ignore_errors=True)

    def host(self) -> Host:
        return self._host

    def variables(self) -> dict[str, str]:
        return self._variables

    def place(self, path: Path, *beside: Path) -> Path:
        paths = (path, *beside)
        if paths not in self._placed:
            self._placed[paths] = shipping.ship(paths, self.name, self._output)
        return self._placed[paths]

    def remove_placed(self, names: Collection[str]) -> None:
        self._placed.clear()  # so that `place` looks again
        shipping.forget(sorted(names), self.name, self._output)

    def run(
        self,
        command: process.Command,
        *,
        env: Mapping[str, str] | None = None,
        timeout: float,
        watch: Watch | None = None,
    ) -> process.Result:
        settings = (f"{k}={v}" for k, v in {**self.variables(), **(env or {})}.items())
        # Through a pipe, since every user there can read the arguments of `timeout`.
        steps = [f"export {shlex.quote(setting)}" for setting in settings]
        steps.append(f"cd / && exec {shlex.join(map(str, command))} </dev/null")
        bare_shell = _with_timeout(timeout, ["env", "-i", "/bin/sh"])
        piped = f"printf %s {shlex.quote('; '.join(steps))} | {bare_shell}"
        shown = process.to_paste(command, None, env)
        return self._logged(_UNTIL_DISCONNECTED.format(command=piped), shown, timeout, watch)

    def run_hook(self, command: process.Command, *, timeout: float) -> process.Result:
        script = f"{_with_timeout(timeout, command)} </dev/null"
        return self._logged(script, process.to_paste(command, None, None), timeout)

    def read(self, patterns: Sequence[str]) -> dict[str, str]:
        words = " ".join("*".join(map(shlex.quote, each.split("*"))) for each in patterns)
        found = self._output(
            f"for file in {words}; do\n"
            """  text=$(cat "$file" 2>/dev/null) && printf '%s\\0%s\\n\\0' "$file" "$text"\n"""
            "done; true"
        ).split("\0")
        return dict(zip(found[::2], found[1::2], strict=False))

    def take(self, path: Path) -> bytes:
        file = shlex.quote(str(path))
        script = f"[ ! -e {file} ] || (base64 -w0 {file} && rm {file})"
        return base64.b64decode(self._output(script, ()))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        folder = self._output("mktemp -d /tmp/buildkit-XXXXXXXX").strip()
        try:
            yield Path(folder)
        finally:
            with suppress(RemoteError):
                self._output(f"rm -rf {shlex.quote(folder)}")

    @contextmanager
    def connect(self, address: str, port: int) -> Iterator[sockets.socket]:
        ours, theirs = sockets.socketpair()
        command = self._ssh(*self._shared, "-q", "-W", f"[{address}]:{port}")
        with ours, ExitStack() as stack:
            with theirs, theirs.makefile("wb") as end:
                stack.enter_context(process.started(command, stdin=end, output=end))
            yield ours

    def refuses_forwarding(self, unused_port: int) -> bool:
        # A shared connection would not pass on the reason.
        alone = ("-oControlPath=none", "-oLogLevel=INFO")
        command = self._ssh(*alone, "-W", f"127.0.0.1:{unused_port}")
        result = process.run(command, timeout=shell.SECONDS_FOR_SMALL_JOBS)
        return "administratively prohibited" in result.stderr

    def host_name(self) -> str:
        printed = process.run(self._ssh("-G"), timeout=shell.SECONDS_FOR_SMALL_JOBS).stdout
        return found[1] if (found := re.search(r"^hostname (.+)", printed, re.M)) else self.name

    @cached_property
    def _variables(self) -> dict[str, str]:
        each = (f"""[ -z "${{{n}+set}}" ] || printf '%s\\0' "{n}=${n}"\n""" for n in INHERITED)
        pairs = (pair.partition("=") for pair in self._output("".join(each)).split("\0") if pair)
        return {name: value for name, _, value in pairs} | self._given

    @cached_property
    def _host(self) -> Host:
        other_nodes = self.variables().get(kfd.OTHER_NODES)
        nodes = other_nodes or kfd.NODES
        found = {Path(p).parent.name: t for p, t in self.read([f"{nodes}/*/properties"]).items()}
        in_kfd = kfd.parse(found[node] for node in sorted(filter(str.isdecimal, found), key=int))
        listing = self.script(_ROCMINFO, timeout=shell.SECONDS_FOR_SMALL_JOBS)
        cut_short = not listing.ok and rocminfo.parse(listing.stdout)
        listed = f"ls -d {kfd.DEVICE} /dev/dri/* 2>/dev/null; true"
        devices = None if other_nodes else self._output(listed).split()
        output = "" if cut_short else listing.stdout
        return detect.conclude(output, in_kfd, self.variables(), devices)

    def _logged(
        self, script: str, shown: str, seconds: float, watch: Watch | None = None
    ) -> process.Result:
        """Runs a script that ends in `timeout`, and returns the result that a local run would."""
        began = time.monotonic()
        result = self.script(script, timeout=seconds + _SECONDS_TO_NOTICE_A_DROP, watch=watch)
        if self.log:
            with self.log.open("a", encoding="utf-8") as sink:
                sink.write(f"\n$ {shown}  # on {self.name}\n{result.stderr}{result.stdout}")
        if result.status - 128 in signal.valid_signals():  # the shell's way to report a signal
            result = replace(result, status=128 - result.status)
        killed = result.status in _OUT_OF_TIME and time.monotonic() - began >= seconds
        return replace(result, timed_out=result.timed_out or killed)

    def _output(self, script: str, data: Iterable[bytes] | None = None) -> str:
        return shell.output(self, script, data)

    def script(
        self,
        script: str,
        data: Iterable[bytes] = (),
        *,
        timeout: float,
        watch: Watch | None = None,
        on_line: Callable[[str], None] | None = None,
    ) -> process.Result:
        begin = f"printf {shlex.quote(_BEGIN)}"
        framed = f'{begin}; {begin} >&2\n(\n{script}\n)\necho "{_END} $?"'
        heard = on_line and _between_marks(on_line)
        with shell.fed(framed, data) as (line, stdin):
            command = [*self._ssh(*self._shared), f"sh -c '{line}'"]
            result = process.run(command, timeout=timeout, stdin=stdin, watch=watch, on_line=heard)
        _, begun, stdout = result.stdout.partition(_BEGIN)
        stderr = result.stderr.partition(_BEGIN)[2]
        if ending := _ENDING.search(stdout):
            return process.Result(int(ending[1]), stdout[: ending.start()], stderr)
        if begun and result.timed_out:
            return replace(result, stdout=stdout, stderr=stderr)
        if begun:
            raise RemoteError(
                f"The connection to {self.name} was lost.",
                "Check that the machine is up, and run the command again. Sent files are kept.",
            )
        raise RemoteError(
            f"Cannot run commands on {self.name}: {result.tail(3) or 'ssh gave no reason'}",
            f"Check that `ssh {self.name} true` works without asking anything.",
        )

    @property
    def _shared(self) -> list[str]:
        """The options for one shared connection: some firewalls ban a client that makes many."""
        shared = ("ControlMaster=auto", f"ControlPath={self._sockets}/master", "ControlPersist=15")
        return [f"-o{each}" for each in (*shared, "ClearAllForwardings=yes")]

    def _ssh(self, *arguments: str) -> list[str]:
        return ["ssh", "-T", *(f"-o{each}" for each in _OPTIONS), *arguments, "--", self.name]


def _with_timeout(seconds: float, command: process.Command) -> str:
    """The limit is kept there, so that a slow connection is never taken for a hung program."""
    return shlex.join(map(str, ["timeout", "-k", _SECONDS_TO_KILL, seconds, *command]))


def _between_marks(on_line: Callable[[str], None]) -> Callable[[str], None]:
    has_begun = False

    def hear(line: str) -> None:
        nonlocal has_begun
        if has_begun and not _ENDING.search(line):
            on_line(line)
        has_begun = has_begun or line.endswith(_BEGIN)

    return hear
