"""What a profile has on the machine that serves it. The 1 in the folder's name is its format.

deployed-1/PROFILE/
  service             data/service.sh, which the unit runs
  current             a link to the release that is served
  releases/NAME/      `run` starts the server, and `release.json` describes it
  builds/KEY/files/   hard links to what was sent, so that no other clean-up takes a build
  api-key
  state/              the only part that the server may write to
models/               those that were sent from the build machine. buildkit removes none.
"""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from buildkit.features.deploy.release import Release
from buildkit.machines import shell, shipping
from buildkit.machines.runner import Runner
from buildkit.support import home
from buildkit.validate.serving import Model

SCRIPT = Path(__file__).with_name("data") / "service.sh"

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
_NEW_KEY = """
if [ ! -s api-key ]; then
  { od -An -N24 -tx1 /dev/urandom | tr -d ' \\n'; echo; } >api-key.draft
  sync api-key.draft
  mv api-key.draft api-key
fi
chmod 600 api-key
"""


@dataclass(frozen=True)
class Box:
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
        """Shell text that calls the script."""
        return shlex.join(["/bin/sh", str(self.script), *words])

    def report(self) -> set[str]:
        return set(shell.output(self.runner, f"{self.line('report')} 2>/dev/null || true").split())

    def current(self) -> Release | None:
        text = self._read(self.folder / "current/release.json")
        return Release.from_json(text) if text else None

    def api_key(self) -> str:
        """The file is made if need be. Its owner may have put several keys in it."""
        lines = self._inside(f"{_NEW_KEY}cat api-key").split("\n")
        return next((key for line in lines if (key := line.strip()) and key[0] != "#"), "")

    def add(self, release: Release, artifact: Path) -> None:
        """Bring all that the release needs. Nothing that is being served changes."""
        sent = self.runner.place(artifact)
        build, folder = self.build_folder(release.key), self.folder / "releases" / release.name
        lines = [
            shlex.join(["mkdir", "-p", "state", str(build.parent), str(self.cache)]),
            _copying(sent, build),
            shell.writing(build.with_name("sent-as"), sent.name if self.runner.destination else ""),
            shell.writing(folder / "run", release.script),
            shell.writing(folder / "release.json", release.to_json()),
            shell.writing(self.script, SCRIPT.read_text(encoding="utf-8")),
            "sync -f .",
        ]
        self._inside("\n".join(lines), patient=True)

    def sent(self, model: Model) -> Model:
        """The model, once it is in a lasting place there."""
        if not model.unsent:
            return model
        first = self.runner.place(*model.unsent)
        folder = self.folder.parent.with_name("models") / first.parent.name
        lines = [shlex.join(["mkdir", "-p", str(folder.parent)]), _copying(first.parent, folder)]
        shell.output(self.runner, "\n".join(["set -e", *lines]), ())
        self._forget([first.parent.name])
        return replace(model, name=str(folder / first.name), unsent=())

    def collect(self, keys: Collection[str]) -> None:
        """Remove the builds but these, and the releases that are not being served."""
        trees = self._inside(
            "for release in releases/*; do\n"
            '  [ "$release" = "$(readlink current)" ] || rm -rf "$release"\n'
            "done\n"
            "for build in builds/*; do\n"
            f'  case {shlex.quote(" ".join(keys))} in *"${{build#*/}}"*) continue ;; esac\n'
            '  cat "$build/sent-as" 2>/dev/null || true; echo\n'
            # Half a build must never be found under its name.
            '  rm -rf old; mv -T "$build" old 2>/dev/null || true; rm -rf old\n'
            "done",
            patient=True,
        )
        self._forget(trees.split())

    def remove(self) -> None:
        """What was sent stays in the cache, unless it has been collected."""
        shell.output(self.runner, shlex.join(["rm", "-rf", str(self.folder)]))

    def _forget(self, trees: Sequence[str]) -> None:
        if trees:
            shipping.forget(trees, self.runner.name, partial(shell.output, self.runner))

    def _read(self, path: Path) -> str:
        return shell.output(self.runner, f"cat {shlex.quote(str(path))} 2>/dev/null || true")

    def _inside(self, script: str, *, patient: bool = False) -> str:
        folder = shlex.quote(str(self.folder))
        entered = f"set -e; mkdir -p {folder}; cd {folder}; umask 077\n{script}"
        return shell.output(self.runner, entered, () if patient else None)


def _copying(source: Path, destination: Path) -> str:
    there = shlex.quote(str(destination))
    return f"{_COPY}[ -d {there} ] || copy {shlex.quote(str(source))} {there}"
