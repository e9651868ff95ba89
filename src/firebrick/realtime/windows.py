"""The view of a query with a limit, whose result is a *window* on the documents that match.

A window holds every match up to some position, its *edge*. So a change is in or out by comparing positions, and only
the edge takes work:

- When a full window gains a document, its last one is pushed out. For that it remembers its last few members.
- When a full window loses one, the successor has to be read from the database. The delta is then handed out
  unfinished, so that only the streams which need it wait, and later deltas line up behind it.

A window that has lost track says that its delta is lost, and reads itself afresh.
"""

import asyncio
import bisect
import logging
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from firebrick.database import Database
from firebrick.model import order
from firebrick.model.documents import Change, Document
from firebrick.model.errors import FirestoreError
from firebrick.query import Execution, Query
from firebrick.realtime.deltas import Delta, Departure
from firebrick.realtime.signal import Signal
from firebrick.realtime.views import View

logger = logging.getLogger(__name__)

_TAIL_MAX = 1000  # members remembered, so that memory does not follow a limit that the client chooses
_WAITING_MAX = 2000  # changes behind a read; with more, the reads are not keeping up with the commits


class _Move(NamedTuple):
    """A change, with the document's positions before and after. None: it did not match."""

    path: str
    old: bytes | None
    new: bytes | None
    document: Document | None


class Members:
    """How many documents a window has, and the position and path of those from `floor` on."""

    __slots__ = ("count", "floor", "tail")

    def __init__(self) -> None:
        self.count = 0
        self.floor = order.LOWEST
        self.tail: list[tuple[bytes, str]] = []

    def extend(self, query: Query, page: list[Document]) -> None:
        self.count += len(page)
        self.tail += [(query.position(document) or b"", document.path) for document in page]
        self.trim()

    def add(self, position: bytes, path: str) -> None:
        self.count += 1
        if position >= self.floor:
            bisect.insort(self.tail, (position, path))

    def remove(self, position: bytes, path: str) -> None:
        self.count -= 1
        if position >= self.floor:
            del self.tail[bisect.bisect_left(self.tail, (position, path))]

    def pop(self) -> str:
        self.count -= 1
        return self.tail.pop()[1]

    def trim(self) -> None:
        if len(self.tail) > _TAIL_MAX:
            del self.tail[:-_TAIL_MAX]
            self.floor = self.tail[0][0]


class Window(View):
    __slots__ = ("_changed_at", "_database", "_limit", "_members", "_on_finish", "_query", "_waiting", "_worker")

    def __init__(self, query: Query, database: Database, on_finish: Callable[[View, Delta], None]) -> None:
        super().__init__(query)
        self._query, self._limit = query, query.limit or 0
        self._database = database
        self._on_finish = on_finish
        self._members: Members | None = None  # until a stream or the worker has read them
        self._changed_at = 0
        self._waiting: deque[tuple[Delta, list[_Move]]] | None = None
        self._worker: asyncio.Task[None] | None = None

    def seed(self, members: Members, time: int) -> None:
        """A subscriber has read the members at `time`, which saves reading them again."""
        if self._members is None and self._changed_at <= time and not self._worker:
            self._members = members

    def forget(self, time: int) -> None:
        for delta, _ in self._waiting or ():
            delta.lose()
            delta.finish()
        if self._worker:
            self._worker.cancel()
        self._members = self._waiting = self._worker = None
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
        if not self._worker and (members := self._usable_members(moves)) and not self._vacancies(members, moves):
            for departure in self._shift(members, moves, delta).values():
                delta.remove(departure)
            return delta

        if self._waiting and sum(len(earlier) for _, earlier in self._waiting) > _WAITING_MAX:
            self.forget(time)
        if self._waiting is None:
            self._waiting = deque()
            self._worker = asyncio.create_task(self._work(self._waiting))
        delta.unfinished = Signal()
        self._waiting.append((delta, moves))
        return delta

    def _usable_members(self, moves: list[_Move]) -> Members | None:
        """Each move may take a member off the tail, and the edge is known only while there is one left."""
        members = self._members
        if members and members.floor and len(members.tail) <= len(moves) and members.count + len(moves) >= self._limit:
            return None
        return members

    def _edge(self, members: Members) -> bytes:
        return members.tail[-1][0] if members.count == self._limit else self._query.end

    def _vacancies(self, members: Members, moves: list[_Move]) -> int:
        """How many documents from beyond the edge these moves make room for."""
        if members.count < self._limit:
            return 0
        edge = self._edge(members)
        return max(0, sum(bool(m.old and m.old <= edge) - bool(m.new and m.new <= edge) for m in moves))

    def _shift(self, members: Members, moves: list[_Move], delta: Delta) -> dict[str, Departure]:
        """Apply the moves within the edge. Returns the members that left, some of which a read may bring back."""
        edge = self._edge(members)
        departures, arrivals = {}, {}
        for path, old, new, document in moves:
            if old and old <= edge:
                members.remove(old, path)
                departures[path] = Departure.of(path, document)
            if new and document and new <= edge:
                members.add(new, path)
                arrivals[path] = document
        while members.count > self._limit:
            if not arrivals.pop(path := members.pop(), None):
                departures[path] = Departure(path)
        members.trim()
        for path, document in arrivals.items():
            departures.pop(path, None)
            delta.add(document)
        return departures

    async def _work(self, waiting: deque[tuple[Delta, list[_Move]]]) -> None:
        try:
            while waiting:
                delta, moves = waiting[0]
                await self._read(delta, moves)
                waiting.popleft()
                delta.finish()
                self._on_finish(self, delta)
            self._waiting = self._worker = None
        except Exception as error:  # each stream now reads for itself, and so reports the failure if it lasts
            if not isinstance(error, FirestoreError) and delta.time >= self._database.earliest_time:
                logger.exception("a listener's window could not be read")
            self._worker = None
            self.forget(self._changed_at)

    async def _read(self, delta: Delta, moves: list[_Move]) -> None:
        if members := self._usable_members(moves):
            query = self._query.after(self._edge(members), self._vacancies(members, moves))
            departures = self._shift(members, moves, delta)
        else:
            query, members, departures = self._query, Members(), {}
            delta.lose()
        if query.limit:
            async for page in (await Execution.start(self._database.at(delta.time), query)).pages():
                members.extend(query, page)
                for document in page:
                    departures.pop(document.path, None)
                    delta.add(document)
        for departure in departures.values():
            delta.remove(departure)
        self._members = members
