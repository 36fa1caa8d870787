"""The web UI that llama-server embeds: built from the same source, or else downloaded."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from buildkit.errors import BuildError, BuildkitError, DownloadError
from buildkit.plan import Component, Job, Step
from buildkit.store import entries
from buildkit.support import files, process
from buildkit.support.failures import first_error

_OLDEST_NODE = (22, 17)
# npm needs these to reach the user's registry, and the lock file fixes what comes from it.
_NETWORK_VARIABLES = re.compile(
    r"HOME|NODE_EXTRA_CA_CERTS|SSL_CERT_\w+|\w+_proxy|npm_config_(registry|cafile|userconfig|cache)",
    re.IGNORECASE,
)
# Node 22 comes with npm 10, which misses optional peers in a lock file that npm 11 wrote.
_NPM_INSTALL = ("npm", "ci", "--ignore-scripts", "--no-audit", "--legacy-peer-deps")


class _WrongNodeError(BuildError):
    """The source asks for another version of Node."""


@dataclass(frozen=True)
class WebUi(Step):
    """Leaves `<app>/dist` to lay over the tree. A server is useful without it, so it may fail.

    Node is no input: the lock file names the tools that write the output.
    """

    tree: Component
    apps: tuple[tuple[str, str], ...]
    """Where versions have kept it: the folder that its build reads, and the app within that."""
    archive_url: str
    """A built copy. Its SHA-256 is at the same address with `.sha256` added."""

    cores = 1

    @property
    def rough_seconds(self) -> float:
        return 60

    def run(self, job: Job) -> None:
        tree = job.path(self.tree)
        places = [(top, app) for top, app in self.apps if (tree / top / app).is_dir()]
        if not places:
            return  # a version that has its UI ready-made in the tree
        top, app = places[0]
        dist = job.out / top / app / "dist"
        sources = _digest(job.entry(self.tree), top, app)
        try:
            built = _built_before(sources) or _build(job, tree / top, app)
            files.copy_tree(built, dist)
            job.facts |= {"method": "built", "sources": sources, "dist": f"{top}/{app}/dist"}
        except BuildkitError as error:
            outcome = self._published_instead(job, dist)
            why = " ".join(str(error).split())
            job.notes.append(
                f"{outcome} {why} To try again: buildkit cache remove {job.component.key}"
            )

    def _published_instead(self, job: Job, dist: Path) -> str:
        try:
            job.facts |= {"method": "downloaded", "sha256": _download(job, self.archive_url, dist)}
        except BuildkitError as error:
            files.remove(dist)
            job.facts |= {"method": "missing", "download": error.cause}
            return "The server has no web UI; its API works."
        return "The web UI is the latest published one, and may not match the server."


def _digest(tree: entries.Entry, top: str, app: str) -> str:
    inside = {name: file for name, file in tree.files.items() if Path(name).is_relative_to(top)}
    return files.digest([app, inside])


def _built_before(sources: str) -> Path | None:
    """Most changes to a tree leave the UI's sources as they were, and npm takes minutes."""
    for entry in filter(None, map(entries.get, entries.stored_keys())):
        if entry.facts.get("sources") == sources and not entry.damage():
            return entry.path / str(entry.facts["dist"])
    return None


def _build(job: Job, sources: Path, app: str) -> Path:
    from buildkit.toolchain import node

    if hosts := node.on_path(_OLDEST_NODE):
        try:
            return _run_npm(job, hosts, sources, app)
        except _WrongNodeError:
            pass
    with node.from_debian(job.work) as debians:
        return _run_npm(job, debians, sources, app)


def _run_npm(job: Job, node_folder: Path, sources: Path, app: str) -> Path:
    copy = job.work / "ui"
    files.remove(copy)
    files.copy_tree(sources, copy)
    env = {k: v for k, v in os.environ.items() if _NETWORK_VARIABLES.fullmatch(k)}
    env["PATH"] = os.pathsep.join([str(node_folder), os.environ.get("PATH", "")])
    for command in (_NPM_INSTALL, ("npm", "run", "build")):
        result = process.run(command, cwd=copy / app, env=env, log=job.log)
        if not result.ok:
            reason = first_error(result.stdout + result.stderr).partition("\n")[0]
            kind = _WrongNodeError if "error code EBADENGINE" in result.stderr else BuildError
            raise kind(f"`npm {command[1]}` failed: {reason}.", f"See {job.log}.")
    if not (copy / app / "dist/index.html").exists():
        raise BuildError("npm made no dist/index.html.", f"See {job.log}.")
    return copy / app / "dist"


def _download(job: Job, url: str, dist: Path) -> str:
    """Unpack the archive as `dist`, and return its hash."""
    from buildkit.sources import archive
    from buildkit.support import download

    checksum, packed = job.work / "dist.sha256", job.work / "dist.tar.gz"
    download.fetch(f"{url}.sha256", checksum, limit_mb=1)
    published = re.search(r"\b[0-9a-f]{64}\b", checksum.read_text(errors="replace").lower())
    if not published:
        raise DownloadError(f"{url}.sha256 holds no hash.", "Try again later.")
    download.fetch(url, packed, sha256=published[0], limit_mb=200)
    dist.parent.mkdir(parents=True, exist_ok=True)
    archive.extract(packed, dist)
    if not (dist / "index.html").exists():
        raise DownloadError(f"{url} holds no index.html.", "Try again later.")
    return published[0]


def component(tree: Component, subfolder: str) -> Component:
    top = subfolder or "."
    step = WebUi(
        tree,
        apps=((f"{top}/ui", "apps/chat"), (f"{top}/tools/ui", ".")),
        archive_url="https://huggingface.co/buckets/ggml-org/llama-ui/resolve/latest/dist.tar.gz",
    )
    return Component("web-ui", step)
