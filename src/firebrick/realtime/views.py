"""Views: one for each distinct document or query that is listened to, turning changes into deltas.

A change carries the document before and after, so most views need no memory: they ask whether each version matches.
Only a query with a limit or an offset, a *window*, depends on other documents. It remembers the position and path of
each member. When a member leaves a full window, its successor has to be read from the database. The delta is then
handed out unfinished, so that only the streams which need it wait.
"""

import asyncio
import bisect
import logging
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

from firebrick.database import Database
from firebrick.model.documents import Change, Document
from firebrick.model.errors import FirestoreError
from firebrick.query import Execution, Query
from firebrick.realtime.deltas import QUEUE_BYTES, Delta, Departure
from firebrick.realtime.signal import Signal
from firebrick.storage.contract import StorageError

logger = logging.getLogger(__name__)

Subject: TypeAlias = Query | str
"""What a view shows: a query, or the document at a path."""

Member: TypeAlias = tuple[bytes, str]
"""A document's position in a query, and its path."""

_UNFINISHED_MAX = 256  # deltas of one window; beyond that, its reads are not keeping up with the commits


class Subscriber(Protocol):
    def deliver(self, delta: Delta) -> None:
        """Must not block."""

    def fall_behind(self) -> None:
        """Some deltas will not be delivered."""


def is_window(query: Query) -> bool:
    return query.limit is not None or query.offset > 0


class View:
    __slots__ = ("subject", "subscribers")

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.subscribers: dict[Subscriber, None] = {}

    def absorb(self, changes: list[Change], time: int) -> Delta:
        """The effect of these changes, at most one to a document, which lead up to `time`."""
        subject, delta = self.subject, Delta(time)
        for change in changes:
            if change.new and (isinstance(subject, str) or subject.matches(change.new)):
                delta.add(change.new)
            elif change.old and (isinstance(subject, str) or subject.matches(change.old)):
                delta.remove(Departure.of(change.path, change.new))
        return delta

    def forget(self, time: int) -> None:
        """Changes up to `time` were missed, or nobody listens any more."""


class _Move(NamedTuple):
    """A change, with the document's positions before and after. None: it did not match."""

    path: str
    old: bytes | None
    new: bytes | None
    document: Document | None


class Window(View):
    __slots__ = ("_changed_at", "_database", "_members", "_on_finish", "_query", "_unfinished", "_worker")

    def __init__(self, query: Query, database: Database, on_finish: Callable[[View, Delta], None]) -> None:
        super().__init__(query)
        self._query = query
        self._database = database
        self._on_finish = on_finish
        self._members: list[Member] | None = None  # in order; None until a stream or the worker has read them
        self._changed_at = 0
        self._unfinished: deque[tuple[Delta, list[_Move]]] | None = None
        self._worker: asyncio.Task[None] | None = None

    def seed(self, members: list[Member], time: int) -> None:
        """A subscriber has read the members at `time`, which saves reading them again."""
        if self._members is None and self._changed_at <= time and not self._worker:
            self._members = members

    def forget(self, time: int) -> None:
        for delta, _ in self._unfinished or ():
            delta.lose()
            delta.finish()
        if self._worker:
            self._worker.cancel()
        self._members = self._unfinished = self._worker = None
        self._changed_at = time

    def absorb(self, changes: list[Change], time: int) -> Delta:
        delta, locate, moves = Delta(time), self._query.locate, []
        for change in changes:
            old = locate(change.old) if change.old else None
            new = locate(change.new) if change.new else None
            if old or new:
                moves.append(_Move(change.path, old, new, change.new))
        if not moves:
            return delta
        self._changed_at = time
        if not self._worker and self._members is not None and not self._needs_reading(self._members, moves):
            _settle(delta, self._shift(self._members, moves, delta))
            return delta

        # The stream will count the delta's size now, before it is known.
        size = sum(len(move.document.row) for move in moves if move.document)
        if size > QUEUE_BYTES or len(self._unfinished or ()) >= _UNFINISHED_MAX:
            self.forget(time)
            moves = []
        delta.size += size
        delta.unfinished = Signal()
        if self._unfinished is None:
            self._unfinished = deque()
            self._worker = asyncio.create_task(self._work(self._unfinished))
        self._unfinished.append((delta, moves))
        return delta

    def _edge(self, members: list[Member]) -> bytes:
        """The last position that the members account for."""
        return members[-1][0] if len(members) == self._query.limit else self._query.end

    def _needs_reading(self, members: list[Member], moves: list[_Move]) -> bool:
        if self._query.offset:
            return True
        if len(members) != self._query.limit:
            return False
        edge = self._edge(members)
        return sum(bool(m.old and m.old <= edge) - bool(m.new and m.new <= edge) for m in moves) > 0

    def _shift(self, members: list[Member], moves: list[_Move], delta: Delta) -> dict[str, Departure]:
        """Apply the moves that lie within the edge. Returns the members that left, unless reading brings them back."""
        edge = self._edge(members)
        departures, arrivals = {}, {}
        for path, old, new, document in moves:
            if old and old <= edge:
                del members[bisect.bisect_left(members, (old, path))]
                departures[path] = Departure.of(path, document)
            if new and document and new <= edge:
                bisect.insort(members, (new, path))
                arrivals[path] = document
        while len(members) > (self._query.limit or 0):
            path = members.pop()[1]
            if not arrivals.pop(path, None):
                departures[path] = Departure(path)
        for path, document in arrivals.items():
            departures.pop(path, None)
            delta.add(document)
        return departures

    async def _work(self, unfinished: deque[tuple[Delta, list[_Move]]]) -> None:
        try:
            while unfinished:
                delta, moves = unfinished[0]
                await self._read(delta, moves)
                unfinished.popleft()
                delta.finish()
                self._on_finish(self, delta)
            self._unfinished = self._worker = None
        except Exception as error:  # each stream now reads for itself, and so reports the failure if it lasts
            if not isinstance(error, FirestoreError | StorageError):
                logger.exception("a listener's window could not be read")
            self._worker = None
            self.forget(self._changed_at)

    async def _read(self, delta: Delta, moves: list[_Move]) -> None:
        query, members = self._query, self._members
        changed = {move.path: move.document for move in moves}
        departures: dict[str, Departure] = {}
        if members is None:
            delta.lose()
            members = []
        elif query.offset:  # whatever happens ahead of the window slides it, so it is read afresh
            departures = {
                path: Departure.of(path, changed[path]) if path in changed else Departure(path) for _, path in members
            }
            members = []
        else:
            must_read, edge = self._needs_reading(members, moves), self._edge(members)
            departures = self._shift(members, moves, delta)
            query = query.after(edge, (query.limit or 0) - len(members) if must_read else 0)
        if query.limit != 0:
            async for page in (await Execution.start(self._database.at(delta.time), query)).pages():
                for document in page:
                    members.append(member(query, document))
                    if not departures.pop(document.path, None) or document.path in changed:
                        delta.add(document)
        _settle(delta, departures)
        self._members = members


def member(query: Query, document: Document) -> Member:
    return query.position(document) or b"", document.path


def _settle(delta: Delta, departures: dict[str, Departure]) -> None:
    for departure in departures.values():
        delta.remove(departure)
