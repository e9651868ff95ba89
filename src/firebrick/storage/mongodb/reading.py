"""Reading rows, from the leaders or from the nearest replicas."""

import bisect
import contextlib
import sys
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from bson import Timestamp
from pymongo.errors import PyMongoError

from firebrick.storage.contract import PAGE_BYTES, Position, Reader, Row, StorageError
from firebrick.storage.gathering import Gatherer, share_of_keys, share_of_scan
from firebrick.storage.mongodb.limits import ATTEMPT_SECONDS, INTERRUPTED, within
from firebrick.storage.mongodb.positions import advance
from firebrick.storage.mongodb.rows import HEAD_BYTES, in_chunks, past_head, row_id
from firebrick.storage.mongodb.writing import code_of

_LAST_ATTEMPT_SECONDS = 20  # in case the read is just large
_NEAREST_SECONDS = 2
_T = TypeVar("_T")
_Page: TypeAlias = tuple[list[Row], bool]


class _Scan(NamedTuple):
    start: bytes
    end: bytes
    limit: int


def _order(reverse: bool) -> list[tuple[str, int]]:
    return [("_id", -1 if reverse else 1)]


class Source(Protocol):
    client: Any
    rows: Any
    nearest_rows: Any
    lookups: dict[bool, Gatherer[tuple["MongoReader", list[str]], dict[str, bytes]]]  # by `nearest`
    applied: Position
    seen: tuple[Timestamp, Any] | None  # the latest time that was read at from the leaders

    def explain(self, error: PyMongoError) -> str: ...


