"""Bringing one target of a client from what it holds to a snapshot, without deltas.

    the client holds               it is sent
    nothing                        every match
    a result that is still kept    the matches that changed since, and a removal for each that is gone
    an older result                the matches that changed since, and a bloom filter of the names of all
    anything else                  RESET, and every match

A match that has not changed since the client's time was a match then too. That does not hold for a window, which a
document can enter unchanged: its old members have to be read, or else it is reset.

What a resuming client really holds may differ a little from its token, so it is also told the count (an *existence
filter*). If that is not its own, it starts again. Documents go out a page at a time, at the client's pace.
"""

import dataclasses
from collections.abc import AsyncIterator, Sequence
from time import perf_counter

from firebrick.database import Database
from firebrick.model import paths
from firebrick.model.documents import Document
from firebrick.model.errors import PermissionDenied, Unavailable
from firebrick.query import Execution, Query, requirements
from firebrick.realtime import messages
from firebrick.realtime.access import Access
from firebrick.realtime.deltas import Departure
from firebrick.realtime.messages import BloomFilter, Position
from firebrick.realtime.targets import Target
from firebrick.realtime.views import Member, Window, member

_LOOKUPS_AT_ONCE = 16  # each may be a document of 1 MiB
_HORIZON_MARGIN = 5_000_000  # microseconds for which an old result must stay readable if we are to start on it


async def readable(access: Access, database: Database, departure: Departure, time: int) -> Departure:
    """Permission for a query does not cover what a document has become on leaving it."""
    if departure.row and access.is_restricted(database):
        try:
            document = Document(departure.row, departure.path)
            await access.check_document(database, database.at(time), departure.path, document)
        except PermissionDenied:
            return Departure(departure.path)
    return departure


@dataclasses.dataclass
class CatchUp:
    access: Access
    database: Database
    target: Target
    held: Position | None
    goal: Position

    def batches(self) -> AsyncIterator[list[bytes]]:
        return self._query(self.target.query) if self.target.query else self._documents()

    def _since(self) -> int:
        """The client has the documents that were last written by this time. 0 if that is not known."""
        held, goal = self.held, self.goal
        return held.time if held and held.lineage == goal.lineage and held.time <= goal.time else 0

    async def _documents(self) -> AsyncIterator[list[bytes]]:
        began, target, since = perf_counter(), self.target, self._since()
        snapshot = self.database.at(self.goal.time)
        for some in _groups(target.paths):
            batch = []
            for path, document in zip(some, await snapshot.get_many(some), strict=True):
                if document is None:
                    name = paths.document_name(self.database.name, path)
                    batch.append(messages.deleted(target.id, name, snapshot.time))
                elif document.commit_time > since:
                    batch += messages.changed(target.id, [document.wire])
            yield batch
        self.access.looked_up(self.database, target.paths, perf_counter() - began)

    async def _query(self, query: Query) -> AsyncIterator[list[bytes]]:
        began, database, target, since = perf_counter(), self.database, self.target, self._since()
        if query.whole != database.config.enterprise:
            raise Unavailable("The database's edition has changed.")
        if target.is_new:
            self.access.asked(database, query)
            requirements.require(database, query)
        execution = await Execution.start(database.at(self.goal.time), query)
        requirements.improve(database, execution.plan)

        window = view if isinstance(view := target.views[0], Window) else None
        is_kept = since > 0 and (since == self.goal.time or since >= self._oldest_time())
        is_kept = is_kept and await self._might_have_seen(query, since)
        if self.held and not (is_kept or (since and target.expected_count is not None and not window)):
            since = 0
            yield [messages.reset(target.id)]
        bloom = await self._bloom_filter(query) if since and not is_kept else None
        gone: dict[str, None] = {}  # old members of a window that have not turned up in the new one
        if window and since:
            gone = {document.path: None async for page in self._old_pages(query, since) for document in page}
        # The server SDKs, which send no count, may have applied half of an update. The count would miss a swap.
        resend = window and target.is_new and target.expected_count is None

        members: list[Member] = []
        first: list[Document] = []
        unchanged = 0
        async for page in execution.pages():
            first = first or page
            if bloom:
                for document in page:
                    bloom.add(document.name)
            if window:
                members += [member(query, document) for document in page]
                news = [d for d in page if gone.pop(d.path, True) or resend or d.commit_time > since]
            else:
                news = [document for document in page if document.commit_time > since] if since else page
            unchanged += len(page) - len(news)
            yield messages.changed(target.id, [document.wire for document in news])
        self.access.queried(database, execution, first, perf_counter() - began)

        if window:
            window.seed(members, self.goal.time)
            for some in _groups(list(gone)):
                yield await self._departures(some, None)
        elif is_kept and not (target.is_new and unchanged == target.expected_count):
            async for page in self._old_pages(query, since):
                for some in _groups([document.path for document in page]):
                    yield await self._departures(some, query)
        if since and target.is_new:
            yield [messages.existence_filter(target.id, execution.stats.returned, bloom)]

    async def _might_have_seen(self, query: Query, since: int) -> bool:
        """Anyone can make up a token. Removals name documents, so the caller must have had access at its time."""
        if self.target.is_new and self.access.is_restricted(self.database):
            try:
                await self.access.check_query(self.database, self.database.at(since), query)
            except PermissionDenied:
                return False
        return True

    def _oldest_time(self) -> int:
        earliest = self.database.earliest_time
        return earliest if earliest == self.database.config.cleared_at else earliest + _HORIZON_MARGIN

    async def _old_pages(self, query: Query, since: int) -> AsyncIterator[list[Document]]:
        async for page in (await Execution.start(self.database.at(since), query)).pages():
            yield page

    async def _bloom_filter(self, query: Query) -> BloomFilter:
        return BloomFilter(await (await Execution.start(self.database.at(self.goal.time), query)).count())

    async def _departures(self, former: Sequence[str], unless_in: Query | None) -> list[bytes]:
        batch, time = [], self.goal.time
        for path, document in zip(former, await self.database.at(time).get_many(former), strict=True):
            if document and unless_in and (document.commit_time <= self._since() or unless_in.matches(document)):
                continue
            departure = await readable(self.access, self.database, Departure.of(path, document), time)
            batch.append(departure.message(self.target.id, self.database.name, time))
        return batch


def _groups(some: Sequence[str]) -> list[Sequence[str]]:
    return [some[at : at + _LOOKUPS_AT_ONCE] for at in range(0, len(some), _LOOKUPS_AT_ONCE)]
