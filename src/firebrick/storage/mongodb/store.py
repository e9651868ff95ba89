"""The storage contract on MongoDB. A batch is one transaction, committed in two phases if it spans shards.

A transaction takes several round trips, and holds the swapped row from the first. If its process is paused or dies
in between, the engine would keep the row for a minute. So each driver session is recorded, with the row that it is
used to swap, before its first transaction, and whoever finds that row held for long ends those sessions.

A swap with no batch, which each strong read waits for, is a single update if this process made the swap before it.
Such an update cannot tell that the row is held: it just waits. So one that is slow ends those sessions too.
"""

import asyncio
import contextlib
import hashlib
import random
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from pymongo import AsyncMongoClient, ReadPreference, WriteConcern
from pymongo.errors import BulkWriteError, PyMongoError
from pymongo.read_concern import ReadConcern

from firebrick.storage.contract import Batch, Conflict, Position, Reader, Room, StorageError, Swap, Uncertain
from firebrick.storage.engines import explain
from firebrick.storage.gathering import Gatherer
from firebrick.storage.mongodb.limits import ATTEMPT_SECONDS, INTERRUPTED, within
from firebrick.storage.mongodb.positions import advance, position_of
from firebrick.storage.mongodb.ranges import Ranges
from firebrick.storage.mongodb.reading import MongoReader
from firebrick.storage.mongodb.writing import WrongHint, code_of, replacement, write
from firebrick.storage.topology import SharedStore, Topology

HELD_SECONDS = 0.25  # a row that another transaction holds for this long is taken from it
_ABORT_SECONDS = 0.5
_SLOWEST_ROWS_PER_SECOND, _SLOWEST_BYTES_PER_SECOND = 500, 1_000_000  # a large batch is given longer
RETRY_SECONDS = 10.0  # how long a batch is tried again while ranges move or a shard elects a leader
_INSTALL_SECONDS = 120
_CONFIGURATION_SECONDS = 30  # between looks at it, each of which connects to every member
SESSION_SECONDS = 600  # a session is replaced after this long, well before the engine or its record forgets it

_DEFAULTS = {
    "serverSelectionTimeoutMS": 5000,
    "connectTimeoutMS": 4000,
    "localThresholdMS": 2,  # by default, any replica or router within 15 ms of the nearest counts as near
    "appname": "firebrick",
}
# What follows a message: the driver's settings, its view of the topology, and the whole command or reply.
_APPENDIX = re.compile(r" \(configured timeouts|, full error|, Timeout:|, lsid: ")
_WRITE_CONFLICT = 112
_NO_SUCH_TRANSACTION = 251
_REFUSALS = (Conflict, WrongHint)
_TRANSIENT = (_WRITE_CONFLICT, INTERRUPTED)


