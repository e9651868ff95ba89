"""Running a plan: entries, then documents, then offset and limit."""

import bisect
import dataclasses
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from itertools import accumulate

from firebrick.database import Database, Snapshot, tree
from firebrick.database.layout import locator
from firebrick.database.pacing import SLICE_SECONDS, Pacer
from firebrick.model import limits, order
from firebrick.model.documents import Document
from firebrick.model.errors import DeadlineExceeded
from firebrick.query import merging, planner
from firebrick.query.merging import PAGE_ROWS, Rows, Stats, Stream
from firebrick.query.planner import Branch, Plan
from firebrick.query.query import Query
from firebrick.query.stand_in import StandIn
from firebrick.sharing import waiting
from firebrick.storage.contract import Row

_NO_LIMIT = 2**63
_LOOKUPS_MIN, _LOOKUPS_FIRST, _LOOKUPS_MAX = 4, 32, 256  # documents fetched at once, following their size
_RESULT_PAGE_BYTES = 512 * limits.KIB  # a page may be decoded in one turn of the event loop
_COUNT_STEP = 20_000
_SORT_ROWS = 100_000  # a larger sort is done in several passes, so that it neither fills memory nor holds the loop
_SORT_BYTES = limits.QUERY_MEMORY_BYTES // 4
_SORTED_ROW_BYTES = 160  # beside its position
_NO_TIME = bytes(8)


