"""The servers that a PostgreSQL URL names: which one leads, how far each has got, and how near it is.

Each host is probed twice a second. One that stops answering has its connections cut, which ends the calls that
wait on it: a cut-off zone sends no reset, and TCP would wait for minutes. A NAT or a firewall may
also forget one connection while the host still answers, so none is left idle for long and every use has a time limit.
"""

import asyncio
import contextlib
import random
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, NamedTuple

import asyncpg

from firebrick.storage.contract import Position, StorageError
from firebrick.storage.engines import explain
from firebrick.storage.postgres.url import parse_url

PROBE_INTERVAL_SECONDS = 0.5
PROBE_TIMEOUT_SECONDS = 4.0
READ_TIMEOUTS_SECONDS = (
    5.0,
    60.0,
)  # the second attempt is on a new connection, and allows for a read that is just slow
IDLE_SECONDS = 30.0  # a connection that is unused for longer is closed
CROWDED_SECONDS = 5.0  # how long a host that has refused a connection is taken to have no room
LEADER_WAIT_SECONDS = 5.0  # a call waits this long for an election to end
NEAR_SECONDS = 0.001  # hosts whose round trips differ by less are equally near
CONNECTIONS_PER_PURPOSE = 6  # to each host, for reads and again for writes, so that neither waits behind the other

DRIVER_ERRORS = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)

_SESSION = {
    "synchronous_commit": "on",
    "default_transaction_isolation": "read committed",
    "statement_timeout": "0",  # it would cancel a commit's wait for standbys
    # A commit that waits for absent standbys keeps its row locked. Each try behind it would keep a connection too.
    "lock_timeout": "10s",
    "client_min_messages": "warning",  # which is how we hear that a commit's wait was cancelled
    # So that the server drops a connection whose other end has gone, and a NAT sees traffic during a long wait.
    "tcp_keepalives_idle": "20",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "4",
    # Every statement has one good plan, a walk of the primary key, whatever the statistics say.
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_sort": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "max_parallel_workers_per_gather": "0",
    "jit": "off",
}
# Long keys are compressed too, and the default method takes most of the time of writing one.
_COMPRESS_QUICKLY = """
    SELECT set_config(name, 'lz4', false) FROM pg_settings
    WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals)
"""
_PROBE = """
    SELECT pg_postmaster_start_time(), (SELECT id FROM timeline),
        CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END,
        CASE WHEN pg_is_in_recovery() THEN 0 ELSE current_timeline() END
"""
# Without privileges, a sender's state is hidden. Logical ones have a database, and archivers are known by name.
_RISKS = """
    SELECT array(SELECT name FROM unnest('{fsync,full_page_writes}'::text[]) name WHERE current_setting(name) = 'off'),
        current_setting('synchronous_standby_names') <> '',
        EXISTS (
            SELECT FROM pg_stat_replication AS sender JOIN pg_stat_activity USING (pid)
            WHERE datid IS NULL AND sender.application_name !~ '^(pg_basebackup|pg_receivewal|barman)'
                AND (sender.state IS NULL OR replay_lsn IS NOT NULL)
        )
"""


def position_of(timeline: int, offset: int) -> Position:
    return timeline << 64 | offset


class Answer(NamedTuple):
    rows: Any
    reached: Position  # by the host, before it read them
    started: object


