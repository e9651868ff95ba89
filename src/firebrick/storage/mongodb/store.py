"""The storage contract on MongoDB. A batch is one transaction, committed in two phases if it spans shards.

A transaction takes several round trips, and holds the swapped row from the first. If its process is paused or dies
in between, the engine would keep the row for a minute. So each driver session is recorded, with the row that it is
used to swap, before its first transaction, and whoever finds that row held for long ends those sessions.
"""

import asyncio
import contextlib
import hashlib
import random
import time
from collections import defaultdict
from datetime import UTC, datetime
from typing import Any

from pymongo import AsyncMongoClient, DeleteOne, ReadPreference, ReplaceOne, WriteConcern
from pymongo.errors import BulkWriteError, OperationFailure, PyMongoError
from pymongo.read_concern import ReadConcern

from firebrick.storage.contract import Batch, Conflict, Position, Reader, StorageError, Swap, Uncertain
from firebrick.storage.engines import explain
from firebrick.storage.gathering import Gatherer
from firebrick.storage.mongodb.limits import ATTEMPT_SECONDS, within
from firebrick.storage.mongodb.ranges import Ranges
from firebrick.storage.mongodb.rows import MongoReader, advance, position_of, row_id, to_document
from firebrick.storage.topology import SharedStore, Topology

HELD_SECONDS = 0.5  # a row that another transaction holds for this long is taken from it
_SLOWEST_ROWS_PER_SECOND, _SLOWEST_BYTES_PER_SECOND = 500, 1_000_000  # a large batch is given longer
RETRY_SECONDS = 10.0  # how long a batch is tried again while ranges move or a shard elects a leader
SESSION_SECONDS = 600  # a session is replaced after this long, well before the engine or its record forgets it

_DEFAULTS = {
    "serverSelectionTimeoutMS": 5000,
    "connectTimeoutMS": 4000,
    "appname": "firebrick",
}
_DUPLICATE_KEY = 11000
_WRITE_CONFLICT = 112
_NO_SUCH_TRANSACTION = 251
_TRANSIENT = (_WRITE_CONFLICT, 11601)  # the second: our session was ended by another server