class MongoReader(Reader):
    """Each call waits for the time of the one before, so replicas and shards may take turns without going back."""

    def __init__(self, store: Source, position: Position, nearest: bool) -> None:
        self._store = store
        self._position = position
        self._nearest = nearest
        self._seen: tuple[Timestamp, Any] | None = None
        self._page_rows = sys.maxsize  # about how many fit a page, once one has been full
        self._scans: dict[bool, Gatherer[_Scan, dict[_Scan, _Page]]] = {}  # by direction

    @property
    def _rows(self) -> Any:
        return self._store.nearest_rows if self._nearest else self._store.rows

    async def _read(self, read: Callable[..., Awaitable[_T]], *arguments: object) -> _T:
        if self._nearest:  # the engine takes the nearest replica even if it is stuck, and waits for it
            with contextlib.suppress(PyMongoError):
                return await self._attempt(_NEAREST_SECONDS, read, arguments)
            self._nearest = False
        try:
            try:
                return await self._attempt(ATTEMPT_SECONDS, read, arguments)
            except PyMongoError as error:
                if not (error.timeout or code_of(error) == INTERRUPTED):
                    raise
            return await self._attempt(_LAST_ATTEMPT_SECONDS, read, arguments)
        except PyMongoError as error:
            raise StorageError(f"cannot read from MongoDB: {self._store.explain(error)}") from None

    async def _attempt(self, seconds: float, read: Callable[..., Awaitable[_T]], arguments: Sequence[object]) -> _T:
        with within(seconds):
            async with self._store.client.start_session(causal_consistency=True) as session:
                advance(session, self._position if self._nearest else max(self._position, self._store.applied))
                if not self._nearest:  # another router may lead to a primary that is deposed, and further back
                    self._note(self._store.seen)
                if self._seen:
                    session.advance_operation_time(self._seen[0])
                    session.advance_cluster_time(self._seen[1])
                result = await read(session, *arguments)
                self._note((session.operation_time, session.cluster_time))
                if not self._nearest:
                    self._note(self._store.seen)
                    self._store.seen = self._seen
                return result

    async def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        ids = list(map(row_id, keys))
        found = await self._store.lookups[self._nearest].ask((self, ids), share_of_keys(len(ids))) if ids else {}
        return list(map(found.get, ids))

    @staticmethod
    async def look_up(requests: list[tuple["MongoReader", list[str]]]) -> dict[str, bytes]:
        """Read for several readers at once, as one that has been wherever any of them has."""
        readers = [reader for reader, _ in requests]
        position = max(reader._position for reader in readers)
        joint = MongoReader(readers[0]._store, position, all(reader._nearest for reader in readers))
        for reader in readers:
            joint._note(reader._seen)
        found = await joint._read(joint._get, list({one for _, ids in requests for one in ids}))
        for reader in readers:
            reader._note(joint._seen)
            reader._nearest &= joint._nearest
        return found

    def _note(self, seen: tuple[Timestamp, Any] | None) -> None:
        if seen and seen[0] and not (self._seen and self._seen[0] >= seen[0]):
            self._seen = seen

    async def _get(self, session: Any, ids: list[str]) -> dict[str, bytes]:
        found = {}
        for chunk in in_chunks(ids):
            cursor = self._rows.find({"_id": {"$in": chunk}}, {"v": 1}, batch_size=len(chunk) + 1, session=session)
            found.update({document["_id"]: document["v"] for document in await cursor.to_list()})
        return found

    async def scan(self, start: bytes, end: bytes, limit: int, reverse: bool = False) -> _Page:
        if start >= end:
            return [], False
        scan = _Scan(start, end, min(limit, self._page_rows))
        if reverse not in self._scans:
            self._scans[reverse] = Gatherer(partial(self._scan_together, reverse))
        if page := (await self._scans[reverse].ask(scan, share_of_scan(scan.limit))).get(scan):
            return page
        return await self._read(self._page, *scan, reverse)

    async def _scan_together(self, reverse: bool, scans: list[_Scan]) -> dict[_Scan, _Page]:
        """Read several ranges as one, which is quick if they are short. Those that it does not reach are left out."""
        scans = [scan for scan in scans if max(len(scan.start), len(scan.end)) < HEAD_BYTES]
        if len(scans) < 2:
            return {}
        ranges = [{"_id": {"$gte": row_id(scan.start), "$lt": row_id(scan.end)}} for scan in scans]
        rows, more = await self._read(self._fetch, {"$or": ranges}, sum(scan.limit for scan in scans), reverse)
        rows = rows[::-1] if reverse else rows
        pages = {}
        for scan in scans if rows or not more else ():
            part = rows[bisect.bisect(rows, (scan.start,)) : bisect.bisect(rows, (scan.end,))]
            whole = not more or (rows[0][0] < scan.start if reverse else scan.end <= rows[-1][0])
            if part or whole:
                pages[scan] = (part[::-1] if reverse else part)[: scan.limit], len(part) > scan.limit or not whole
        return pages

    async def _fetch(self, session: Any, where: Any, limit: int, reverse: bool) -> _Page:
        """The first rows that match, up to a page or a long key; and whether more may follow."""
        rows: list[Row] = []
        size = 0
        # With a batch of exactly `limit`, the cursor would stay open.
        cursor = self._rows.find(where, sort=_order(reverse), limit=limit, batch_size=limit + 1, session=session)
        async with cursor:
            async for document in cursor:
                key, value = document["_id"].encode("latin1"), document["v"]
                if len(key) >= HEAD_BYTES:
                    return rows, True
                rows.append((key, value))
                if (size := size + len(key) + len(value)) >= PAGE_BYTES:
                    self._page_rows = len(rows)  # the engine has sent up to 16 MB, and the rest is wasted
                    return rows, True
        if len(rows) >= self._page_rows and size < PAGE_BYTES // 2:
            self._page_rows = len(rows) * PAGE_BYTES // size
        return rows, len(rows) == limit

    async def _page(self, session: Any, start: bytes, end: bytes, limit: int, reverse: bool) -> _Page:
        low = start[:HEAD_BYTES].decode("latin1")
        high = row_id(end) if len(end) <= HEAD_BYTES else past_head(end[:HEAD_BYTES])
        while True:
            where = {"_id": {"$gte": low, "$lt": high}}
            rows, more = await self._fetch(session, where, limit, reverse)
            if rows or not more:
                return rows, more
            # The range begins with a long key, and only we can order those that share its head.
            if first := await self._rows.find_one(where, {"_id": 1}, sort=_order(reverse), session=session):
                head = first["_id"][:HEAD_BYTES].encode("latin1")
                if len(head) == HEAD_BYTES:
                    keys = sorted(await self._keys_with_head(session, head, start, end), reverse=reverse)
                    if rows := await self._rows_of(session, keys, limit):
                        return rows, True
                    low, high = (low, head.decode("latin1")) if reverse else (past_head(head), high)

    async def _keys_with_head(self, session: Any, head: bytes, start: bytes, end: bytes) -> list[bytes]:
        where = {"_id": {"$gte": head.decode("latin1"), "$lt": past_head(head)}}
        cursor = self._rows.find(where, {"t": 1}, session=session)
        return [key async for document in cursor if start <= (key := head + document.get("t", b"")) < end]

    async def _rows_of(self, session: Any, keys: list[bytes], limit: int) -> list[Row]:
        rows: list[Row] = []
        size = 0
        for key in keys:
            if document := await self._rows.find_one({"_id": row_id(key)}, {"v": 1}, session=session):
                rows.append((key, document["v"]))
                size += len(key) + len(document["v"])
                if len(rows) == limit or size >= PAGE_BYTES:
                    break
        return rows

    async def count(self, start: bytes, end: bytes, limit: int) -> tuple[int, bytes | None]:
        if start >= end:
            return 0, None
        if max(len(start), len(end)) <= HEAD_BYTES:
            pipeline = [
                {"$match": {"_id": {"$gte": row_id(start), "$lt": row_id(end)}}},
                {"$sort": {"_id": 1}},
                {"$limit": limit},
                {"$group": {"_id": None, "count": {"$sum": 1}, "last": {"$max": "$_id"}}},
            ]
            totals = await self._read(self._aggregate, pipeline)
            if not totals or totals[0]["count"] < limit:
                return totals[0]["count"] if totals else 0, None
            if len(totals[0]["last"]) <= HEAD_BYTES:
                return limit, totals[0]["last"].encode("latin1")
        count = 0  # the count starts or stops among rows that share a head, and only a scan can order those
        while True:
            rows, more = await self.scan(start, end, limit - count)
            count += len(rows)
            if not more or count == limit:
                return count, rows[-1][0] if more else None
            start = rows[-1][0] + b"\x00"

    async def _aggregate(self, session: Any, pipeline: list[Any]) -> list[Any]:
        return list(await (await self._rows.aggregate(pipeline, session=session)).to_list())
