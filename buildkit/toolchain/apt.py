"""A private apt: it resolves and downloads signed packages without root, and installs nothing."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from buildkit import process
from buildkit.errors import DownloadError

# The host's hooks act on the host's own package state, and its pins are not ours.
_OVERRIDES = """\
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Install::Pre-Invoke;
#clear APT::Install::Post-Invoke-Success;
#clear AptCli::Hooks;
#clear APT::Default-Release;
#clear APT::Architectures;
APT::Architecture "amd64";
APT::Architectures { "amd64"; };
APT::Install-Recommends "false";
APT::Install-Suggests "false";
APT::Get::AllowUnauthenticated "false";
APT::Sandbox::User "root";
APT::Update::Error-Mode "any";
Acquire::AllowInsecureRepositories "false";
Acquire::IndexTargets::deb::DEP-11::DefaultEnabled "false";
Acquire::IndexTargets::deb::CNF::DefaultEnabled "false";
Acquire::Languages "none";
Acquire::Retries "5";
Debug::NoLocking "true";
"""


@dataclass(frozen=True)
class Package:
    file: str
    size: int
    sha256: str

    @property
    def name(self) -> str:
        return self.file.split("_")[0]

    @property
    def version(self) -> str:
        return unquote(self.file.split("_")[1])


@dataclass(frozen=True)
class Archive:
    """Where Debian's packages come from, and whose signature they must bear."""

    mirror: str
    keyring: Path


class Apt:
    """apt over `suites` of an archive. The last suite is preferred."""

    def __init__(self, state: Path, archive: Archive, suites: Sequence[str], debs: Path) -> None:
        for folder in (state / "lists/partial", state / "empty", debs / "partial"):
            folder.mkdir(parents=True, exist_ok=True)
        (state / "status").write_text("")
        (state / "apt.conf").write_text(_OVERRIDES)
        keyring = str(archive.keyring).replace("%", "%25").replace(" ", "%20")
        lines = (f"deb [signed-by={keyring}] {archive.mirror} {suite} main\n" for suite in suites)
        (state / "sources.list").write_text("".join(lines))
        places = {
            "Dir::State": state,
            "Dir::State::Lists": state / "lists",
            "Dir::State::status": state / "status",
            "Dir::Cache": state,
            "Dir::Cache::Archives": debs,
            "Dir::Etc::SourceList": state / "sources.list",
            "Dir::Etc::SourceParts": state / "empty",
            "Dir::Etc::Preferences": state / "status",
            "Dir::Etc::PreferencesParts": state / "empty",
        }
        self._options = ["-c", str(state / "apt.conf"), *(f"-o{k}={v}" for k, v in places.items())]
        self._state = state
        self._suite = suites[-1]

    def update(self) -> None:
        self._run("update")

    def resolve(self, names: Sequence[str]) -> list[Package]:
        """These packages and all that they depend on."""
        # apt lists only what its cache lacks, so show it an empty one.
        empty_cache = f"-oDir::Cache::Archives={self._state / 'empty'}"
        listing = self._install(
            names, empty_cache, "-oAcquire::ForceHash=SHA256", "--print-uris", "-qq"
        )
        rows = (shlex.split(line) for line in listing.splitlines() if line.startswith("'"))
        packages = (Package(row[1], int(row[2]), row[3].removeprefix("SHA256:")) for row in rows)
        return sorted(packages, key=lambda package: package.file)

    def download(self, names: Sequence[str]) -> None:
        self._install(names, "--download-only")

    def _install(self, names: Sequence[str], *flags: str) -> str:
        return self._run("install", "--yes", "--target-release", self._suite, *flags, *names)

    def _run(self, *arguments: str) -> str:
        log = self._state / "apt.log"
        result = process.run(
            ["apt-get", *self._options, *arguments], env={**os.environ, "LC_ALL": "C"}, log=log
        )
        if not result.ok:
            raise DownloadError(
                f"apt could not get Debian's {self._suite} packages:\n{result.tail()}",
                "Check the network and the `debian_mirror` setting, then run the command again.",
                log,
            )
        return result.stdout