class Execution:
    """One run of a query on a snapshot: `async for page in (await Execution.start(snapshot, query)).pages()`."""

    def __init__(self, snapshot: Snapshot, query: Query, plan: Plan) -> None:
        self.snapshot = snapshot
        self.query = query
        self.plan = plan
        self.stats = Stats()
        self.on_limit: Callable[[Document], None] | None = None  # is given the last result, if the limit is reached
        self.seconds_allowed: float = limits.QUERY_SECONDS  # of work: waiting for the consumer does not count
        self._stand_in = None if plan.stored else StandIn(snapshot, query, plan)
        self._rows: Rows = self._stand_in or snapshot
        self._pacer = Pacer()
        self._lookups = _LOOKUPS_FIRST

    @staticmethod
    async def start(snapshot: Snapshot, query: Query) -> "Execution":
        deepest = await tree.deepest_level(snapshot) if query.collection_id is None and query.all_descendants else 0
        return Execution(snapshot, query, planner.plan(snapshot, query, deepest))

    def asking(self, database: Database) -> "Execution":
        """Have the rows of the fields that it lacks built, once reading the documents instead has cost enough."""
        if self._stand_in:
            self._stand_in.database = database
        return self

    async def pages(self) -> AsyncIterator[list[Document]]:
        """The results in order, whole: `select` and `nearest` are the caller's to apply. No page is empty."""
        query, stats, exact = self.query, self.stats, self.plan.exact
        skip, room = query.offset, _NO_LIMIT if query.limit is None else query.limit
        if not skip + room:
            return
        async with aclosing(self._entries(skip + room)) as stream:
            async for entries in stream:
                if exact:
                    passed = min(skip, len(entries))
                    entries, skip = entries[passed : passed + room], skip - passed
                    stats.skipped += passed
                at = 0
                while at < len(entries):
                    page, at = await self._load(entries, at, self.plan.direct)
                    if not exact:
                        page = list(filter(query.matches, page))
                        passed = min(skip, len(page))
                        page, skip = page[passed : passed + room], skip - passed
                        stats.skipped += passed
                    if page:
                        room -= len(page)
                        stats.returned += len(page)
                        if not room and self.on_limit:
                            self.on_limit(page[-1])
                        yield page
                    if not skip + room:
                        return
                    await self._pace()
                if not skip + room:
                    return
                await self._pace()

    async def all(self) -> list[Document]:
        return [document async for page in self.pages() for document in page]

    async def count(self) -> int:
        """How many results there are. Where the indexes are exact, no document is read."""
        query, branches = self.query, self.plan.branches
        if not self.plan.exact:
            return sum([len(page) async for page in self.pages()])
        most = _NO_LIMIT if query.limit is None else query.offset + query.limit
        if len(branches) == 1 and len(branches[0].scans) == 1 and branches[0].ordered:
            total = await self._count_keys(branches[0], most)
        else:
            total = 0
            async with aclosing(self._entries(most)) as stream:
                async for entries in stream:
                    if (total := total + len(entries)) >= most:
                        break
                    await self._pace()
        return max(0, min(total, most) - query.offset)

    async def _count_keys(self, branch: Branch, most: int) -> int:
        total = 0
        for span in branch.spans:
            start, end = merging.key_range(branch.scans[0], span)
            while total < most:
                counted, last = await self._rows.count(start, end, min(_COUNT_STEP, most - total))
                total += counted
                await self._pace()
                if last is None:
                    break
                start = order.after(last)
        self.stats.index_entries += total
        return total

    def _entries(self, needed: int) -> Stream:
        branches = self.plan.branches
        if len(branches) == 1 and branches[0].ordered:
            return merging.read_branch(self._rows, branches[0], needed, self.stats, positions=False)
        share = min(needed, PAGE_ROWS) * 2 // max(len(branches), 2) + 1
        streams = [self._located(branch, share) for branch in branches if branch.ordered]
        if unordered := [branch for branch in branches if not branch.ordered]:
            streams.append(self._sorted(unordered, needed))
        return merging.unite(streams, share, self.snapshot.remote)

    async def _located(self, branch: Branch, expected: int) -> Stream:
        """A branch's entries, in the form that all branches of the plan share."""
        async with aclosing(merging.read_branch(self._rows, branch, expected, self.stats, positions=True)) as stream:
            async for entries in stream:
                if branch.scans[0].documents and not self.plan.direct:
                    yield [(position, _NO_TIME + locator(Document(row).path)) for position, row in entries]
                else:
                    yield entries

    async def _sorted(self, branches: list[Branch], needed: int) -> Stream:
        """The matches among some candidates. Each pass over the candidates keeps the lowest positions not yet given."""
        query = self.query
        keep = min(needed, _SORT_ROWS)
        with waiting.holding() as hold:
            while True:
                best: dict[bytes, bytes] = {}
                size, end = 0, query.end
                async for page in self._candidates(branches):
                    for document in page:
                        if (position := query.locate(document)) is not None and position < end:
                            best[position] = _NO_TIME + locator(document.path)
                            size += len(position)
                    if len(best) > keep + keep // 2 + PAGE_ROWS or size > _SORT_BYTES:
                        lowest = sorted(best)
                        keep = min(keep, len(lowest) * 2 // 3 + 1)
                        end = order.after(lowest[keep - 1])
                        best = {position: best[position] for position in lowest[:keep]}
                        size = sum(map(len, best))
                    hold(size + _SORTED_ROW_BYTES * len(best))
                    yield []
                lowest = sorted(best)
                for at in range(0, len(lowest), PAGE_ROWS):
                    yield [(position, best[position]) for position in lowest[at : at + PAGE_ROWS]]
                if end == query.end:
                    return
                query, keep = dataclasses.replace(query, start=end), _SORT_ROWS

    async def _candidates(self, branches: list[Branch]) -> AsyncIterator[list[Document]]:
        for branch in branches:
            async for entries in merging.read_branch(self._rows, branch, PAGE_ROWS, self.stats, positions=False):
                at = 0
                while at < len(entries):
                    page, at = await self._load(entries, at, branch.scans[0].documents)
                    yield page

    async def _load(self, entries: list[Row], at: int, direct: bool) -> tuple[list[Document], int]:
        """The documents of some entries from `at` on, and where to go on."""
        if direct:
            rows = [row for _, row in entries[at:]]
        else:
            table = self.snapshot.layout.documents
            found = await self.snapshot.rows([table + row[8:] for _, row in entries[at : at + self._lookups]])
            rows = list(filter(None, found))
            assert len(rows) == len(found), "an index row has no document: run `firebrick verify`"
            self._lookups = min(max(_RESULT_PAGE_BYTES // max(map(len, rows)), _LOOKUPS_MIN), _LOOKUPS_MAX)
        if sum(map(len, rows)) > _RESULT_PAGE_BYTES:
            del rows[bisect.bisect(list(accumulate(map(len, rows))), _RESULT_PAGE_BYTES) + 1 :]
        self.stats.documents += len(rows)
        return list(map(Document, rows)), at + len(rows)

    async def _pace(self) -> None:
        if self._pacer.due():
            self.seconds_allowed -= SLICE_SECONDS
            if self.seconds_allowed < 0:
                raise DeadlineExceeded(f"The query took more than {limits.QUERY_SECONDS} seconds of work.")
            await self._pacer.rest()
