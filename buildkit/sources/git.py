"""Sources that are a commit. Each is fetched once, with its submodules, and kept as an archive."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from buildkit.errors import InputError, did_you_mean
from buildkit.sources import git_command, history, lookups, trees
from buildkit.sources.model import Revision, Source
from buildkit.sources.packed import PackedSource
from buildkit.support import cache, download, files, home, progress

LATEST = "latest"
RELEASE = "release"
NIGHTLY = "nightly"
_VERSION_TAG = r"v\d+(\.\d+)+(\.post\d+)?"
_ANY_VERSION_TAG = r"v?\d+(\.\d+)+(\.post\d+)?"
_NIGHTLY_TAG = r"b\d{1,9}"
NEWEST_OF = {
    LATEST: (_ANY_VERSION_TAG, _NIGHTLY_TAG),
    RELEASE: (_VERSION_TAG, _ANY_VERSION_TAG),
    NIGHTLY: (_NIGHTLY_TAG,),
}
"""The refs that mean the newest tag of a kind. The first pattern that any tag matches counts."""
_ASK_SECONDS = 30
_MOST_CHOICES = 12


@dataclass(frozen=True)
class Commit(PackedSource):
    """A commit of a repository, here or elsewhere."""

    url: str = field(repr=False, compare=False)
    remote_ref: str = field(compare=False)
    """What to ask for where the server will not hand out a commit by its hash."""
    submodules: bool = True

    @property
    def content_id(self) -> str:
        return self.digest if self.submodules else files.digest([self.digest, "no submodules"])

    def _archive(self) -> Path:
        path = home.folder("downloads", "git") / f"{self.content_id}.tar.gz"
        key = ["git archive", 1, self.content_id]
        with home.lock(f"git-{self.digest}", self.origin):
            if not path.is_file() or files.sha256(path) != cache.get(key):
                with progress.step(f"Fetching {self.origin}"), _scratch(self.digest) as checkout:
                    self._check_out(checkout)
                    history.remember_date(checkout, self.digest)
                    _pack(checkout, path, trees.SizeLimit(self.origin))
                cache.put(key, files.sha256(path))
        return path

    def _check_out(self, folder: Path) -> None:
        def git(*arguments: str) -> None:
            git_command.require(git_command.run(*arguments, cwd=folder), self.url)

        def works(*arguments: str) -> bool:
            return git_command.run(*arguments, cwd=folder).ok

        git("init", "--quiet", "--template=")
        # Given a plain path, git would make hard links to the objects of the user's submodules.
        url = Path(self.url).as_uri() if self.url.startswith("/") else self.url
        git("remote", "add", "--", "origin", url)
        fetch = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules")
        if not works(*fetch, "--depth=1", "origin", self.digest):
            refs = [self.remote_ref] if self.remote_ref else history.EVERY_REF
            git(*fetch, "--", "origin", *refs)
        if not works("cat-file", "-e", f"{self.digest}^{{commit}}"):
            raise InputError(
                f"{download.redacted(self.url)} has no commit {self.digest}.", "Check --ref."
            )
        git("checkout", "--quiet", "--detach", self.digest)
        if self.submodules and (folder / ".gitmodules").exists():
            # Only a repository on this machine may name others on this machine.
            allow = ("-c", "protocol.file.allow=always") if url.startswith("file:") else ()
            update = (*allow, "submodule", "--quiet", "update", "--init", "--recursive", "--force")
            if not works(*update, "--checkout", "--depth=1"):
                git(*update, "--checkout")


class _Found(NamedTuple):
    commit: str
    remote_ref: str = ""
    """The full name of the ref, if the commit was found through one."""
    build_number: int | None = None
    """From a nightly tag on the same commit."""


def from_url(url: str, ref: str | None, pr: int | None) -> Source:
    """Resolves a ref at a URL. Tags and commits are looked up once, the rest each time."""
    if ref and re.fullmatch(r"[0-9a-fA-F]{40}", ref):
        return _source(url, ref, pr, _Found(ref.lower()))
    settled = ["git settled", 1, url, ref]
    if ref not in NEWEST_OF and (earlier := cache.get(settled)):
        return _source(url, ref, pr, _Found(*earlier))
    what = f"pull request {pr}" if pr else ref or "the default branch"
    answer: list[Any] = lookups.current_or_last(
        ["git", 1, url, ref, pr], lambda: [*_look_up(url, ref, pr)], what
    )
    found = _Found(*answer)
    if ref and (found.remote_ref.startswith("refs/tags/") or not found.remote_ref):
        cache.put(["git settled", 1, url, _version(ref, found)], found)
    return _source(url, ref, pr, found)


def from_repository(folder: Path, ref: str | None, pr: int | None) -> Source:
    """Resolves a ref in a repository on this machine, which also knows names like `HEAD~2`."""
    commit = history.commit_in(folder, ref) if ref and ref not in NEWEST_OF else None
    found = _Found(commit) if commit else _look_up(str(folder), ref, pr)
    return _source(str(folder), ref, pr, found)


def newest_tag(tags: Iterable[str], kind: str) -> str | None:
    """The tag that a name in `NEWEST_OF` stands for."""
    names = list(tags)
    for pattern in NEWEST_OF[kind]:
        if matching := [name for name in names if re.fullmatch(pattern, name)]:
            return max(matching, key=_numbers)
    return None


def is_release_tag(name: str) -> bool:
    return bool(re.fullmatch(_VERSION_TAG, name))


def is_earlier_tag(name: str, other: str) -> bool:
    """Whether two tags or versions are of one kind, and the first has the lower number."""
    kinds = (_VERSION_TAG, _VERSION_TAG.removeprefix("v"), _NIGHTLY_TAG)
    alike = any(re.fullmatch(kind, name) and re.fullmatch(kind, other) for kind in kinds)
    return alike and _numbers(name) < _numbers(other)


def build_number(tag: str) -> int | None:
    """The number in a nightly tag."""
    return int(tag[1:]) if re.fullmatch(_NIGHTLY_TAG, tag) else None


def _numbers(tag: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", tag)]


def _version(ref: str | None, found: _Found) -> str:
    if ref in NEWEST_OF:
        return found.remote_ref.split("/", 2)[-1]
    return ref or trees.label("git", found.commit)


def _source(url: str, ref: str | None, pr: int | None, found: _Found) -> Source:
    commit = found.commit
    version = f"pr-{pr}" if pr else _version(ref, found)
    origin = f"{download.redacted(url)} at {version}"
    origin += "" if commit[:7] in version else f" ({commit[:9]})"
    count = found.build_number or (history.count(Path(url), commit) if url[0] == "/" else None)
    revision = Revision(commit, count)
    return Commit("git", version, commit, origin, url, found.remote_ref, revision=revision)


def _look_up(url: str, ref: str | None, pr: int | None) -> _Found:
    shown = download.redacted(url)
    if pr:
        names = [f"refs/pull/{pr}/head", f"refs/merge-requests/{pr}/head"]
    elif ref in (None, "HEAD"):
        names = ["HEAD"]
    else:
        names = [f"refs/tags/{ref}", f"refs/heads/{ref}", f"refs/{ref}", str(ref)]
    # A busy project has tens of thousands of pull requests, which only a pattern needs to list.
    only_named = pr or names == ["HEAD"] or str(ref).startswith(("refs/", "pull/"))
    refs = _list(url, [], names) if only_named else _list(url, ["--tags", "--heads"], [])
    tags = {name.removeprefix("refs/tags/"): commit for name, commit in refs.items()}
    if ref in NEWEST_OF and (newest := newest_tag(tags, ref)):
        names = [f"refs/tags/{newest}"]
    if name := next((name for name in names if name in refs), None):
        # Only for a release: upstream tags the head of a branch later, which would change its key.
        is_release = is_release_tag(name.removeprefix("refs/tags/"))
        nightly = newest_tag((tag for tag in tags if tags[tag] == refs[name]), NIGHTLY)
        return _Found(refs[name], name, build_number(nightly) if nightly and is_release else None)
    if pr:
        raise InputError(f"{shown} has no pull request {pr}.", "Check the number after --pr.")
    if ref in NEWEST_OF:
        kind = "nightly tag, such as b7000" if ref == NIGHTLY else "release tag, such as v1.0.0"
        raise InputError(f"{shown} has no {kind}.", "Give --ref a branch or a commit.")
    # No server expands a short hash.
    if ref and re.fullmatch(r"[0-9a-fA-F]{4,39}", ref) and (whole := history.look_up(url, ref)):
        return _Found(whole.commit)
    short = [name.split("/", 2)[-1] for name in refs]
    raise InputError(
        f"{shown} has no tag, branch or commit {ref or 'HEAD'}.",
        did_you_mean(ref, short) if ref and 0 < len(short) <= _MOST_CHOICES else "Check --ref.",
    )


def _list(url: str, options: list[str], patterns: list[str]) -> dict[str, str]:
    """Lists each ref's commit. git prints an annotated tag, then its commit marked `^{}`."""
    peeled = [f"{pattern}^{{}}" for pattern in patterns]
    arguments = ("ls-remote", *options, "--", url, *patterns, *peeled)
    result = git_command.run(*arguments, cwd=Path("/"), timeout=_ASK_SECONDS)
    lines = (line.partition("\t") for line in git_command.require(result, url).splitlines())
    return {name.removesuffix("^{}"): commit for commit, _, name in lines}


@contextmanager
def _scratch(name: str) -> Iterator[Path]:
    """An empty folder for the holder of a lock. It is private: git writes the URL into it."""
    folder = home.folder("downloads", "git") / f"{name}.scratch"
    files.remove(folder)
    folder.mkdir(mode=0o700)
    try:
        yield folder
    finally:
        files.remove(folder)


def _pack(checkout: Path, path: Path, size_limit: trees.SizeLimit) -> None:
    import tarfile

    def wanted(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        if member.name.endswith("/.git"):
            return None
        size_limit.add(member.size)
        return member

    with trees.drafted(path) as draft, tarfile.open(draft, "w:gz", compresslevel=1) as tar:
        tar.add(checkout, "tree", filter=wanted)
