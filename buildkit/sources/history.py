"""What a repository's history says of a commit: its date, and how many commits lead up to it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from buildkit.sources import git_command
from buildkit.sources.model import Revision
from buildkit.support import cache, download, files, home, progress

EVERY_REF = ("+refs/heads/*:refs/all/heads/*", "+refs/tags/*:refs/all/tags/*")
_UNIQUE_DIGITS = 9  # a shorter hash may mean another commit in another repository


def checked_out(folder: Path) -> Revision | None:
    """The commit that a checkout started from. None for a plain folder, or without git."""
    commit = (folder / ".git").exists() and _ask(folder, "rev-parse", "--verify", "HEAD")
    if not commit:
        return None
    edits = _ask(folder, "status", "--porcelain", "--untracked-files=no")
    return Revision(commit, count(folder, commit), edited=bool(edits))


def count(folder: Path, commit: str) -> int | None:
    """The number of commits up to this one. A shallow clone does not know it."""
    key = ["commits up to", 1, commit]
    if not cache.get(key) and _ask(folder, "rev-parse", "--is-shallow-repository") == "false":
        cache.put(key, int(_ask(folder, "rev-list", "--count", commit) or 0))
    return cache.get(key) or None


def repository(folder: Path) -> str:
    """Where a checkout was cloned from, without credentials."""
    return download.redacted(_ask(folder, "config", "--get", "remote.origin.url"))


def commit_in(folder: Path, ref: str) -> str | None:
    """The full hash of what `ref` names in a repository on this machine."""
    commit = _ask(folder, "rev-parse", "--quiet", "--verify", f"{ref}^{{commit}}")
    return commit if re.fullmatch(r"[0-9a-f]+", commit) else None


def remembered(commit: str) -> Revision | None:
    """What `look_up` found for this commit before."""
    found = cache.get(["revision", 1, commit])
    return Revision(**found) if found else None


def remember_date(folder: Path, commit: str) -> None:
    """Keeps a commit's date, which even a shallow clone knows."""
    cache.put(["date of", 1, commit], _date_in(folder, commit))


def remembered_date(commit: str) -> str | None:
    return cache.get(["date of", 1, commit]) or None


def look_up(url: str, commit: str) -> Revision | None:
    """Finds a commit, by its hash or the start of it, in the repository at a URL or path."""
    if revision := remembered(commit):
        return revision
    with _history_with(url, commit) as folder:
        if not (full := commit_in(folder, commit)):
            return None
        revision = Revision(full, count(folder, full), date=_date_in(folder, full) or None)
    if len(commit) >= _UNIQUE_DIGITS:
        cache.put(["revision", 1, commit], vars(revision))
    return revision


@contextmanager
def _history_with(url: str, commit: str) -> Iterator[Path]:
    """A repository that has the commit if `url` does. Of a remote one, only commits are fetched."""
    if url.startswith("/"):
        yield Path(url)
        return
    name, shown = files.digest(url)[:16], download.redacted(url)
    with home.lock(f"git-{name}", shown), progress.step(f"Reading the history of {shown}"):
        folder = home.folder("downloads", "git", f"{name}.history")
        for left_by_a_kill in folder.rglob("*.lock"):
            left_by_a_kill.unlink()
        git_command.require(
            git_command.run("init", "--quiet", "--bare", "--template=", cwd=folder), url
        )
        # The address may hold a password, so it is never written into the repository.
        fetch = ("-c", f"remote.origin.url={url}", "fetch", "--quiet", "--no-tags", "--prune")
        fetch_commits = (*fetch, "--no-write-fetch-head", "--filter=tree:0", "origin")
        git_command.require(git_command.run(*fetch_commits, *EVERY_REF, cwd=folder), url)
        if not commit_in(folder, commit):
            git_command.run(*fetch_commits, commit, cwd=folder)  # a pull request is on no branch
        yield folder


def _date_in(folder: Path, commit: str) -> str:
    return _ask(folder, "log", "--max-count=1", "--no-show-signature", "--format=%cs", commit)


def _ask(folder: Path, *arguments: str) -> str:
    result = git_command.run(*arguments, cwd=folder)
    return result.stdout.strip() if result.ok else ""
