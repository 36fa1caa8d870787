"""A private apt: it resolves and downloads signed packages without root, and installs nothing."""

import errno
import os
import re
import shlex
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from buildkit.errors import DownloadError, ToolchainError
from buildkit.support import files, home, process, text
from buildkit.toolchain import deb
from buildkit.toolchain.package_set import Package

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
_BAD_SIGNATURE = re.compile(r"NO_PUBKEY|BADSIG|EXPKEYSIG|is not signed|signature", re.IGNORECASE)
_UNKNOWN = re.compile(r"Unable to locate package (\S+)|Package '(.+)' has no installation cand")
_UNMET = re.compile(r"^ (\S+) : (?:Pre)?Depends: (\S+)", re.MULTILINE)
_GPU_TARGETS = re.compile(r"^X-ROCm-GPU-Architecture:(.*)", re.IGNORECASE | re.MULTILINE)
_WITHOUT_APT = (
    "Install ROCm 6.3 or later (your distribution's, conda's, or AMD's pip SDK) and name its "
    "folder with --toolchain; or run `buildkit toolchain export` on Debian or Ubuntu, and "
    "`buildkit toolchain import` here."
)


class UnsolvableError(DownloadError):
    """The mirror answered, but its packages do not add up to what was asked for."""

    def __init__(self, why: str, log: Path) -> None:
        next_step = "Check the `debian_mirror` setting, or run the command again another day."
        super().__init__(f"apt could not get Debian's packages: {why}.", next_step, log)
        self.why = why


@dataclass(frozen=True)
class Archive:
    """Where Debian's packages come from, and whose signature they must bear."""

    mirror: str
    keyring: Path


def require() -> None:
    if not shutil.which("apt-get"):
        raise ToolchainError(
            "This host has no apt, which buildkit uses to download a toolchain.", _WITHOUT_APT
        )


