"""The report as one HTML file, with no script and nothing to fetch."""

from datetime import UTC, datetime
from pathlib import Path

import jinja2

from buildkit.errors import InputError
from buildkit.features.report import plot
from buildkit.features.report.facts import Facts
from buildkit.support import files

_SIGNATURE = b'<meta name="generator" content="buildkit report">'


def render(facts: Facts, markdown: str) -> str:
    source = (Path(__file__).with_name("data") / "report.html").read_text(encoding="utf-8")
    template = jinja2.Template(
        source,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    now = datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC")
    page: str = template.render(facts=facts, markdown=markdown, plot=plot, now=now)
    return page


def write(facts: Facts, markdown: str, path: Path) -> Path:
    """Only an earlier report is replaced. In a folder, the page gets its usual name."""
    path = (path / "buildkit-report.html" if path.is_dir() else path).resolve()
    if path.exists() and not _is_replaceable(path):
        raise InputError(f"{path} exists, and is not a report.", "Give --out another name.")
    with files.atomically(path) as draft:
        draft.write_bytes(render(facts, markdown).encode(errors="replace"))
    return path


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        start = stream.read(1024)
    return not start or _SIGNATURE in start
