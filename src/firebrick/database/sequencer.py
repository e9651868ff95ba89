"""Sequence: giving each prepared commit its place in the serial order.

Checking a draft's reads, clearing the locks in its way, giving it a time and adding it to the overlay happen with no
`await` between them, so they are one step. Later drafts read through the overlay and need not wait for the disk, which
lets a hot document take many writes in one batch.

Other servers' commits get their places from the `office`. Their rows are not in the overlay, so a draft that has
touched one of their keys waits until they are closed, and is prepared again.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence

from firebrick.database.batch import Pending
from firebrick.database.changelog import Commit
from firebrick.database.changeset import Changeset
from firebrick.database.config import Config
from firebrick.database.draft import Draft, Prepare
from firebrick.database.feed import Feed
from firebrick.database.group import Group
from firebrick.database.head import Head
from firebrick.database.indexer import Indexer
from firebrick.database.journal import Journal
from firebrick.database.locks import Holder, LockTable, RangeLock
from firebrick.database.mutations import Mutation
from firebrick.database.office import Office
from firebrick.database.overlay import Overlay
from firebrick.database.staged import Staged
from firebrick.database.timeline import Run, Timeline
from firebrick.database.transaction_ids import TransactionIds
from firebrick.database.transactions import Transaction, Transactions
from firebrick.model import clock
from firebrick.model.errors import Aborted, FirestoreError
from firebrick.storage.contract import Store

_UNLOCKED_ATTEMPTS = 2  # a draft that goes stale more often takes locks, so that a large commit cannot starve
_GAVE_UP = "Too much contention on these documents. Please try again."
_WOUNDED = "Aborted due to cross-transaction contention: another commit needed documents that this transaction read."


class Sequencer:
    def __init__(self, name: str, store: Store, feed: Feed, head: Head, start: int) -> None:
        layout = feed.layout
        timeline = self._timeline = Timeline(start, head.ceiling, feed.position, self._publish)
        self.journal = Journal(store, layout, head, timeline, self._discarded)
        self.locks = LockTable(lambda: timeline.newest)
        self.transactions = Transactions(TransactionIds(name, layout.prefix), self.locks, lambda: timeline.newest)
        self.office = Office(store, feed, self.journal, self.locks, lambda keys: self._overlay.evict(keys))
        self._name = name
        self._store = store
        self._feed = feed
        self._indexer = Indexer(feed.config, layout)
        self._indexer.replaced_at = start  # for all that we know
        self._overlay = Overlay()  # a row stays until it is durable and every draft that began before then has ended
        self._preparing: dict[Draft | Group, int] = {}  # with the closed time when each began, oldest first

    def _new_indexer(self, config: Config) -> Indexer:
        indexer = Indexer(config, self._feed.layout.at_generation(config.generation))
        indexer.replaced_at = self._indexer.replaced_at
        return indexer

    async def transact(self, prepare: Prepare, transaction: Transaction | None = None) -> Draft:
        """Run `prepare` on fresh drafts until one can be sequenced, and return that one once it is durable."""
        try:
            draft, outcome = await self._sequence_eventually(prepare, transaction)
        finally:
            if transaction:
                self.transactions.end(transaction.id)
        await outcome
        return draft

    async def sequence_group(
        self, commits: list[list[Mutation]], allows: Callable[[int, Changeset], bool]
    ) -> tuple[list[Changeset | None], Awaitable[None]]:
        """See `group`. Returns the commits that stayed, with None for the others, and when they are durable."""
        timeline, indexer = self._timeline, self._indexer
        group = Group(self._name, indexer, commits, allows)
        began = self._preparing[group] = timeline.closed
        try:
            stored = await self._store.reader(timeline.position).get_many(group.keys)
        finally:
            del self._preparing[group]
        pending = Pending(asyncio.get_running_loop().create_future())
        if indexer is self._indexer and self.journal.takes_every_commit:
            is_held = self._what_holds(began)
            group.sequence(stored, self._overlay, is_held, clock.now(), timeline.next_time(len(commits)), pending)
        if pending.commits:
            self._submit(pending)
        else:
            pending.done.set_result(None)
        return group.sequenced or [None] * len(commits), pending.done

    def _what_holds(self, began: int) -> Callable[[Staged], object] | None:
        """Tells whether a document is locked, or has been ticketed since a closed time, if any may be."""
        locks, ticketed = self.locks, self.office.ticketed.times
        if not ticketed:
            return locks.holders_of if locks else None
        return lambda staged: ticketed.get(staged.key, 0) > began or (locks and locks.holders_of(staged))

    async def _sequence_eventually(
        self, prepare: Prepare, transaction: Transaction | None
    ) -> tuple[Draft, Awaitable[None]]:
        holder: Holder | None = transaction
        if holder:
            holder.gives_up_at = None
        timeline, office = self._timeline, self.office
        stale = pauses = 0
        try:
            while True:
                newest = timeline.newest
                draft = Draft(self._name, self._indexer, self._store.reader(timeline.position), self._overlay.rows)
                failure = None
                surveyed: dict[RangeLock, bool] = {}
                began = self._preparing[draft] = timeline.closed
                try:
                    await prepare(draft)
                    await draft.finish()
                    if len(draft.changed) > 1 and self.locks:
                        surveyed = await self.locks.survey(draft.changed)
                except FirestoreError as error:
                    failure = error
                finally:
                    del self._preparing[draft]
                if holder and holder.released_at is not None:
                    if transaction:
                        self.transactions.remember_failure(transaction, draft.staged)
                        raise Aborted(_GAVE_UP if holder.has_given_up else _WOUNDED)
                    if holder.has_given_up and draft.is_clients:
                        raise Aborted(_GAVE_UP)
                    holder = Holder(holder.rank[0], firm=True)
                ticketed = office.ticketed.latest([*draft.reads, *draft.rows]) if office.ticketed.times else 0
                is_stale = ticketed > began or (
                    newest != timeline.newest and not self._overlay.agrees_with(draft.reads)
                )
                if is_stale or draft.indexer is not self._indexer:
                    if (stale := stale + 1) >= _UNLOCKED_ATTEMPTS:
                        holder = holder or Holder(self.transactions.next_age(), firm=True)
                        holder.optimistic = False
                        await self.locks.lock(holder, {*draft.staged, *draft.looked_up}, True)
                    await timeline.reach(ticketed)
                    continue
                if draft.reconfigure and not failure and office.has_open_tickets:
                    pauses, office.pauses = pauses + 1, office.pauses + 1
                    await office.drain()
                    continue
                if failure or draft.is_empty:
                    return draft, self._conclude(draft, failure)
                if self.locks:
                    holder = holder or Holder(self.transactions.next_age())
                    if not self.locks.clear_the_way(holder, draft.changed, surveyed):
                        await self.locks.wait_for_way(holder, draft.changed, surveyed)
                        continue
                return draft, self._sequence(draft)
        finally:
            office.pauses -= pauses
            if holder:
                self.locks.release(holder)

    def _sequence(self, changes: Changeset) -> "asyncio.Future[None]":
        commit = Commit(self._timeline.next_time(), [], imported=changes.imported, request_id=changes.request_id)
        pending = Pending(asyncio.get_running_loop().create_future())
        pending.add(changes, commit)
        if changes.reconfigure:
            pending.config = changes.reconfigure(changes.config, commit.time)
            commit.configured = True
            commit.cleared = pending.config.generation != changes.config.generation
        self._submit(pending)
        self._overlay.add(commit.time, changes.seal(commit))
        if pending.config:
            self._indexer = self._new_indexer(pending.config)
        if commit.cleared:
            self._wound_all()
        return pending.done

    def _submit(self, pending: Pending) -> None:
        self.journal.submit(pending)
        if self.office.is_open:
            self.office.note(pending)

    async def _conclude(self, changes: Changeset, failure: FirestoreError | None) -> None:
        """Answer a commit that changes nothing. What it saw must be durable first, and still the newest."""
        changes.time = self._timeline.next_time()
        await self.journal.strong_time(changes.time)
        if failure:
            raise failure

    async def lock_for_reading(self, transaction: Transaction, paths: Collection[str], lock: RangeLock | None) -> int:
        """Lock what a transaction is about to read, and return a closed time after every earlier write to that."""
        await self.locks.lock_for_reading(transaction, paths, transaction.wants)
        if lock:
            await self.locks.lock_range(transaction, lock)
            needed = 0 if self._timeline.is_idle else self._timeline.newest
        else:
            keys = [self._indexer.layout.document(path) for path in paths]
            needed = max([self.office.written.latest(keys), *map(self._overlay.written_at, keys)])
        closed = await self.journal.strong_time(needed)
        if transaction.released_at and transaction.released_at > closed:
            return await self.journal.strong_time(transaction.released_at)
        return closed

    def _publish(self, runs: Sequence[Run], closed: int) -> None:
        """These have just been closed: tell the feed."""
        oldest = next(iter(self._preparing.values()), closed)
        self._overlay.forget(oldest)
        self.office.ticketed.forget(oldest)
        feed, commits = self._feed, []
        feed.position = self._timeline.position
        for run in runs:
            if isinstance(run, Pending) and run.config:
                feed.adopt(run.config)
            commits += run.news()
        feed.publish(commits, closed)

    def _discarded(self) -> None:
        """Forget what was not made durable. A new indexer sends every draft in progress back to the start."""
        self._overlay, self._indexer = Overlay(), self._new_indexer(self._feed.config)
        self._wound_all()

    def _wound_all(self) -> None:
        for transaction in self.transactions.open.values():
            self.locks.release(transaction)
