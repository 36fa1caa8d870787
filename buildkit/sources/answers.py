"""Names that move, such as `latest` or a branch: asked each time, remembered for offline use."""

from collections.abc import Callable

from buildkit.errors import DownloadError
from buildkit.support import memo, progress
from buildkit.support.download import NotFoundError


def fresh(question: object, ask: Callable[[], memo.Answer], what: str) -> memo.Answer:
    """`ask()`, or the last answer with a warning if the server cannot be reached."""
    earlier: memo.Answer | None = memo.recall(question)
    try:
        answer = ask()
    except DownloadError as error:
        if earlier is None or isinstance(error, NotFoundError):
            raise
        progress.warn(f"{error.cause}\nUsing what {what} meant last time, which may be outdated.")
        return earlier
    if answer != earlier:
        memo.keep(question, answer)
    return answer
