"""The single-field rows of fields that have none stored, worked out from the documents.

A plan is the same whether or not its fields have been indexed yet, and it reads the same rows in the same pages. So
results, their order, and all that `explain` says are the same too. Only the time differs.

One pass over the collection finds the rows of all the plan's ranges. Each range keeps as many as memory allows, from
the end at which it is read. One that is read past those takes another pass.
"""

import asyncio
import bisect
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext

from firebrick.database import Database, Snapshot, field_indexes
from firebrick.database.indexer import value_keys
from firebrick.database.layout import CONTAINS, ORDERED, locator, stamp
from firebrick.database.pacing import Pacer
from firebrick.model import clock, limits, order, paths
from firebrick.model.documents import Document
from firebrick.model.paths import FieldPath
from firebrick.query import merging
from firebrick.query.planner import Plan
from firebrick.query.query import Query
from firebrick.storage.contract import Row

_KEPT_BYTES = limits.QUERY_MEMORY_BYTES // 8  # for all ranges; each may take twice its share during a pass
_LEAST_SHARE_BYTES = 64 * limits.KIB
_ROW_BYTES = 160  # of memory, besides a key
_DOCUMENTS_PER_READ = 256
_CATCH_UP_TIME, _CATCH_UP_DOCUMENTS = 120 * clock.SECOND, 5000  # beyond these, the Changelog is no short cut
_NO_TIME = stamp(0)