class MongoStore(SharedStore):
    def __init__(self, url: str) -> None:
        self._url = url
        options: Any = {name: value for name, value in _DEFAULTS.items() if f"{name.lower()}=" not in url.lower()}
        self.client: Any = AsyncMongoClient(url, **options)
        self.applied: Position = 0
        self.seen: Any = None
        database = self.client.get_default_database(
            "firebrick",
            read_preference=ReadPreference.PRIMARY,
            read_concern=ReadConcern("majority"),  # what a reader has seen must survive an election
            write_concern=WriteConcern("majority", j=True),
        )
        self.rows = database.rows
        self.nearest_rows = self.rows.with_options(read_preference=ReadPreference.NEAREST)
        self.lookups = {nearest: Gatherer(MongoReader.look_up) for nearest in (False, True)}
        self._writers = database.writers
        self._idle_sessions: defaultdict[bytes, list[tuple[Any, float]]] = defaultdict(list)
        self._last_swaps: dict[bytes, bytes] = {}
        self._ranges = Ranges(url, self.rows)
        self._configuration_due = 0.0

    def explain(self, error: PyMongoError) -> str:
        if isinstance(error, BulkWriteError) and error.details["writeErrors"]:
            return str(error.details["writeErrors"][0]["errmsg"])[:200]  # the whole error would quote the rows
        return _APPENDIX.split(explain(error, self._url))[0]

    async def install(self) -> None:
        hello = await self.client.admin.command("hello")
        sharded = hello.get("msg") == "isdbgrid"
        if not sharded and "setName" not in hello:
            raise StorageError("a standalone MongoDB has no transactions; use a replica set or a sharded cluster")
        if sharded:
            await self._ranges.shard()
        if not await self._writers.index_information():
            await self.rows.create_index("_id")  # which creates the collection
            await self._writers.create_index("since", expireAfterSeconds=2 * SESSION_SECONDS + 86_400)

    def reader(self, position: Position = 0, nearest: bool = False) -> Reader:
        return MongoReader(self, position, nearest)

    async def apply(self, batch: Batch, swap: Swap) -> Position:
        row = hashlib.sha256(swap.key).digest()
        was_ours = row in self._last_swaps and self._last_swaps.pop(row) == swap.expected
        position = await (self._swap_alone(row, swap) if was_ours and not batch else self._insist(row, batch, swap))
        self.applied = max(self.applied, position)
        self._last_swaps[row] = swap.value
        return position

    async def _swap_alone(self, row: bytes, swap: Swap) -> Position:
        async def evict_while_waiting() -> None:
            await asyncio.sleep(HELD_SECONDS)
            while True:
                await self._evict(row)
                await asyncio.sleep(2 * HELD_SECONDS)

        evicting = asyncio.create_task(evict_while_waiting())
        try:
            with within(ATTEMPT_SECONDS):
                async with self.client.start_session() as session:
                    advance(session, self.applied)
                    result = await self.rows.bulk_write([replacement(swap)], session=session)
                    position = position_of(session)
        except PyMongoError as error:
            raise Uncertain(f"cannot write to MongoDB: {self.explain(error)}") from None
        finally:
            evicting.cancel()
        if not result.matched_count:
            raise Conflict("the row has changed")
        return position

    async def _insist(self, row: bytes, batch: Batch, swap: Swap) -> Position:
        size = sum(len(key) + len(value or b"") for key, value in batch.items())
        seconds = ATTEMPT_SECONDS + len(batch) / _SLOWEST_ROWS_PER_SECOND + size / _SLOWEST_BYTES_PER_SECOND
        began = time.monotonic()
        evict_at = began + HELD_SECONDS
        while True:
            try:
                return await self._transact(row, batch, swap, seconds)
            except WrongHint:
                batch = dict(batch)
                continue
            except PyMongoError as error:
                code = code_of(error)
                transient = error.has_error_label("TransientTransactionError") or error.timeout or code in _TRANSIENT
                if not transient or time.monotonic() - began > RETRY_SECONDS:
                    raise StorageError(f"cannot write to MongoDB: {self.explain(error)}") from None
            if code == _WRITE_CONFLICT and time.monotonic() > evict_at:
                await self._evict(row)
                evict_at = time.monotonic() + 2 * HELD_SECONDS
            await asyncio.sleep(random.uniform(0.005, 0.05))

    async def _transact(self, row: bytes, batch: Batch, swap: Swap, seconds: float) -> Position:
        """One attempt. A driver's error that leaves here means that the transaction did not commit."""
        with within(ATTEMPT_SECONDS):
            session, since = await self._take_session(row)
        try:
            with within(seconds):
                advance(session, self.applied)
                await session.start_transaction(ReadConcern("local"), self.rows.write_concern, ReadPreference.PRIMARY)
                await write(self.rows, session, batch, swap)
            with within(seconds):
                await self._commit(session)
        except BaseException as error:
            with within(_ABORT_SECONDS):
                if session.in_transaction and _was_refused(error):
                    await session.abort_transaction()
                    self._idle_sessions[row].append((session, since))
                else:  # if the abort is lost, the next attempt evicts this one
                    await session.end_session()
            raise
        self._idle_sessions[row].append((session, since))
        return position_of(session)

    async def _commit(self, session: Any) -> None:
        try:
            await session.commit_transaction()
        except PyMongoError as error:
            if code_of(error) == _NO_SUCH_TRANSACTION and error.has_error_label("TransientTransactionError"):
                raise
            raise Uncertain(f"cannot commit to MongoDB: {self.explain(error)}") from None

    async def _take_session(self, row: bytes) -> tuple[Any, float]:
        idle = self._idle_sessions[row]
        while idle:
            session, since = idle.pop()
            if time.monotonic() - since < SESSION_SECONDS:
                return session, since
            await self._writers.delete_one({"_id": session.session_id["id"]})
            await session.end_session()
        session = self.client.start_session()
        record = {"row": row, "since": datetime.now(UTC)}
        await self._writers.replace_one({"_id": session.session_id["id"]}, record, upsert=True)
        return session, time.monotonic()

    async def _evict(self, row: bytes) -> None:
        """Abort the open transactions on a swapped row. One that has begun to commit is left to finish."""
        with contextlib.suppress(PyMongoError), within(ATTEMPT_SECONDS):  # the next attempt tells
            idle = [session.session_id["id"] for session, _ in self._idle_sessions[row]]
            records = self._writers.find({"row": row, "_id": {"$nin": idle}})
            sessions = [{"id": record["_id"]} async for record in records]
            if sessions:  # an empty list would mean every session of our user
                await self.client.admin.command("killSessions", sessions)

    async def examine(self) -> None:
        with self._bounded("examine MongoDB", ATTEMPT_SECONDS):
            sizes = await self.rows.database.command("dbStats")
            disks = [each for each in sizes.get("raw", {"": sizes}).values() if each.get("fsTotalSize", 0) > 0]
            rooms = [
                Room.of(each["fsTotalSize"] - each["fsUsedSize"], each["fsTotalSize"], self.reserve_bytes)
                for each in disks
            ]
            self.room = max(rooms, default=Room.AMPLE)
            if time.monotonic() > self._configuration_due:
                sets = ", ".join(await self._ranges.unjournaled())
                self.risk = sets and f"writeConcernMajorityJournalDefault is false in {sets}"
                self._configuration_due = time.monotonic() + _CONFIGURATION_SECONDS

    async def topology(self) -> Topology:
        with self._bounded("read MongoDB's layout", 2 * ATTEMPT_SECONDS):
            return await self._ranges.topology()

    async def isolate(self, start: bytes, end: bytes, shard: str | None = None) -> str:
        with self._bounded("move the range", None):  # a move takes as long as its data does
            return await self._ranges.isolate(start, end, shard)

    async def release(self, start: bytes, end: bytes) -> None:
        with self._bounded("release the range", 2 * ATTEMPT_SECONDS):
            await self._ranges.release(start, end)

    @contextlib.contextmanager
    def _bounded(self, action: str, seconds: float | None) -> Iterator[None]:
        try:
            with within(seconds):
                yield
        except PyMongoError as error:
            raise StorageError(f"cannot {action}: {self.explain(error)}") from None

    async def close(self) -> None:
        await self.client.close()


def _was_refused(error: BaseException) -> bool:
    """Such a session is kept. The driver would lend an ended one to other work, which an eviction would interrupt."""
    return code_of(error) == _WRITE_CONFLICT if isinstance(error, PyMongoError) else isinstance(error, _REFUSALS)


async def connect(url: str) -> MongoStore:
    try:
        store = MongoStore(url)
    except (PyMongoError, ValueError, OSError) as error:
        raise StorageError(explain(error, url)) from None
    try:
        await store.client.admin.command("ping")  # unbounded by us, so that the URL's time-outs apply
        with within(_INSTALL_SECONDS):
            await store.install()
    except (PyMongoError, StorageError) as error:
        await store.close()
        raise StorageError(store.explain(error) if isinstance(error, PyMongoError) else error) from None
    return store
