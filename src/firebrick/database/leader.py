"""A server's part in a database while it sequences it: one `Leader` for each epoch.

Once it has stopped or been displaced, a leader refuses every commit, even if this server leads again later. So work
that holds on to its leader can never commit in a later epoch, where a retry of it may already have succeeded.
"""

import asyncio
from collections.abc import Collection, Sequence

from msgspec import structs

from firebrick.database import slots
from firebrick.database.draft import Draft, Postponed, Prepare
from firebrick.database.feed import Feed
from firebrick.database.follower import Follower
from firebrick.database.head import Head
from firebrick.database.jobs import Jobs
from firebrick.database.journal import CEILING_LEAD
from firebrick.database.layout import stamp
from firebrick.database.locks import RangeLock
from firebrick.database.sequencer import Sequencer
from firebrick.database.staged import Staged
from firebrick.database.transactions import Transaction
from firebrick.model import clock
from firebrick.model.errors import Aborted, Unavailable
from firebrick.storage.contract import Conflict, Reader, Store, Swap


class Leader:
    def __init__(self, name: str, store: Store, feed: Feed, head: Head, start: int) -> None:
        self.epoch = head.epoch
        self.jobs = Jobs(name)
        self.sequencer = Sequencer(name, store, feed, head, start)
        self.transactions = self.sequencer.transactions
        self.office = self.sequencer.office
        self._journal = self.sequencer.journal
        self._timeline = self._journal.timeline
        self.stopped = self._journal.stopped
        self._store = store
        self._feed = feed

    @staticmethod
    async def take_over(
        name: str, store: Store, feed: Feed, follower: Follower, holder: bytes, seen: Head | None
    ) -> "Leader":
        """Begin a new epoch. Raises `storage.Conflict` if the Head moves meanwhile, or is no longer `seen`."""
        row = await store.reader(feed.position).get(feed.layout.head)  # an earlier format encoded it differently
        before = Head.decode(row)
        if seen not in (None, before):
            raise Conflict("the row has changed")
        start = max(before.last, before.ceiling)
        ceiling = max(start, clock.now() + CEILING_LEAD)
        head = structs.replace(before, epoch=before.epoch + 1, batch=before.batch + 1, ceiling=ceiling, holder=holder)
        first_config = stamp(0) + structs.replace(feed.config, created_at=clock.now()).encode()
        swap = Swap(feed.layout.head, row, head.encode())
        position = await store.apply({} if before.batch else {feed.layout.config: first_config}, swap)
        if head.slots:
            head, position = await slots.fence_all(store, feed.layout, head, position)
        await follower.catch_up(start, position)
        feed.position = position
        return Leader(name, store, feed, head, start)

    async def stop(self) -> None:
        """Finish the commits in hand."""
        await self.jobs.cancel()
        self.transactions.close()
        await self.office.stop()
        await self._journal.stop()

    @property
    def has_failed(self) -> bool:
        """Whether it stopped through a fault of ours."""
        return self._journal.failed

    async def check(self) -> None:
        """Raise if writes are failing."""
        await self._journal.check()

    # Reading

    def reader(self) -> Reader:
        return self._store.reader(self._feed.position)

    async def head(self, reader: Reader) -> Head:
        return await self._journal.head_after(reader)

    @property
    def horizon(self) -> int:
        """History and the Changelog are complete only after this time."""
        return self._journal.head.horizon

    @property
    def last_commit(self) -> int:
        """The time of the newest commit that is durable or being written."""
        return max(self._journal.head.last, self._timeline.ticketed_until)

    @property
    def is_idle(self) -> bool:
        """Whether every commit that has a time is closed."""
        return self._timeline.is_idle

    def fresh_time(self) -> int:
        """What `strong_time` would return, if that needs no waiting; or else 0."""
        closed = self._journal.fresh_time()
        return closed and self._feed.advance(closed)

    async def strong_time(self, at_least: int) -> int:
        closed = self._feed.advance(await self._journal.strong_time())
        if closed < at_least and self._journal.refusal:
            raise Unavailable(str(self._journal.refusal))
        return closed

    async def lock_and_time(
        self, transaction: Transaction, paths: Collection[str], lock: RangeLock | None, only_present: bool
    ) -> tuple[int, bool]:
        """Take a transaction's locks on documents or a range. Returns the time to read them at, and whether it is past.

        It is past if the transaction is optimistic or wounded. With `only_present` it is not, and a transaction whose
        reads no longer fit together finds that out when it commits.
        """
        time = now = await self.sequencer.lock_for_reading(transaction, paths, lock)
        self._feed.advance(now)
        if only_present:
            if transaction.released_at is not None and transaction.is_read_only:
                raise Aborted("What this transaction has read has changed, and the past is closed to its caller.")
        elif transaction.optimistic:
            time = transaction.read_time = transaction.read_time or transaction.released_at or now
            if time < now:
                transaction.locked_late += [lock] if lock else paths
        else:
            time = transaction.released_at or now
        if time < self._feed.config.cleared_at:
            raise Aborted("The database was cleared during the transaction.")
        return time, time < now

    # Writing

    async def transact(self, prepare: Prepare, transaction: Transaction | None = None) -> Draft:
        """`prepare` fills in a `Draft`, perhaps more than once. The one that commits is returned once it is durable."""
        while True:
            try:
                return await self.sequencer.transact(prepare, transaction)
            except Postponed as postponed:
                await postponed.wait()
            if transaction:
                raise Aborted("A document of this transaction was being deleted. Please try again.")

    async def flush(self, removals: Sequence[bytes] = (), horizon: int = 0) -> None:
        """Wait for the next batch, and for every commit that has a time so far.

        The batch removes rows that no reader at or after `horizon` needs.
        """
        given = self._timeline.newest
        await self._journal.flush(removals, horizon)
        await self._timeline.reach(given)

    def is_locked(self, staged: Staged) -> bool:
        """Whether a commit that changes this document would have to wait for a transaction."""
        locks = self.sequencer.locks
        return bool(locks) and any(isinstance(h, Transaction) and not h.optimistic for h in locks.holders_of(staged))

    def wound(self, transaction: Transaction) -> None:
        """Take a transaction's locks away, so that its commit is aborted."""
        self.sequencer.locks.release(transaction)

    async def wait_for_commit_after(self, time: int, seconds: float) -> None:
        """Or until this leader stops, or for so many seconds."""
        if min(self.last_commit, self._feed.closed) > time:
            return
        with self._feed.watch(wanted=None) as news:
            waits = [asyncio.ensure_future(event.wait()) for event in (news, self.stopped)]
            try:
                await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for wait in waits:
                    wait.cancel()
