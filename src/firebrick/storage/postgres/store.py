"""The storage contract on PostgreSQL. `schema.sql` has the table, and the procedure that applies a batch."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from importlib import resources
from typing import Any

import asyncpg

from firebrick.storage.contract import PAGE_BYTES, Batch, Conflict, Position, Reader, Row, StorageError, Swap, Uncertain
from firebrick.storage.gathering import Gatherer
from firebrick.storage.postgres.hosts import DRIVER_ERRORS, Answer, Host, Hosts, describe_failure, position_of
from firebrick.storage.topology import Range, Replica, Shard, SharedStore, Topology

HEAD_BYTES = 2600  # with a digest, this fits the 2,704 bytes of a B-tree entry
APPLY_TIMEOUT_SECONDS = 30.0  # a commit waits for its standbys for as long as they are away

_APPLY = "CALL apply($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)"
_GET = "SELECT head, value FROM entries WHERE head = ANY ($1) AND digest = ''"
_GET_LONG = """
    SELECT head || tail, value FROM unnest($1::bytea[], $2::bytea[]) AS wanted (head, digest)
    JOIN entries USING (head, digest)
"""
_IN_RANGE = "head BETWEEN $1 AND $3 AND (head > $1 OR tail >= $2) AND (head < $3 OR tail < $4)"
# The window adds up stored lengths, which are known without fetching a large value.
_SCAN = f"""
    SELECT head || tail, value FROM (
        SELECT *, sum(length(head) + length(tail) + length(value))
            OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
        FROM (SELECT head, tail, value FROM entries WHERE {_IN_RANGE} ORDER BY head {{0}}, tail {{0}} LIMIT $5) AS page
    ) AS sized WHERE before IS NULL OR before < {PAGE_BYTES}
"""
_SCANS = {False: _SCAN.format("ASC"), True: _SCAN.format("DESC")}
_COUNT = f"SELECT count(*) FROM (SELECT FROM entries WHERE {_IN_RANGE} LIMIT $5) AS counted"
# One statement, so that the count and its last key agree.
_COUNT_AND_LAST = f"""
    SELECT counted, CASE WHEN counted = $5 THEN
        (SELECT head || tail FROM entries WHERE {_IN_RANGE} ORDER BY head, tail OFFSET $5 - 1 LIMIT 1) END
    FROM ({_COUNT}) AS total (counted)
"""


def _split(key: bytes) -> tuple[bytes, bytes, bytes]:
    """A key's head, digest and tail."""
    tail = key[HEAD_BYTES:]
    return key[:HEAD_BYTES], tail and hashlib.sha256(tail).digest(), tail


def _bounds(start: bytes, end: bytes) -> tuple[bytes, bytes, bytes, bytes]:
    return start[:HEAD_BYTES], start[HEAD_BYTES:], end[:HEAD_BYTES], end[HEAD_BYTES:]


async def _look_up(host: Host, requests: list[tuple[Position, list[bytes]]]) -> Answer:
    keys = list({key for _, keys in requests for key in keys})
    answer = await host.read(max(position for position, _ in requests), _GET, (keys,))
    return answer._replace(rows=dict(answer.rows))


class PostgresReader(Reader):
    """Stays with the host that first answers it, since no other is sure to have all that this one has shown."""

    def __init__(self, store: "PostgresStore", position: Position, nearest: bool) -> None:
        self._store = store
        self._position = position
        self._nearest = nearest
        self._pinned: tuple[Host, object] | None = None

    async def _ask(self, question: Callable[[Host, Position], Awaitable[Answer]]) -> Any:
        hosts = self._store.hosts
        position = self._position if self._nearest else max(self._position, self._store.applied)
        if self._pinned:
            host = self._pinned[0]
        else:
            host = await (hosts.nearest if self._nearest else hosts.leader)(position)
        try:
            answer = await question(host, position)
            if answer.reached < position or self._pinned not in (None, (host, answer.started)):
                raise StorageError(f"{host.address} has restarted or been replaced")
        except StorageError:
            if self._pinned and self._pinned[0] is not host:  # a concurrent first call chose another
                return await self._ask(question)
            if self._pinned or not self._nearest:
                raise
            self._nearest = False
            return await self._ask(question)
        self._pinned = host, answer.started
        return answer.rows

    async def _fetch(self, statement: str, *arguments: object) -> Any:
        return await self._ask(lambda host, position: host.read(position, statement, arguments))

    async def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        found: dict[bytes, bytes] = {}
        if short := [key for key in keys if len(key) <= HEAD_BYTES]:
            found = await self._ask(lambda host, position: self._store.lookups[host].ask((position, short), len(short)))
        if len(short) < len(keys):
            heads, digests, _ = zip(*(_split(key) for key in keys if len(key) > HEAD_BYTES), strict=True)
            found = found | dict(await self._fetch(_GET_LONG, heads, digests))
        return list(map(found.get, keys))

    async def scan(self, start: bytes, end: bytes, limit: int, reverse: bool = False) -> tuple[list[Row], bool]:
        rows: list[Row] = list(map(tuple, await self._fetch(_SCANS[reverse], *_bounds(start, end), limit)))
        return rows, len(rows) == limit or sum(len(key) + len(value) for key, value in rows) >= PAGE_BYTES

    async def count(self, start: bytes, end: bytes, limit: int) -> tuple[int, bytes | None]:
        [(count, last)] = await self._fetch(_COUNT_AND_LAST, *_bounds(start, end), limit)
        return count, last


