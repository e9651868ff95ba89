"""A ticket as its sequencer keeps it, from its grant until its commits are published.

The sequencer has only their keys. It reads the documents that one of its subscribers wants, and no others.
"""

from collections.abc import Callable

from firebrick.database.changelog import Commit
from firebrick.database.feed import Feed
from firebrick.database.head import Head
from firebrick.database.layout import path_of, stamp
from firebrick.database.slots import Displaced
from firebrick.database.tickets import Touch
from firebrick.model.documents import Change, Document
from firebrick.storage.contract import Reader, Swap

_CHANGES_PER_READ = 512


class Ticket:
    def __init__(
        self,
        first: int,
        touches: list[Touch],
        refused: list[int],
        swap: Swap,
        feed: Feed,
        start_loading: Callable[["Ticket"], None],
    ) -> None:
        self.first = first
        self.last = first + len(touches) - 1
        self.swap = swap
        self.overdue_at = 0.0  # a `monotonic` time
        self.is_settled = False
        self.has_written = False  # once settled: whether it changed anything
        self._touches = touches
        self._refused = refused
        self._feed = feed
        self._layout = feed.layout
        self._start_loading = start_loading
        self._unloaded: list[tuple[int, bytes, str]] | None = None  # each document's commit time, key and path
        self._loading: list[tuple[int, bytes, str]] = []
        self._loaded: dict[int, list[Change]] = {}  # by commit time

    def is_ready(self) -> bool:
        """This is asked again at the moment of publishing, so a subscriber that has only just come misses nothing."""
        if not self.is_settled or self._loading:
            return False
        if self.has_written and (wanted := self._feed.wanted):
            documents, self._unloaded = self._documents() if self._unloaded is None else self._unloaded, []
            for document in documents:
                (self._loading if wanted(document[2]) else self._unloaded).append(document)
            if self._loading:
                self._start_loading(self)
        return not self._loading

    def _documents(self) -> list[tuple[int, bytes, str]]:
        prefix, refused = self._layout.documents, set(self._refused)
        return [
            (self.first + at, key, path_of(key[len(prefix) :]))
            for at, touch in enumerate(self._touches)
            if at not in refused
            for key in touch.writes
            if key.startswith(prefix)
        ]

    async def load(self, reader: Reader, epoch: int) -> None:
        """The live rows are its own, since only a later sequencer could have let its keys be written again.

        Raises Displaced if there is one, or StorageError, after which it may be repeated.
        """
        while chunk := self._loading[:_CHANGES_PER_READ]:
            ended = [self._layout.versions(key) + stamp(time) for time, key, _ in chunk]
            rows = await reader.get_many([key for _, key, _ in chunk] + ended)
            if (await Head.read(reader, self._layout)).epoch != epoch:
                raise Displaced
            for (time, _, path), new, old in zip(chunk, rows, rows[len(chunk) :], strict=False):
                change = Change(path, Document(old, path) if old else None, Document(new, path) if new else None)
                self._loaded.setdefault(time, []).append(change)
            del self._loading[: len(chunk)]

    def news(self) -> list[Commit]:
        """It ends with a commit at its last time, so that even those who want none of it know how far commits go."""
        if not self.has_written:
            return []
        return [Commit(time, self._loaded.get(time, [])) for time in sorted({*self._loaded, self.last})]