class Host:
    """One server. Its connections are made on demand, and kept."""

    def __init__(self, url: str, address: str, schema: str) -> None:
        self.url = url
        self.address = address
        self.up = False
        self.failure = "not yet reached"
        self.leads = 0
        """Its timeline if it is a primary, or 0."""
        self.reached: Position = 0
        self.started: object = None
        """Changes when the server restarts, after which it may be behind where it was."""
        self.turned_off: Sequence[str] = ()
        """The settings without which a crash loses commits."""
        self.waits_for_standbys = self.has_standbys = False
        self._start_time: object = None
        self._schema = schema
        self._round_trips: deque[float] = deque([0.0], maxlen=8)
        self._idle: deque[tuple[Any, float]] = deque()  # each with the time of its last use
        self._open: set[Any] = set()
        self._slots = {writes: asyncio.Semaphore(CONNECTIONS_PER_PURPOSE) for writes in (False, True)}
        self._freed = asyncio.Event()
        self._crowded_until = 0.0
        self._prober: Any = None

    @property
    def round_trip_seconds(self) -> float:
        return min(self._round_trips)  # delays on our own side only ever add

    async def connect(self) -> Any:
        settings = {**_SESSION, "search_path": f'"{self._schema}"'}
        return await asyncpg.connect(self.url, timeout=PROBE_TIMEOUT_SECONDS, server_settings=settings)

    @contextlib.asynccontextmanager
    async def connection(self, seconds: float, writes: bool = False) -> AsyncIterator[Any]:
        """Lend a connection for so long. Unlike the driver's pool this never waits on a dead host to take one back."""
        async with self._slots[writes], asyncio.timeout(seconds) as limit:
            connection = await self._take()
            fresh = connection not in self._open
            self._open.add(connection)
            try:
                if fresh:
                    await connection.execute(_COMPRESS_QUICKLY)
                    await self.refresh(connection)
                yield connection
            except BaseException:
                self._drop(connection)
                if limit.expired():  # the others have been idle for longer, and are as likely to be forgotten
                    self._drop_idle(0)
                raise
            self._idle.append((connection, time.monotonic()))
            self._freed.set()

    async def _take(self) -> Any:
        """While the host has no room for another connection, we take turns with those that we have."""
        while True:
            while self._idle and self._idle[-1][0].is_closed():
                self._open.discard(self._idle.pop()[0])
            if self._idle:
                return self._idle.pop()[0]
            if not self.up:
                raise ConnectionError(self.failure)
            if self._open and time.monotonic() < self._crowded_until:
                self._freed.clear()
                await self._freed.wait()
                continue
            try:
                return await self.connect()
            except asyncpg.TooManyConnectionsError:
                self._crowded_until = time.monotonic() + CROWDED_SECONDS
                if not self._open:
                    raise

    def _drop(self, connection: Any) -> None:
        self._open.discard(connection)
        connection.terminate()
        self._freed.set()

    def _drop_idle(self, seconds: float) -> None:
        while self._idle and time.monotonic() - self._idle[0][1] >= seconds:
            self._drop(self._idle.popleft()[0])

    async def read(self, wanted: Position, statement: str, arguments: Sequence[object]) -> Answer:
        async def attempt(seconds: float) -> Answer:
            async with self.connection(seconds) as connection:
                if self.reached < wanted:
                    await self.refresh(connection)
                reached, started = self.reached, self.started
                return Answer(await connection.fetch(statement, *arguments), reached, started)

        try:
            with contextlib.suppress(TimeoutError):
                return await attempt(READ_TIMEOUTS_SECONDS[0])
            return await attempt(READ_TIMEOUTS_SECONDS[1])
        except DRIVER_ERRORS as error:
            raise StorageError(f"cannot read from {self.address}: {describe_failure(error, self.url)}") from None

    async def refresh(self, connection: Any) -> None:
        before = self.reached
        start_time, timeline, offset, self.leads = await connection.fetchrow(_PROBE)
        reached = position_of(timeline, offset)
        # When one of its processes crashes, a server recovers under its old start time, and a standby replays again.
        if start_time != self._start_time or reached < before:
            self._start_time, self.started, self.reached = start_time, object(), reached
        self.reached = max(reached, self.reached)

    async def probe(self) -> None:
        self._drop_idle(IDLE_SECONDS)
        try:
            async with asyncio.timeout(PROBE_TIMEOUT_SECONDS):
                if self._prober is None:
                    self._prober = await self.connect()
                began = time.perf_counter()
                await self.refresh(self._prober)
                round_trip = time.perf_counter() - began
                self.turned_off, self.waits_for_standbys, self.has_standbys = await self._prober.fetchrow(_RISKS)
        except DRIVER_ERRORS as error:
            self.failure = describe_failure(error, self.url)
            self.disconnect()
        else:
            if not self.up:
                self._round_trips.clear()
            self._round_trips.append(round_trip)
            self.up = True

    def disconnect(self) -> None:
        self.up, self.leads = False, 0
        for connection in filter(None, (*self._open, self._prober)):
            connection.terminate()
        self._prober = None


class Hosts:
    def __init__(self, url: str, probed: Callable[[], None]) -> None:
        urls, self.schema, self.patroni = parse_url(url)
        self.all = [Host(one, address, self.schema) for address, one in urls.items()]
        self.applied: Position = 0
        """Of the last batch that this process wrote."""
        self._watchers: list[asyncio.Task[None]] = []
        self._probed = asyncio.Event()
        self._on_probe = probed

    async def watch(self) -> None:
        await asyncio.gather(*(host.probe() for host in self.all))
        self._on_probe()
        self._watchers = [asyncio.create_task(self._watch(host)) for host in self.all]

    async def _watch(self, host: Host) -> None:
        while True:
            await asyncio.sleep(PROBE_INTERVAL_SECONDS)
            await host.probe()
            if 0 < host.leads < max(other.leads for other in self.all):
                host.failure = "a newer primary has replaced it"
                host.disconnect()  # its commits would wait for ever for standbys that have left
            self._on_probe()
            self._probed.set()

    def primary(self, position: Position = 0) -> Host | None:
        host = max(self.all, key=lambda host: host.leads)
        return host if host.up and host.leads >= max(1, position >> 64) else None

    async def leader(self, position: Position = 0) -> Host:
        """The primary, unless `position` shows that it has been replaced."""
        if host := self.primary(position):
            return host
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LEADER_WAIT_SECONDS):
                while not (host := self.primary(position)):
                    self._probed.clear()
                    await self._probed.wait()
                return host
        states = (f"{host.address}: {'a standby' if host.up else host.failure}" for host in self.all)
        raise StorageError(f"PostgreSQL has no primary ({'; '.join(states)})")

    async def nearest(self, position: Position) -> Host:
        """A near host that has reached `position`, or else the primary."""
        if len(self.all) == 1:
            return await self.leader(position)
        live = sorted((host for host in self.all if host.up), key=lambda host: host.round_trip_seconds)
        near = [host for host in live if host.round_trip_seconds <= live[0].round_trip_seconds + NEAR_SECONDS]
        if ready := [host for host in near if host.reached >= position]:
            return random.choice(ready)
        if near and not any(host.leads for host in near):
            with contextlib.suppress(*DRIVER_ERRORS):
                async with near[0].connection(PROBE_TIMEOUT_SECONDS) as connection:
                    await near[0].refresh(connection)
                if near[0].reached >= position:
                    return near[0]
        return await self.leader(position)

    async def close(self) -> None:
        for watcher in self._watchers:
            watcher.cancel()
        await asyncio.gather(*self._watchers, return_exceptions=True)
        for host in self.all:
            host.disconnect()


def describe_failure(error: BaseException, url: str) -> str:
    if isinstance(error, TimeoutError):
        return "no answer"
    return "connection refused" if isinstance(error, ConnectionRefusedError) else explain(error, url)