class MongoStore(SharedStore):
    def __init__(self, url: str) -> None:
        self._url = url
        options: Any = {name: value for name, value in _DEFAULTS.items() if f"{name.lower()}=" not in url.lower()}
        self.client: Any = AsyncMongoClient(url, **options)
        self.applied: Position = 0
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
        self._ranges = Ranges(url, self.rows)

    def explain(self, error: PyMongoError) -> str:
        if isinstance(error, BulkWriteError) and error.details["writeErrors"]:
            return str(error.details["writeErrors"][0]["errmsg"])[:200]  # the whole error would quote the rows
        # The driver appends its settings, its view of the topology and the engine's whole reply.
        text = explain(error, self._url).partition(" (configured timeouts")[0]
        return text.partition(", full error")[0].partition(", Timeout:")[0]

    async def install(self) -> None:
        hello = await self.client.admin.command("hello")
        sharded = hello.get("msg") == "isdbgrid"
        if not sharded and "setName" not in hello:
            raise StorageError("a standalone MongoDB has no transactions; use a replica set or a sharded cluster")
        if not await self._writers.index_information():
            if sharded:
                await self._ranges.refuse_arbiters()
                await self.client.admin.command("shardCollection", self.rows.full_name, key={"_id": 1})
            else:
                await self.rows.create_index("_id")
            await self._writers.create_index("since", expireAfterSeconds=2 * SESSION_SECONDS + 86_400)

    def reader(self, position: Position = 0, nearest: bool = False) -> Reader:
        return MongoReader(self, position, nearest)

    async def apply(self, batch: Batch, swap: Swap) -> Position:
        puts: list[Any] = []
        removals: list[Any] = []
        for key, value in batch.items():
            if value is None and key != swap.key:
                removals.append(DeleteOne({"_id": row_id(key)}))
            elif value is not None and key != swap.key:
                puts.append(ReplaceOne({"_id": row_id(key)}, to_document(key, value), upsert=True))

        row = hashlib.sha256(swap.key).digest()
        size = sum(len(key) + len(value or b"") for key, value in batch.items())
        seconds = ATTEMPT_SECONDS + len(batch) / _SLOWEST_ROWS_PER_SECOND + size / _SLOWEST_BYTES_PER_SECOND
        began = time.monotonic()
        evict_at = began + HELD_SECONDS
        while True:
            try:
                return await self._transact(row, swap, puts, removals, seconds)
            except PyMongoError as error:
                code = _code_of(error)
                if code == _DUPLICATE_KEY:
                    raise Conflict("the row has changed") from None
                transient = error.has_error_label("TransientTransactionError") or error.timeout or code in _TRANSIENT
                if not transient or time.monotonic() - began > RETRY_SECONDS:
                    raise StorageError(f"cannot write to MongoDB: {self.explain(error)}") from None
            if code == _WRITE_CONFLICT and time.monotonic() > evict_at:
                await self._evict(row)
                evict_at = time.monotonic() + 4 * HELD_SECONDS
            await asyncio.sleep(random.uniform(0.005, 0.05))

    async def _transact(self, row: bytes, swap: Swap, puts: list[Any], removals: list[Any], seconds: float) -> Position:
        """One attempt. A driver's error that leaves here means that the transaction did not commit."""
        with within(ATTEMPT_SECONDS):
            session, since = await self._take_session(row)
        try:
            with within(seconds):
                await self._write(session, swap, puts, removals)
            with within(seconds):
                await self._commit(session)
        except BaseException:
            with within(HELD_SECONDS):  # if the abort is lost, the next attempt evicts this one
                await session.end_session()
            raise
        position = position_of(session)
        self.applied = max(self.applied, position)
        self._idle_sessions[row].append((session, since))
        return position

    async def _write(self, session: Any, swap: Swap, puts: list[Any], removals: list[Any]) -> None:
        advance(session, self.applied)
        await session.start_transaction(ReadConcern("local"), self.rows.write_concern, ReadPreference.PRIMARY)
        swapped = {"_id": row_id(swap.key), **to_document(swap.key, swap.value)}
        if swap.expected is None:
            await self.rows.insert_one(swapped, session=session)
        else:  # this travels with the rest, and is the only one of them that can match nothing
            puts = [ReplaceOne({"_id": swapped["_id"], "v": swap.expected}, swapped), *puts]
        if puts or removals:
            result = await self.rows.bulk_write(puts + removals, ordered=False, session=session)
            if result.matched_count + result.upserted_count < len(puts):
                raise Conflict("the row has changed")

    async def _commit(self, session: Any) -> None:
        try:
            await session.commit_transaction()
        except PyMongoError as error:
            if _code_of(error) == _NO_SUCH_TRANSACTION and error.has_error_label("TransientTransactionError"):
                raise
            raise Uncertain(f"cannot commit to MongoDB: {self.explain(error)}") from None

    async def _take_session(self, row: bytes) -> tuple[Any, float]:
        idle = self._idle_sessions[row]
        while idle:
            session, since = idle.pop()
            if time.monotonic() - since < SESSION_SECONDS:
                return session, since
            await session.end_session()
        session = self.client.start_session()
        record = {"row": row, "since": datetime.now(UTC)}
        await self._writers.replace_one({"_id": session.session_id["id"]}, record, upsert=True)
        return session, time.monotonic()

    async def _evict(self, row: bytes) -> None:
        """Abort the open transactions on a swapped row. One that has begun to commit is left to finish."""
        with contextlib.suppress(PyMongoError), within(ATTEMPT_SECONDS):  # the next attempt tells
            sessions = [{"id": record["_id"]} async for record in self._writers.find({"row": row})]
            if sessions:  # an empty list would mean every session of our user
                await self.client.admin.command("killSessions", sessions)

    async def topology(self) -> Topology:
        try:
            with within(2 * ATTEMPT_SECONDS):
                return await self._ranges.topology()
        except PyMongoError as error:
            raise StorageError(f"cannot read MongoDB's layout: {self.explain(error)}") from None

    async def isolate(self, start: bytes, end: bytes, shard: str | None = None) -> str:
        try:
            with within(None):  # a move takes as long as its data does
                return await self._ranges.isolate(start, end, shard)
        except PyMongoError as error:
            raise StorageError(f"cannot move the range: {self.explain(error)}") from None

    async def release(self, start: bytes, end: bytes) -> None:
        try:
            with within(2 * ATTEMPT_SECONDS):
                await self._ranges.release(start, end)
        except PyMongoError as error:
            raise StorageError(f"cannot release the range: {self.explain(error)}") from None

    async def close(self) -> None:
        await self.client.close()


def _code_of(error: PyMongoError) -> int | None:
    if isinstance(error, BulkWriteError) and error.details["writeErrors"]:
        return int(error.details["writeErrors"][0]["code"])
    return error.code if isinstance(error, OperationFailure) else None


async def connect(url: str) -> MongoStore:
    try:
        store = MongoStore(url)
    except (PyMongoError, ValueError) as error:
        raise StorageError(explain(error, url)) from None
    try:
        await store.install()
    except (PyMongoError, StorageError) as error:
        await store.close()
        raise StorageError(store.explain(error) if isinstance(error, PyMongoError) else error) from None
    return store
