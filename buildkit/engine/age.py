"""How old a build's source is, and how far it lies from another."""

from contextlib import suppress
from dataclasses import dataclass

from buildkit.artifact import manifest
from buildkit.engine import recipes
from buildkit.errors import BuildkitError
from buildkit.plan import Plan
from buildkit.sources import git, history, resolve
from buildkit.sources.model import Revision, Upstream
from buildkit.store import builds, entries
from buildkit.support import cache


@dataclass(frozen=True)
class Age:
    """A source's place in its project's history. What cannot be found out is None."""

    version: str
    build_number: int | None = None
    """The number of commits that lead up to it, which llama.cpp puts into its nightly tags."""
    date: str | None = None
    """The day of its commit, as in 2026-11-23."""

    def builds_since(self, older: "Age") -> int | None:
        """Negative if this one is in fact the older."""
        if self.build_number and older.build_number:
            return self.build_number - older.build_number
        return None

    def is_older_than(self, other: "Age") -> bool:
        """Compares build numbers, or else dates, or else versions. False if none of them tells."""
        if (builds_between := self.builds_since(other)) is not None:
            return builds_between < 0
        if self.date and other.date:
            return self.date < other.date
        return git.is_earlier_tag(self.version, other.version)


def of_plan(plan: Plan) -> Age:
    """The age of a plan's source. A git host is asked once for each commit."""
    source, upstream = plan.source, recipes.find(plan.recipe).upstream
    revision = source.revision
    if source.kind == "sdist" and upstream.vendored:
        revision = upstream.vendored(source)
    age = _age(source.version, revision, upstream, plan.request.source if plan.request else None)
    cache.put(["age", 1, plan.key], vars(age))
    return age


def of_build(key: str, *, ask: bool = True) -> Age:
    """The age of a stored build's source. With `ask=False`, no server is asked."""
    if (known := cache.get(["age", 1, key])) and (all(known.values()) or not ask):
        return Age(**known)
    record = builds.get(key)
    try:
        built = manifest.read(entries.folder(key) / "files")
        upstream = recipes.find(built.recipe).upstream
    except (FileNotFoundError, BuildkitError):
        return Age(record.version if record else key)
    kind, version, digest = (built.source[name] for name in ("kind", "version", "digest"))
    revision = None
    if kind == "git":
        revision = Revision(digest)
    elif kind == "sdist" and upstream.vendored and (ask or version in upstream.pins):
        with suppress(BuildkitError):
            revision = upstream.vendored(resolve.resolve(upstream, ref=version))
    given = record.request.get("source") if record and record.request else None
    return _age(version, revision, upstream, given, ask=ask)


def _age(
    version: str,
    revision: Revision | None,
    upstream: Upstream,
    given_source: str | None,
    *,
    ask: bool = True,
) -> Age:
    if not revision:
        return Age(version)
    found = revision if revision.date else history.remembered(revision.commit)
    if ask and not found:
        with suppress(BuildkitError):
            url = resolve.git_address(given_source) if given_source else upstream.git_url
            found = history.look_up(url, revision.commit) if url else None
    found = found or revision
    number = git.build_number(version) or revision.count or found.count
    return Age(version, number, found.date or history.remembered_date(revision.commit))
