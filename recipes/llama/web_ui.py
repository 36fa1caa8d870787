"""A web UI that a server embeds: built with Node where there is one, or else downloaded."""

import os
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from buildkit.errors import BuildkitError, DownloadError
from buildkit.plan import Component, Job, Step
from buildkit.support import files, memo, process
from buildkit.support.failures import first_error

# npm needs these to reach the user's registry, and the lock file fixes what comes from it.
_NETWORK_VARIABLES = re.compile(
    r"HOME|NODE_EXTRA_CA_CERTS|SSL_CERT_\w+|\w+_proxy|npm_config_(registry|cafile|userconfig|cache)",
    re.IGNORECASE,
)
# Node 22 comes with npm 10, which misses optional peers in a lock file that npm 11 wrote.
_NPM_INSTALL = ("npm", "ci", "--ignore-scripts", "--no-audit", "--legacy-peer-deps")


@dataclass(frozen=True)
class Node:
    version: str
    path: Path = field(compare=False)


def find_node(at_least: tuple[int, int]) -> Node | None:
    """The Node on PATH, if it is recent enough and has npm."""
    found = shutil.which("node")
    if not (found and shutil.which("npm")):
        return None
    node = Path(found)
    version = memo.remembered(
        ["node", memo.stamp([node])], lambda: process.run([node, "--version"]).stdout.strip()
    )
    numbers = tuple(map(int, re.findall(r"\d+", version)))
    return Node(version, node) if numbers >= at_least else None


@dataclass(frozen=True)
class WebUi(Step):
    """Leaves `<app>/dist` to lay over the tree. A server is useful without it, so it may fail."""

    tree: Component
    apps: tuple[tuple[str, str], ...]
    """Where versions have kept it: the folder that its build reads, and the app within that."""
    node: Node | None
    archive_url: str
    """A built copy. Its SHA-256 is at the same address with `.sha256` added."""
    advice: str

    def run(self, job: Job) -> None:
        tree = job.path(self.tree)
        places = [(top, app) for top, app in self.apps if (tree / top / app).is_dir()]
        if not places:
            return  # a version that has its UI ready-made in the tree
        top, app = places[0]
        dist = job.out / top / app / "dist"
        reasons = []
        try:
            if self.node:
                reasons.append(self._build(job, self.node, tree / top, app, dist))
            if not dist.exists():
                self._download(job, dist)
        except BuildkitError as error:
            files.remove(dist)
            why = " ".join([*reasons, error.cause])
            job.facts["method"] = "missing"
            job.notes.append(
                f"The server has no web UI; its API works. {why} {self.advice} "
                f"To try again as it is: buildkit cache remove {job.component.key}"
            )

    def _build(self, job: Job, node: Node, sources: Path, app: str, dist: Path) -> str:
        """Make `dist`, or say why not."""
        copy = job.work / "ui"
        files.remove(copy)
        files.copy_tree(sources, copy)
        env = {k: v for k, v in os.environ.items() if _NETWORK_VARIABLES.fullmatch(k)}
        env["PATH"] = os.pathsep.join([str(node.path.parent), os.environ.get("PATH", "")])
        for command in (_NPM_INSTALL, ("npm", "run", "build")):
            result = process.run(command, cwd=copy / app, env=env, log=job.log)
            if not result.ok:
                reason = first_error(result.stdout + result.stderr).partition("\n")[0]
                return f"`{' '.join(command)}` failed: {reason} (log: {job.log})."
        if not (copy / app / "dist/index.html").exists():
            return "npm made no dist/index.html."
        files.copy_tree(copy / app / "dist", dist)
        job.facts["method"] = "built"
        return ""

    def _download(self, job: Job, dist: Path) -> None:
        from buildkit.sources import archive
        from buildkit.support import download

        checksum, packed = job.work / "dist.sha256", job.work / "dist.tar.gz"
        download.fetch(f"{self.archive_url}.sha256", checksum, limit_mb=1)
        published = re.search(r"\b[0-9a-f]{64}\b", checksum.read_text(errors="replace").lower())
        if not published:
            raise DownloadError(f"{self.archive_url}.sha256 holds no hash.", self.advice)
        download.fetch(self.archive_url, packed, sha256=published[0], limit_mb=200)
        dist.parent.mkdir(parents=True, exist_ok=True)
        archive.extract(packed, dist)
        if not (dist / "index.html").exists():
            raise DownloadError(f"{self.archive_url} holds no index.html.", self.advice)
        job.facts |= {"method": "downloaded", "sha256": published[0]}
        job.notes.append(
            f"The web UI is the latest published one, and may not match the server. {self.advice}"
        )


def component(tree: Component, subfolder: str) -> Component:
    top = subfolder or "."
    step = WebUi(
        tree,
        apps=((f"{top}/ui", "apps/chat"), (f"{top}/tools/ui", ".")),
        node=find_node(at_least=(22, 17)),
        archive_url="https://huggingface.co/buckets/ggml-org/llama-ui/resolve/latest/dist.tar.gz",
        advice="With Node 22.17 or later on PATH, the matching UI is built from the source.",
    )
    return Component("web-ui", step)
