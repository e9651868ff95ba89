"""One database, as this server sees it.

Its `role` is a `Leader` while this server sequences it, and otherwise a `Follower`. Either can be read, and both supply
the same `feed` of commits. A leader can commit anything, and a follower's `writer` what it gets a ticket for.
"""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field

from firebrick.database import replay
from firebrick.database.changelog import Commit
from firebrick.database.config import Config
from firebrick.database.draft import Draft, Prepare
from firebrick.database.feed import Feed
from firebrick.database.follower import Follower
from firebrick.database.head import Head
from firebrick.database.index_usage import IndexUsage
from firebrick.database.indexer import Indexer
from firebrick.database.layout import Layout
from firebrick.database.leader import Leader
from firebrick.database.locks import RangeLock
from firebrick.database.options import Options
from firebrick.database.snapshot import Snapshot
from firebrick.database.tickets import Terms
from firebrick.database.transaction_ids import TransactionIds
from firebrick.database.transactions import Transaction
from firebrick.database.writer import Writer
from firebrick.model import clock, limits
from firebrick.model.errors import InvalidArgument, Unavailable
from firebrick.storage.contract import Reader, Store

Duty = Callable[["Database"], Awaitable[None]]


@dataclass
class Duties:
    """What features do for every database. None of it runs during a commit."""

    on_open: list[Duty] = field(default_factory=list)
    """Awaited on every server before a database is first used."""
    on_lead: list[Duty] = field(default_factory=list)
    """Awaited when this server starts to sequence a database, before its jobs and before any client's write."""
    on_redefine: list[Duty] = field(default_factory=list)
    """Awaited on the server that sequences a database, when it is created again or a restore is about to finish."""
    jobs: list[Duty] = field(default_factory=list)
    """Run while this server sequences a database, cancelled when it stops, and started again if they fail."""
    calls: dict[str, Callable[["Database", bytes], Awaitable[bytes]]] = field(default_factory=dict)
    """Work that any server can have done on the one that sequences a database, through `Database.call`."""
    terms: Callable[["Database"], Terms] = lambda database: Terms()
    """Asked at each ticket, by its writer and by its sequencer."""