class Apt:
    """apt with state of its own, kept under `name`. Until `use`, it has the host's sources.

    It takes the packages that are `present` as installed, and no others.
    """

    def __init__(self, name: str, present: Sequence[Package] = ()) -> None:
        require()
        self.state = home.folder("downloads", "apt", name)
        debs = home.folder("downloads", "debs")
        for folder in (self.state / "lists/partial", self.state / "empty", debs / "partial"):
            folder.mkdir(parents=True, exist_ok=True)
        (self.state / "status").write_text("".join(map(_as_installed, present)))
        (self.state / "preferences").write_text("")
        (self.state / "apt.conf").write_text(_OVERRIDES)
        self._places = {
            "Dir::State": self.state,
            "Dir::State::Lists": self.state / "lists",
            "Dir::State::status": self.state / "status",
            "Dir::Cache": self.state,
            "Dir::Cache::Archives": debs,
            "Dir::Etc::Preferences": self.state / "preferences",
            "Dir::Etc::PreferencesParts": self.state / "empty",
        }

    def use(self, archive: Archive, suites: Sequence[str]) -> None:
        """Take these suites of `archive` as the only sources, and fetch their signed lists."""
        keys = text.read_bytes(archive.keyring, "keyring", limit_mb=50)
        trusted = self.state / "keys"
        files.remove(trusted)
        trusted.mkdir()
        # apt tells an armoured keyring from a binary one by its suffix.
        armour = [" ".join(line.split()) for line in text.decode(keys).splitlines()]
        if "-----BEGIN PGP PUBLIC KEY BLOCK-----" in armour:
            (trusted / "debian.asc").write_text("\n".join(armour) + "\n", encoding="utf-8")
        else:
            (trusted / "debian.gpg").write_bytes(keys)
        lines = (f"deb {archive.mirror} {suite} main\n" for suite in suites)
        (self.state / "sources.list").write_text("".join(lines))
        self.update()

    def update(self) -> None:
        self._run("update")

    def resolve(self, names: Sequence[str], suite: str) -> tuple[Package, ...]:
        """These packages and all that they depend on, from `suite` where it has them."""
        # apt lists only what its cache lacks, so show it an empty one.
        flags = (f"-oDir::Cache::Archives={self.state / 'empty'}", "-oAcquire::ForceHash=SHA256")
        listing = self._run("install", "--yes", "--print-uris", "-t", suite, *flags, *names)
        rows = (shlex.split(line) for line in listing.splitlines() if line.startswith("'"))
        packages = (Package(row[1], int(row[2]), row[3].removeprefix("SHA256:")) for row in rows)
        return tuple(sorted(packages, key=lambda package: package.file))

    def download(self, packages: Sequence[Package], on_start: Callable[[], None]) -> None:
        """Fetch what the cache lacks of a resolved set, resuming what was cut short."""
        exact = (f"{package.name}={package.version}" for package in packages)
        self._run(
            *("install", "--yes", "--download-only", *exact),
            on_line=lambda line: on_start() if line.startswith("Get:") else None,
        )

    def gpu_targets(self, packages: Sequence[Package]) -> dict[str, list[str]]:
        """What each says that it has code for, by its name. Most say nothing."""
        exact = [f"{package.name}={package.version}" for package in packages]
        records = self._run("show", *exact, program="apt-cache").split("\n\n") if exact else []
        listed = ((record.split()[1], _GPU_TARGETS.search(record)) for record in records if record)
        return {name: found[1].split() for name, found in listed if found}

    def unpack_one(self, name: str) -> Path:
        """A folder with the files of one package."""
        folder = self.state / name
        files.remove(folder)
        folder.mkdir()
        self._run("download", name, cwd=folder)
        deb.extract(next(folder.glob("*.deb")), folder)
        return folder

    def _run(
        self,
        *arguments: str,
        program: str = "apt-get",
        cwd: Path | None = None,
        on_line: Callable[[str], None] | None = None,
    ) -> str:
        places = dict(self._places)
        if (sources := self.state / "sources.list").exists():
            places |= {
                "Dir::Etc::SourceList": sources,
                "Dir::Etc::SourceParts": self.state / "empty",
                # These stand in for `signed-by`, which cannot name a path with a space.
                "Dir::Etc::Trusted": self.state / "keys/none.gpg",
                "Dir::Etc::TrustedParts": self.state / "keys",
            }
        options = ["-c", str(self.state / "apt.conf"), *(f"-o{k}={v}" for k, v in places.items())]
        log, env = self.state / "apt.log", {**os.environ, "LC_ALL": "C"}
        command = [program, *options, *arguments]
        result = process.run(command, cwd=cwd, env=env, log=log, on_line=on_line)
        if result.ok:
            return result.stdout
        raise_if_disk_full(result, self.state)
        if unknown := _UNKNOWN.search(result.stderr):
            raise UnsolvableError(f"there is no package {unknown[1] or unknown[2]}", log)
        if unmet := _UNMET.search(result.stdout):
            raise UnsolvableError(f"{unmet[1]} needs {unmet[2]}, which is not to be had", log)
        if _BAD_SIGNATURE.search(result.stderr):
            raise DownloadError(
                f"The mirror's signature was refused:\n{result.tail(4)}",
                "Check the `debian_mirror` setting. If the mirror is sound, update the package "
                "debian-archive-keyring, or name a newer keyring in the `debian_keyring` setting.",
                log,
            )
        raise DownloadError(
            f"apt could not get Debian's packages:\n{result.tail()}",
            "Check the network and the `debian_mirror` setting, then run the command again.",
            log,
        )


def _as_installed(package: Package) -> str:
    """An entry of dpkg's status file."""
    architecture = package.file.removesuffix(".deb").rpartition("_")[2]
    return (
        f"Package: {package.name}\nStatus: install ok installed\nMulti-Arch: allowed\n"
        f"Architecture: {architecture}\nVersion: {package.version}\n\n"
    )


def raise_if_disk_full(result: process.Result, folder: Path) -> None:
    """Report a program's full disk as we would our own."""
    if re.search("No space left|quota exceeded|enough free space", result.stderr):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