class PostgresStore(SharedStore):
    def __init__(self, hosts: Hosts) -> None:
        self.hosts = hosts
        self.applied: Position = 0
        self.lookups = {host: Gatherer(partial(_look_up, host)) for host in hosts.all}

    def reader(self, position: Position = 0, nearest: bool = False) -> Reader:
        return PostgresReader(self, position, nearest)

    async def apply(self, batch: Batch, swap: Swap) -> Position:
        arguments = _apply_arguments(batch, swap)
        host = await self.hosts.leader(self.applied)
        warnings: list[Any] = []
        sent = False

        def note(_connection: object, warning: object) -> None:
            warnings.append(warning)

        try:
            async with host.connection(writes=True) as connection, asyncio.timeout(APPLY_TIMEOUT_SECONDS):
                connection.add_log_listener(note)
                sent = True
                timeline, offset = await connection.fetchrow(_APPLY, *arguments)
                connection.remove_log_listener(note)
        except DRIVER_ERRORS as error:
            # An ERROR from inside the procedure rolled it back. After anything else the commit may stand.
            refused = isinstance(error, asyncpg.PostgresError) and _rolled_back(error)
            kind = Uncertain if sent and not refused else StorageError
            raise kind(f"cannot write to {host.address}: {describe_failure(error, host.url)}") from None
        if offset is None:
            raise Conflict("the row has changed")
        if any(warning.server_source_function == "SyncRepWaitForLSN" for warning in warnings):
            raise Uncertain(f"{host.address} committed without waiting for its standbys")
        position = position_of(timeline, offset)
        host.reached = max(host.reached, position)
        self.applied = max(self.applied, position)
        return position

    async def topology(self) -> Topology:
        replicas = tuple(
            Replica(host.address, "down" if not host.up else "leader" if host.leads else "follower")
            for host in self.hosts.all
        )
        return Topology("postgresql", (Shard("main", replicas),), (Range(b"", None, "main"),))

    async def restore_leaders(self) -> None:
        if self.hosts.patroni:
            from firebrick.storage.postgres import patroni  # httpx is slow to import

            await patroni.switch_to_preferred(self.hosts.patroni)

    async def close(self) -> None:
        await self.hosts.close()


def _rolled_back(error: Any) -> bool:
    """Out of disk or memory, past a limit, a deadlock, a standby or no permission: none can follow the commit."""
    return bool(error.severity_en == "ERROR" and error.sqlstate[:2] in ("53", "54", "40", "25", "42"))


def _apply_arguments(batch: Batch, swap: Swap) -> list[object]:
    heads, contents, removed = [], [], []
    long_rows = []
    for key in sorted(batch):  # neighbours share index pages, and batches that overlap cannot deadlock
        value = batch[key]
        if key == swap.key:
            continue
        if len(key) > HEAD_BYTES:
            long_rows.append((*_split(key), value))
        elif value is None:
            removed.append(key)
        else:
            heads.append(key)
            contents.append(value)
    long_columns = zip(*long_rows, strict=True) if long_rows else [()] * 4
    return [*_split(swap.key), swap.expected, swap.value, heads, contents, removed, *long_columns]


async def _install_schema(host: Host, schema: str) -> bool:
    """Create what is missing, if this host is the primary. Returns whether the schema is there."""
    connection = await host.connect()
    try:
        exists = "SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'timeline')"
        if await connection.fetchval(exists, schema):
            return True
        if await connection.fetchval("SELECT pg_is_in_recovery()"):
            return False
        if connection.get_server_version().major < 14:
            raise StorageError("Firebrick needs PostgreSQL 14 or later")
        async with connection.transaction():
            await connection.execute("SELECT pg_advisory_xact_lock(hashtext('firebrick'))")  # servers start together
            if not await connection.fetchval(exists, schema):
                if not await connection.fetchval("SELECT oid FROM pg_namespace WHERE nspname = $1", schema):
                    await connection.execute(f'CREATE SCHEMA "{schema}"')  # needs a right that its user may lack
                await connection.execute(resources.files(__package__).joinpath("schema.sql").read_text())
        return True
    finally:
        connection.terminate()


async def connect(url: str) -> PostgresStore:
    hosts = Hosts(url)
    failures = []

    async def install(host: Host) -> bool:
        try:
            if await _install_schema(host, hosts.schema):
                return True
            failures.append(f"{host.address} is a standby")
        except (*DRIVER_ERRORS, ValueError) as error:
            failures.append(describe_failure(error, url))
        return False

    if not any(await asyncio.gather(*map(install, hosts.all))):
        raise StorageError("; ".join(dict.fromkeys(failures)))
    await hosts.watch()
    return PostgresStore(hosts)