class _Range:
    """Keys of one index. `rows` are all that it has from `low` to `high`."""

    def __init__(self, start: bytes, end: bytes, reverse: bool, field: FieldPath, elements: bool) -> None:
        self.start, self.end, self.reverse = start, end, reverse
        self.field, self.elements = field, elements
        self.low, self.high = start, end
        self.rows: list[Row] = []
        self.size = 0

    def add(self, row: Row, share: int) -> None:
        if self.low <= row[0] < self.high:
            self.rows.append(row)
            self.size += len(row[0]) + _ROW_BYTES
            if self.size > 2 * share and len(self.rows) > 1:
                self._drop_far_half()

    def _drop_far_half(self) -> None:
        self.rows.sort(reverse=self.reverse)
        del self.rows[len(self.rows) // 2 :]
        self.size = sum(len(key) + _ROW_BYTES for key, _ in self.rows)
        if self.reverse:
            self.low = self.rows[-1][0]
        else:
            self.high = order.after(self.rows[-1][0])

    def page(self, start: bytes, end: bytes, limit: int, reverse: bool) -> tuple[list[Row], bool] | None:
        """As `Snapshot.scan`, or None if the rows in hand do not reach the end that it starts from."""
        if not (self.low < end <= self.high if reverse else self.low <= start < self.high):
            return None
        first, last = bisect.bisect_left(self.rows, (start,)), bisect.bisect_left(self.rows, (end,))
        rows = (
            self.rows[max(first, last - limit) : last][::-1] if reverse else self.rows[first : min(last, first + limit)]
        )
        return rows, last - first > limit or start < self.low or self.high < end


class StandIn:
    """Reads as its snapshot would, if that had every row which the plan scans."""

    def __init__(self, snapshot: Snapshot, query: Query, plan: Plan) -> None:
        assert query.collection is not None, "only a collection has single-field indexes"
        self.database: Database | None = None  # to ask for the rows
        self.remote = snapshot.remote
        self._snapshot = snapshot
        self._collection = query.collection
        self._collection_id = paths.id_of(query.collection)
        self._ranges = _ranges_of(plan)
        self._starts = [each.start for each in self._ranges]
        self._share = max(_KEPT_BYTES // len(self._ranges), _LEAST_SHARE_BYTES)
        self._pacer = Pacer()
        self._is_filled = False
        self._filling = asyncio.Lock()

    def _range_of(self, key: bytes) -> _Range | None:
        at = bisect.bisect_right(self._starts, key) - 1
        return self._ranges[at] if at >= 0 and key < self._ranges[at].end else None

    async def scan(self, start: bytes, end: bytes, limit: int, reverse: bool = False) -> tuple[list[Row], bool]:
        if start >= end or (within := self._range_of(start)) is None:
            return await self._snapshot.scan(start, end, limit, reverse)
        async with self._filling:
            if not self._is_filled:
                await self._fill(self._ranges)
            page = within.page(start, end, limit, reverse)
            if page is None or (page[1] and len(page[0]) < limit):
                within.low, within.high = (within.start, end) if reverse else (start, within.end)
                within.reverse = reverse
                await self._fill([within])
                page = within.page(start, end, limit, reverse)
        assert page is not None
        return page

    async def count(self, start: bytes, end: bytes, limit: int) -> tuple[int, bytes | None]:
        rows, more = await self.scan(start, end, limit)
        return len(rows), rows[-1][0] if more else None

    async def _fill(self, ranges: Sequence[_Range]) -> None:
        self._is_filled = False
        for each in ranges:
            each.rows, each.size = [], 0
        layout, names = self._snapshot.layout, {each.field[0] for each in ranges}
        start = layout.documents + locator(self._collection)[:-1]
        end = order.after(start)
        rows, more = await self._snapshot.scan(start, end, _DOCUMENTS_PER_READ)
        turn: AbstractAsyncContextManager[object] = nullcontext()
        if more and self.database:
            turn = self.database.index_usage.turns.setdefault(self._collection_id, asyncio.Lock())
        async with turn:
            if not (more and await self._catch_up(ranges, names)):
                read = 0
                try:
                    while True:
                        read += len(rows)
                        await self._add(ranges, [(key[len(layout.documents) :], Document(row)) for key, row in rows])
                        if not more:
                            break
                        rows, more = await self._snapshot.scan(order.after(rows[-1][0]), end, _DOCUMENTS_PER_READ)
                finally:  # only now, because the build that this may start would take most of the time from us
                    if self.database:
                        field_indexes.note_scan(self.database, self._collection_id, names, read)
        for each in ranges:
            each.rows.sort()
        self._is_filled = True

    async def _add(self, ranges: Sequence[_Range], documents: Iterable[tuple[bytes, Document]]) -> None:
        """Each document comes after its locator."""
        layout, whole, pacer = self._snapshot.layout, self._snapshot.config.enterprise, self._pacer
        indexes = [
            (field, elements, layout.single_field(self._collection, field, CONTAINS if elements else ORDERED))
            for field, elements in {(each.field, each.elements) for each in ranges}
        ]
        for place, document in documents:
            for field, elements, prefix in indexes:
                for value in value_keys(document.get(field), elements, whole):
                    key = prefix + value + place[1:]
                    if within := ranges[0] if len(ranges) == 1 else self._range_of(key):
                        within.add((key, _NO_TIME + place), self._share)
            if pacer.due():
                await pacer.rest()

    async def _catch_up(self, ranges: Sequence[_Range], names: set[str]) -> bool:
        """If the fields have been indexed since our time, take those rows, and correct them by the Changelog.

        So of many queries that came together, only the first few read the collection.
        """
        database, snapshot = self.database, self._snapshot
        if database is None or not (built_at := _built_at(database, snapshot, self._collection_id, names)):
            return False
        later = database.at(built_at)
        changed: dict[bytes, Document | None] = {}  # as they were at our time
        time, size = snapshot.time, 0
        while time < built_at:
            commits, time = await database.changes(
                time, built_at, lambda path: paths.parent_of(path) == self._collection
            )
            for change in (change for commit in commits for change in commit.changes):
                changed.setdefault(locator(change.path), change.old)
                size += len(change.old.row) if change.old else 0
            if len(changed) > _CATCH_UP_DOCUMENTS or size > _KEPT_BYTES:
                return False
        await self._add(ranges, [(place, document) for place, document in changed.items() if document])
        for each in ranges:
            async for row in _rows_in(later, each, self._pacer):
                if row[1][8:] not in changed:
                    each.add(row, self._share)
        return True


def _ranges_of(plan: Plan) -> list[_Range]:
    """In order, with those that overlap made one."""
    ranges: list[_Range] = []
    scanned = [
        (merging.key_range(scan, span), scan)
        for branch in plan.branches
        for scan in branch.scans
        for span in (() if scan.stored else branch.spans)
    ]
    for (start, end), scan in sorted(scanned, key=lambda pair: pair[0]):
        if ranges and start < ranges[-1].end:
            ranges[-1].end = ranges[-1].high = max(ranges[-1].end, end)
        else:
            field = scan.spec.fields[0]
            ranges.append(_Range(start, end, scan.reverse, field.path, field.mode == "contains"))
    return ranges


def _built_at(database: Database, snapshot: Snapshot, collection_id: str, names: set[str]) -> int:
    """A time soon after a snapshot's at which these fields have the rows that it lacks, or 0."""
    now, then = database.config, snapshot.config
    if now.generation != then.generation or now.reindexes.get(collection_id) != then.reindexes.get(collection_id):
        return 0
    times = [now.field_indexes.ready_at(collection_id, name) for name in names]
    time = 0 if None in times else max(filter(None, times), default=0)
    return time if snapshot.time < time <= min(database.closed, snapshot.time + _CATCH_UP_TIME) else 0


async def _rows_in(snapshot: Snapshot, within: _Range, pacer: Pacer) -> AsyncIterator[Row]:
    """From the end at which it is read, as far as it keeps them."""
    low, high, more = within.low, within.high, True
    while more and max(low, within.low) < min(high, within.high):
        rows, more = await snapshot.scan(low, high, merging.PAGE_ROWS, within.reverse)
        for row in rows:
            yield row
        if more:
            low, high = (low, rows[-1][0]) if within.reverse else (order.after(rows[-1][0]), high)
        if pacer.due():
            await pacer.rest()
