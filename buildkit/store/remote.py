"""A store that several machines share. It can save a build, but never fail one.

v1/entries/<key>.json        written last, so that whoever finds it finds all of its pieces
v1/pieces/<sha256>.<n>.zst
"""

from collections.abc import Iterator

from buildkit.config.fleet import Shared
from buildkit.errors import RemoteError
from buildkit.store import records, transfer
from buildkit.store.entries import Entry
from buildkit.store.place import Place
from buildkit.store.records import RefusedError
from buildkit.store.transfer import Piece
from buildkit.support import progress

_TOP = f"v{records.FORMAT}"


class SharedStore:
    """One run's use of the shared store. It warns once, however much goes wrong."""

    def __init__(self, settings: Shared) -> None:
        self._place = Place(settings)
        self._reading = True
        self._writing = settings.publish
        self._warned = False
        self._refused: set[str] = set()

    def fetch(self, key: str) -> bool:
        """Whether the entry was there, intact, and is now in this machine's store."""
        if not self._reading or key in self._refused:
            return False
        try:
            record = self._place.read(_record_name(key), records.LIMIT_BYTES)
            if record is None:
                return False
            entry = records.decode(record, key)
            with progress.step(f"Fetching {entry.name} from the shared store") as advance:
                transfer.receive(entry, lambda pieces: self._download(pieces, advance))
        except RefusedError as error:
            self._refused.add(key)
            self._warn(f"has a bad copy of {key}: {error.cause}. Building without it.")
            return False
        except RemoteError as error:
            self._reading = self._writing = False
            self._warn(f"cannot be read: {error.cause}. Building without it.")
            return False
        return True

    def publish(self, entry: Entry) -> None:
        """Send an entry that the shared store lacks, or of which it had a bad copy."""
        repair = entry.key in self._refused
        try:
            if self._writing and (repair or not self._place.has(_record_name(entry.key))):
                self._upload(entry, repair)
                self._refused.discard(entry.key)
        except RemoteError as error:
            self._writing = False
            self._warn(
                f"did not take {entry.name}: {error.cause}. "
                "If it is read-only, set publish = false under [shared]."
            )

    def _download(self, pieces: list[Piece], advance: progress.Advance) -> Iterator[bytes]:
        for done, piece in enumerate(pieces):
            advance(done, len(pieces))
            packed = self._place.read(_piece_name(piece), transfer.PACKED_LIMIT_BYTES)
            if packed is None:
                raise RefusedError(f"a piece of {piece.path!r} is missing")
            yield packed

    def _upload(self, entry: Entry, repair: bool) -> None:
        if damage := entry.damage():
            progress.warn(f"{entry.key} is not shared: {damage[0]}. Run `buildkit cache verify`.")
            return
        pieces = transfer.pieces(entry)
        with progress.step(f"Sending {entry.name} to the shared store") as advance:
            for done, piece in enumerate(pieces):
                advance(done, len(pieces))
                if repair or not self._place.has(_piece_name(piece)):
                    self._place.write(_piece_name(piece), transfer.pack(entry.key, piece))
            self._place.write(_record_name(entry.key), records.encode(entry))

    def _warn(self, trouble: str) -> None:
        if not self._warned:
            self._warned = True
            progress.warn(f"The shared store {self._place.shown} {trouble}")


def _record_name(key: str) -> str:
    return f"{_TOP}/entries/{key}.json"


def _piece_name(piece: Piece) -> str:
    return f"{_TOP}/pieces/{piece.name}"
