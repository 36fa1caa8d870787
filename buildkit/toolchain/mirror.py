"""Finding a Debian mirror and Debian's keys, on hosts that may have neither."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from buildkit import config
from buildkit.config.paths import from_config
from buildkit.errors import DownloadError, InputError
from buildkit.support import paths, process, text
from buildkit.toolchain.apt import Apt, Archive

HOST_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_KEYRING_PACKAGE = "debian-archive-keyring"
_KEYRING_FILE = "usr/share/keyrings/debian-archive-keyring.gpg"
_TEMPLATE_PACKAGE = "python-apt-common"
_TEMPLATE_FILE = "usr/share/python-apt/templates/Debian.info"
_DEBIAN_SUITE = re.compile(r"bullseye|bookworm|trixie|forky|duke|sid|testing|(old|un)?stable")


def archives() -> Iterator[Archive]:
    """The places to try, best first. A setting is never second-guessed."""
    settings = config.load()
    keyring = from_config(settings.debian_keyring) if settings.debian_keyring else None
    if settings.debian_mirror:
        mirrors = [_from_setting(settings.debian_mirror)]
    else:
        mirrors = host_mirrors() or [_debians_own_mirror()]
    for mirror in mirrors:
        yield Archive(mirror, keyring or _keyring(mirror))


def host_mirrors() -> list[str]:
    """The host's sources that could be Debian itself, whether or not it has fetched their lists."""
    fields = "$(REPO_URI) $(RELEASE) $(COMPONENT)"
    if labelled := _index_targets(fields, "Label: Debian"):
        return list(dict.fromkeys(row[0] for row in labelled))
    return likely_mirrors(_index_targets(fields, "--no-release-info"))


def likely_mirrors(sources: list[list[str]]) -> list[str]:
    """Pick from rows of address, suite and component. Vendors name suites after Debian's too."""
    suites = {(address, suite) for address, suite, component in sources if component == "main"}
    with_updates = {address for address, suite in suites if (address, f"{suite}-updates") in suites}
    likely = {
        address
        for address, suite in suites
        if _DEBIAN_SUITE.fullmatch(suite)
        and (address in with_updates or re.search(r"/debian(\.list)?/?$", address))
    }
    return sorted(likely, key=lambda address: (address not in with_updates, address))


def _index_targets(fields: str, *filters: str) -> list[list[str]]:
    command = ["apt-get", "indextargets", "--format", fields, *filters, "Identifier: Packages"]
    lines = process.run(command).stdout.splitlines()
    rows = (line.rsplit(maxsplit=2) for line in lines)
    return [[_as_source(row[0]), *row[1:]] for row in rows if len(row) == 3]


def _from_setting(setting: str) -> str:
    address = setting.strip()
    if address.startswith(("/", "~")):
        address = paths.typed(address).absolute().as_uri()
    if not re.fullmatch(r"[a-zA-Z][a-zA-Z0-9+]*:/.+", address):
        raise InputError(
            f"The setting debian_mirror is not an address or a full path: {setting!r}.",
            "Give the folder that holds `dists` and `pool`, as in http://HOST/debian.",
        )
    return _as_source(address)


def _as_source(address: str) -> str:
    """One word of sources.list. apt leaves a `file:` source's packages in place; we need copies."""
    return quote(re.sub("^file:", "copy:", address), safe="%/:@+~[]")


def _keyring(mirror: str) -> Path:
    if HOST_KEYRING.exists():
        return HOST_KEYRING
    # Ubuntu 24.04's keys end with Debian 12's. They vouch for Debian 12's own, newer keyring.
    apt = Apt("keyring")
    apt.use(Archive(mirror, _from_host_archive(_KEYRING_PACKAGE, _KEYRING_FILE)), ["bookworm"])
    return apt.unpack_one(_KEYRING_PACKAGE) / _KEYRING_FILE


def _debians_own_mirror() -> str:
    template = text.read(_from_host_archive(_TEMPLATE_PACKAGE, _TEMPLATE_FILE), "template")
    if found := re.search(r"^BaseURI: *(\S+)", template, re.MULTILINE):
        return _as_source(found[1])
    raise _not_on_host(_TEMPLATE_PACKAGE)


def _from_host_archive(package: str, file: str) -> Path:
    """A file of a package in the host's own archive, which the host's own keys vouch for."""
    apt = Apt("host")
    with suppress(DownloadError):  # one dead third-party source does not spoil the others
        apt.update()
    try:
        path = apt.unpack_one(package) / file
    except DownloadError as error:
        raise _not_on_host(package, error.log) from error
    if not path.exists():
        raise _not_on_host(package)
    return path


def _not_on_host(package: str, log: Path | None = None) -> DownloadError:
    return DownloadError(
        f"buildkit finds Debian through the package {package}, and this host's apt gave none.",
        "Check the network (and on Ubuntu, that `universe` is enabled), or give both of the "
        "settings `debian_mirror` and `debian_keyring`.",
        log,
    )
