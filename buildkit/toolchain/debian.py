"""Managed toolchains made from Debian's packages."""

from dataclasses import asdict, dataclass
from pathlib import Path

from buildkit import files, home, process, progress
from buildkit.errors import DownloadError
from buildkit.toolchain import unpack
from buildkit.toolchain.apt import Apt, Archive, Package
from buildkit.toolchain.model import Toolchain

FORMAT = 1
SUITES = {"debian": ("unstable",), "debian-experimental": ("unstable", "experimental")}
_COMPILER_PACKAGES = (
    "ccache hipcc libamdhip64-dev libhipblas-dev libhipcub-dev libhiprand-dev librocblas-dev "
    "rocminfo"
).split()
_SYSROOT_SUITES = ("bookworm",)
_SYSROOT_PACKAGES = "libc6-dev libedit2 libssl-dev libstdc++-12-dev libtinfo6".split()


@dataclass(frozen=True)
class Lock:
    """The exact packages of a toolchain."""

    name: str
    compiler: tuple[Package, ...]
    sysroot: tuple[Package, ...]

    def toolchain(self) -> Toolchain:
        hashes = sorted(package.sha256 for package in (*self.compiler, *self.sysroot))
        identity = files.digest([unpack.LAYOUT, hashes])[:16]
        hip = next(package for package in self.compiler if package.name == "libamdhip64-dev")
        path = home.root() / "toolchains" / f"{self.name}-{identity}"
        return Toolchain(self.name, identity, hip.version.split("-")[0], managed=True, path=path)


def resolve(name: str) -> Lock:
    compiler, sysroot = _apts(name)
    with progress.step(f"Asking Debian for the {name} toolchain"):
        compiler.update()
        sysroot.update()
        return Lock(
            name,
            tuple(compiler.resolve(_COMPILER_PACKAGES)),
            tuple(sysroot.resolve(_SYSROOT_PACKAGES)),
        )


def install(lock: Lock) -> Toolchain:
    toolchain = lock.toolchain()
    compiler, sysroot = _apts(lock.name)
    with progress.step(f"Downloading the {lock.name} toolchain"):
        compiler.download(_COMPILER_PACKAGES)
        sysroot.download(_SYSROOT_PACKAGES)
    with progress.step("Unpacking it"), files.atomically(toolchain.path) as draft:
        unpack.unpack(draft, _verified(lock.compiler), _verified(lock.sysroot))
        unpack.settle(draft, toolchain.path)
        files.write_json(draft / "toolchain.json", {"format": FORMAT, **asdict(lock)})
    files.write_json(
        toolchain.path.with_name(f"{lock.name}.json"), {"format": FORMAT, "id": toolchain.id}
    )
    return toolchain


def _verified(packages: tuple[Package, ...]) -> list[Path]:
    debs = [home.folder("downloads", "debs") / package.file for package in packages]
    for package, deb in zip(packages, debs, strict=True):
        if not deb.exists() or files.sha256(deb) != package.sha256:
            deb.unlink(missing_ok=True)
            raise DownloadError(
                f"{package.file} is missing or has the wrong hash.", "Run the command again."
            )
    return debs


def _apts(name: str) -> tuple[Apt, Apt]:
    sites = process.run(["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"])
    keyring = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
    archive = Archive(sites.stdout.split()[0], keyring)
    debs = home.folder("downloads", "debs")
    return (
        Apt(home.folder("downloads", "apt", name), archive, SUITES[name], debs),
        Apt(home.folder("downloads", "apt", "sysroot"), archive, _SYSROOT_SUITES, debs),
    )
