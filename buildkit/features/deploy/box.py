"""A profile's files on the machine that serves it. The 1 in the folder's name is their format.

deployed-1/PROFILE/
  service             data/service.sh, which the unit runs
  owner               the build machine that manages this service
  current             a link to the state that is served
  releases/NAME/      a state: `run` starts the server, and `release.json` describes it
  builds/KEY/files/   hard links to what was sent, so that no other clean-up takes a build
  configs/            files that the server reads its settings from
  api-key
  state/              the only part that the server may write to
models/               the models that buildkit brought here. It removes none.
"""

import json
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from buildkit.features.deploy.state import State
from buildkit.machines import shell
from buildkit.machines.runner import Runner
from buildkit.support import files, home

_FOLDERS = """
printf '%s\\0' "$HOME" "${XDG_DATA_HOME:-$HOME/.local/share}" "${XDG_CACHE_HOME:-$HOME/.cache}"
"""
# Hard links cannot lead to another file system.
_COPY = """
copy() {
  rm -rf "$2.draft"
  cp -RPl "$1" "$2.draft" 2>/dev/null || { rm -rf "$2.draft"; cp -RP "$1" "$2.draft"; }
  sync -f "$2.draft"
  mv -T "$2.draft" "$2"
}
"""


@dataclass(frozen=True)
class Box:
    """The folder of one profile on the runner's machine."""

    runner: Runner
    profile: str

    @cached_property
    def _folders(self) -> list[Path]:
        return [*map(Path, shell.output(self.runner, _FOLDERS).split("\0")[:3])]

    @property
    def user_home(self) -> Path:
        return self._folders[0]

    @property
    def cache(self) -> Path:
        return self._folders[2]

    @property
    def folder(self) -> Path:
        root = self._folders[1] / "buildkit" if self.runner.destination else home.root()
        return root / "deployed-1" / self.profile

    @property
    def script(self) -> Path:
        return self.folder / "service"

    @property
    def key_file(self) -> Path:
        return self.folder / "api-key"

    def build_folder(self, key: str) -> Path:
        return self.folder / "builds" / key / "files"

    def line(self, *words: str) -> str:
        """Returns shell text that calls the service's script."""
        return shlex.join(["/bin/sh", str(self.script), *words])

    def report(self) -> set[str]:
        """Returns the script's words for what goes on, such as "leased" and "trying"."""
        return set(shell.output(self.runner, f"{self.line('report')} 2>/dev/null || true").split())

    def current(self) -> State | None:
        """Returns the state that is served, or that would be if the service ran."""
        text = self._read(self.folder / "current/release.json")
        return State.from_json(text) if text else None

    def owner(self) -> str:
        return self._read(self.folder / "owner")

    def set_owner(self, owner: str) -> None:
        self._inside(shell.writing(self.folder / "owner", owner))

    def other_profiles_ports(self) -> dict[int, str]:
        """Returns the other services of this user on the box by port, even those that are down."""
        printed = shell.output(
            self.runner,
            f"for file in {shlex.quote(str(self.folder.parent))}/*/releases/*/release.json; do\n"
            """  text=$(cat "$file" 2>/dev/null) && printf '%s\\0%s\\0' "$file" "$text"\n"""
            "done; true",
        ).split("\0")
        return {
            json.loads(text)["serving"]["port"]: profile
            for path, text in zip(printed[::2], printed[1::2], strict=False)
            if (profile := Path(path).parts[-4]) != self.profile
        }

    def add_build(self, key: str, artifact: Path) -> None:
        sent, build = self.runner.place(artifact), self.build_folder(key)
        lines = [
            shlex.join(["mkdir", "-p", "state", str(build.parent), str(self.cache)]),
            _copying(sent, build),
            shell.writing(build.with_name("sent-as"), sent.name if self.runner.destination else ""),
        ]
        self._inside("\n".join(lines))

    def add_state(self, state: State) -> None:
        """Writes a state, so that it can be tried. Nothing that is being served changes."""
        folder = self.folder / "releases" / state.name
        run = shell.writing(folder / "run", state.script)
        record = shell.writing(folder / "release.json", state.to_json())
        self._inside(f"{run}\n{record}\nsync -f .")

    def add_config(self, text: str) -> str:
        """Writes a file for the server to read, under a name that its text decides."""
        path = self.folder / "configs" / files.digest(text)[:12]
        self._inside(shell.writing(path, text))
        return str(path)

    def add_model(self, parts: Sequence[Path], hashes: Sequence[str]) -> Path:
        """Brings files of this machine into one lasting folder on the box, and returns that."""
        name = files.digest([[part.name for part in parts], hashes])[:20]
        folder = self.folder.parent.with_name("models") / name
        if not self.runner.destination:
            if not folder.exists():
                with files.atomically(folder) as draft:
                    for part in parts:
                        files.link_or_copy(part, draft / part.name)
            return folder
        sent = self.runner.place(*parts).parent
        lines = ["set -e", shlex.join(["mkdir", "-p", str(folder.parent)]), _copying(sent, folder)]
        shell.output(self.runner, "\n".join(lines), ())
        self.runner.remove_placed([sent.name])
        return folder

    def collect(self, builds: Collection[str], config_file: str | None = None) -> None:
        """Removes all states but the current one, and the builds and configs that are not named."""
        trees = self._inside(
            "for release in releases/*; do\n"
            '  [ "$release" = "$(readlink current)" ] || rm -rf "$release"\n'
            "done\n"
            "for config in configs/*; do\n"
            f'  case {shlex.quote(config_file or "")} in */"$config") ;; *) rm -f "$config"; esac\n'
            "done\n"
            "for build in builds/*; do\n"
            f'  case {shlex.quote(" ".join(builds))} in *"${{build#*/}}"*) continue ;; esac\n'
            '  cat "$build/sent-as" 2>/dev/null || true; echo\n'
            # Half a build must never be found under its name.
            '  rm -rf old; mv -T "$build" old 2>/dev/null || true; rm -rf old\n'
            "done"
        )
        if trees.split():
            self.runner.remove_placed(trees.split())

    def remove(self) -> None:
        """Removes the folder. What was sent stays in the box's cache, unless it was collected."""
        shell.output(self.runner, shlex.join(["rm", "-rf", str(self.folder)]))

    def _read(self, path: Path) -> str:
        return shell.output(self.runner, f"cat {shlex.quote(str(path))} 2>/dev/null || true")

    def _inside(self, script: str) -> str:
        """Runs a script in the folder, with no time limit: it may have a build to copy."""
        folder = shlex.quote(str(self.folder))
        entered = f"set -e; mkdir -p {folder}; cd {folder}; umask 077\n{script}"
        return shell.output(self.runner, entered, ())


def _copying(source: Path, destination: Path) -> str:
    there = shlex.quote(str(destination))
    return f"{_COPY}[ -d {there} ] || copy {shlex.quote(str(source))} {there}"