class Database:
    def __init__(self, name: str, database_id: int, store: Store, options: Options, duties: Duties) -> None:
        self.name = name
        self.store = store
        self.options = options
        self.duties = duties
        self.feed = Feed(options.new_config(name), Layout(database_id))
        self.follower = Follower(store, self.feed, lambda: self.is_leading)
        self.writer = Writer(name, store, self.feed, self.follower, self._terms)
        self.role: Leader | Follower = self.follower
        self.is_leading = False
        self.transaction_ids = TransactionIds(name, self.layout.prefix)
        self.index_usage = IndexUsage(options.index_mode)
        self.holds: dict[object, int] = {}
        """Times after which History and the Changelog are to be kept, for up to `Options.hold_seconds` more."""

    @property
    def config(self) -> Config:
        return self.feed.config

    @property
    def layout(self) -> Layout:
        return self.feed.layout

    @property
    def closed(self) -> int:
        """The latest closed time that this server knows."""
        return self.feed.closed

    # Reading

    async def snapshot(self, read_time: int | None = None) -> Snapshot:
        """A strong snapshot, which sees every commit acknowledged before this call; or one at a client's time."""
        if read_time is None:
            return self.at(self.role.fresh_time() or await self.strong_time())
        if read_time < self.config.created_at - limits.PITR_RETENTION_SECONDS * clock.SECOND:
            raise InvalidArgument("The requested 'read_time' cannot be before database creation time.")
        if read_time < self.earliest_time:
            raise replay.too_old(read_time)
        if read_time > self.closed:
            ahead = read_time - clock.now()
            if ahead > limits.CLOCK_SKEW_SECONDS * clock.SECOND and await self.strong_time() < read_time:
                raise InvalidArgument("The requested 'read_time' cannot be in the future.")
            await self.strong_time(read_time)
        return self.at(read_time, is_past=True)

    async def locked_snapshot(
        self, transaction: Transaction, paths: Collection[str], lock: RangeLock | None, only_present: bool = False
    ) -> Snapshot:
        """Take a transaction's locks on documents or on a range, and then a snapshot to read them from."""
        return self.at(*await self.leader().lock_and_time(transaction, paths, lock, only_present))

    def at(self, time: int, is_past: bool = False) -> Snapshot:
        """A snapshot at a closed time. Reading it fails if History no longer reaches back that far."""
        feed = self.feed
        assert time <= feed.closed, "commits may still arrive before this time"
        if time < feed.config.cleared_at:
            raise replay.too_old(time)
        return Snapshot(self.name, time, feed.config, feed.layout, self.role.reader(), self.head, is_past)

    async def strong_time(self, at_least: int = 0) -> int:
        """A closed time at or after every commit acknowledged so far, and about now."""
        while (closed := await self.role.strong_time(at_least)) < at_least:
            await asyncio.sleep(max(at_least - clock.now(), 1000) / clock.SECOND)
        return closed

    def reader(self) -> Reader:
        """Sees everything up to `closed`. Use it directly only for kept and hidden rows, which have no versions."""
        return self.role.reader()

    def head(self, reader: Reader) -> Awaitable[Head]:
        """The Head, at least as new as anything that `reader` has seen."""
        return self.role.head(reader)

    async def stored_horizon(self) -> int:
        """History and the Changelog are complete only after this time."""
        return (await self.head(self.reader())).horizon

    async def changes(
        self, after: int, until: int, wanted: Callable[[str], bool] | None = None
    ) -> tuple[list[Commit], int]:
        """Past commits, as `replay.changes` gives them. `until` must be closed."""
        return await replay.changes(self.reader(), self.layout, after, until, wanted)

    @property
    def retention_seconds(self) -> float:
        return limits.PITR_RETENTION_SECONDS if self.config.point_in_time_recovery else self.options.retention_seconds

    @property
    def earliest_time(self) -> int:
        """The oldest time at which a client may read."""
        return max(clock.now() - int(self.retention_seconds * clock.SECOND), self.config.cleared_at, self.role.horizon)

    # Writing

    def leader(self) -> Leader:
        if not isinstance(self.role, Leader):
            raise Unavailable("This server does not sequence this database just now.")
        return self.role

    async def transact(self, prepare: Prepare, transaction: Transaction | None = None) -> Draft:
        """Commit the server's own bookkeeping. Writes that someone asked for go through `commits.Committer`."""
        return await self.leader().transact(prepare, transaction)

    async def answer_writer(self, request: bytes) -> bytes:
        """A message from another server's `writer`."""
        return await self.leader().office.answer(request, self._terms)

    def _terms(self) -> Terms:
        return self.duties.terms(self)

    async def rehearse(self, prepare: Prepare) -> Draft:
        """Prepare a commit and throw it away. Any server can. It has the index rows of every field."""
        await self.strong_time()
        draft = Draft(self.name, Indexer(self.config, self.layout, every_field=True), self.reader(), {})
        await prepare(draft)
        await draft.finish()
        return draft

    async def call(self, name: str, request: bytes) -> bytes:
        """Run `duties.calls[name]` on the server that sequences this database."""
        if self.is_leading:
            return await self.duties.calls[name](self, request)
        return await self.follower.remote.call(name, request)

    async def configure(self, change: Callable[[Config, int], Config]) -> None:
        """Replace the Config with `change(config, commit_time)`, which may raise. A trial run has any time."""

        async def prepare(draft: Draft) -> None:
            if change(draft.config, draft.request_time) != draft.config:
                draft.reconfigure = change

        await self.transact(prepare)

    async def clear(self, change: Callable[[Config], Config] = lambda config: config) -> None:
        """Drop every document and hidden row at once. The space is reclaimed in the background."""
        await self.configure(lambda config, time: change(config).emptied(time))

    # Changing roles

    async def lead(self, holder: bytes = b"", seen: Head | None = None) -> None:
        """Start to sequence. Raises `storage.Conflict` if the Head moves meanwhile, or is no longer `seen`."""
        leader = await Leader.take_over(self.name, self.store, self.feed, self.follower, holder, seen)
        self.role, self.is_leading = leader, True
        await self.perform(self.duties.on_lead)
        leader.office.pauses -= 1
        for job in self.duties.jobs:
            leader.jobs.start(functools.partial(job, self))

    async def resign(self) -> None:
        """Stop sequencing, after finishing the commits in hand."""
        if isinstance(self.role, Leader):
            await self.role.stop()
            self.role, self.is_leading = self.follower, False

    async def perform(self, duties: Sequence[Duty]) -> None:
        """If one fails, stop sequencing."""
        try:
            for duty in duties:
                await duty(self)
        except BaseException:
            await self.resign()
            raise
