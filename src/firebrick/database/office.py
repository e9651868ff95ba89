"""Many writers, one order: the sequencer's half. It checks keys and hands out times, and `writer` does the work.

    writer                                          sequencer
    prepares commits from a closed time C
    Ask: C and the keys of each          ------>    refuses those whose keys were written after C, or are locked
                                         <------    Grant, a *ticket*: a run of times, and a slot to swap
    applies one batch to the engine
    Report: the engine's position        ------>    settles the ticket, and closes time once all before it are settled
    answers its callers                  <------    Closed

A refused commit is forwarded to the sequencer, which prepares it again itself. So a hot document keeps the overlay, and
transactions keep one lock table. A ticket whose writer falls silent, or does not know what became of its batch, is
settled by a fence (`slots`). No clock is trusted: a wrong guess that a writer has gone costs only a forwarded commit.

Commits are serial in the order of their times, because each has read what those before it left, and nobody hears of one
until all before it are settled. That rests on these invariants, each with its place and with what goes wrong otherwise:

1. Open batches share no written key, and none has read from another (`KeyTimes.admit`, `Office.note`). Otherwise one
   fails, and the next was built on it.
2. A document's key guards its index rows, so an index build counts the documents that it visits as written
   (`Office.note`). Otherwise an update finds no row to drop, and the build's stale row lands after it.
3. To the sequencer's own drafts, a ticket's keys are locked until it is closed, and leave the overlay (`Office._grant`,
   `Sequencer._sequence_eventually`). Otherwise a draft reads what the ticket is replacing.
4. No ticket writes what is locked (`Office._barrier`), and after taking a lock a transaction reads at or after every
   ticket that wrote it (`Sequencer.lock_for_reading`). Otherwise it reads at 10 while 11 is on its way.
5. `Leader.flush` returns once every earlier time is closed, and an uncertain ticket is fenced and looked up before its
   commits are forwarded (`Writer._conclude`). Otherwise a retry misses the first attempt, and applies twice.
6. A commit that fails or changes nothing takes a ticket too (`Writer.transact`), whose batch swaps the slot
   (`Writer._apply`). Otherwise a deposed sequencer lets it answer with a stale NOT_FOUND.
7. A new sequencer fences every slot before it catches up (`slots.fence_all`), and one that finds another epoch in a
   slot resigns (`Slots.fence`). Otherwise a batch lands below the closed time.
8. Time closes in order, only once subscribers can hear (`Timeline.advance`, `Ticket.is_ready`), and with the greatest
   settled position (`Office._settle`). A writer must have the sequencer's derived fields, and waits for its cascades
   (`Terms`). Otherwise triggers and counts skip commits, or a write slips past a cascade.
9. While there are slots, readers learn of newer rows from the Changelog and not from the Head (`Head.ends_by`), and do
   not skip its gaps (`Snapshot._ended_lately`). Each run has its own entry (`Batch.add`). Otherwise batch 11 lands
   after 12, unseen.
10. A change of Config waits for the open tickets and stops new ones (`Office.drain`), and refuses whatever was prepared
    before it (`Office.note`). Otherwise it starves, or a batch lacks a new index's rows.

The office opens at the first Ask and shuts when none has come for a while. While it is shut there are no slots, and the
sequencer's own commits and everyone's reads cost what they do on a lone server.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from time import monotonic
from typing import TypeVar

from firebrick.database import tickets
from firebrick.database.batch import Pending
from firebrick.database.detours import Demand
from firebrick.database.feed import Feed
from firebrick.database.jobs import Tasks, cancel_all
from firebrick.database.journal import Journal
from firebrick.database.key_times import KeyTimes
from firebrick.database.layout import path_of
from firebrick.database.locks import LockTable
from firebrick.database.slots import Displaced, Slots
from firebrick.database.ticket import Ticket
from firebrick.database.tickets import Ask, Closed, Grant, Report, Terms, Touch, Working
from firebrick.model import clock
from firebrick.model.errors import FirestoreError, Unavailable
from firebrick.storage.contract import Conflict, Position, StorageError, Store, Swap

SILENCE_SECONDS = 0.75  # a ticket is fenced when its writer has said nothing of it for this long
_TICK_SECONDS = 0.2
_IDLE_SECONDS = 5.0  # with no Ask for this long, the office shuts
_MEMORY_SECONDS = 3.0  # a commit that was prepared longer ago may be refused
_MEMORY_KEYS = 500_000  # or sooner, if more keys than this were written meanwhile
_FIRST_SLOTS = 4
_SPARE_SLOTS = 2  # with fewer free, the pool is doubled
_BATCHES_AWAITED = 3  # by an Ask that finds no slot free, or the ceiling too low
_RETRY_SECONDS = 0.05
_PATIENCE_SECONDS = 5.0  # how long callers wait behind a ticket while the engine fails
_STOPPING_SECONDS = 3.0

_T = TypeVar("_T")


class Office:
    def __init__(
        self, store: Store, feed: Feed, journal: Journal, locks: LockTable, evict: Callable[[Iterable[bytes]], None]
    ) -> None:
        """`evict` takes keys out of the overlay."""
        self.is_open = False
        self.written = KeyTimes()  # by anyone, while the office is open
        self.ticketed = KeyTimes()  # kept until closed, and until every draft that began before then has ended
        self.pauses = 1  # while there are any, no ticket is given. The first ends once the sequencer is ready.
        self.demand = Demand()
        self._store = store
        self._feed = feed
        self._journal = journal
        self._timeline = journal.timeline
        self._locks = locks
        self._evict = evict
        self._slots = Slots(store, feed.layout, journal)
        self._out: dict[int, Ticket] = {}  # those that writers may still report, by their first time
        self._asked_at = 0.0
        self._ticker: asyncio.TimerHandle | None = None
        self._resizing: asyncio.Task[None] | None = None
        self._tasks = Tasks(self._fail)

    async def answer(self, request: bytes, terms: Callable[[], Terms]) -> bytes:
        """A writer's message. It may be late or repeated, or have been meant for another sequencer."""
        message = tickets.decode_request(request)
        if isinstance(message, Ask):
            await self._make_room(len(message.touches))
            return tickets.encode(self._grant(message, terms()))
        if isinstance(message, Working):
            if ticket := self._out.get(message.first):
                ticket.overdue_at = monotonic() + SILENCE_SECONDS
            return tickets.encode(self.closed)
        return tickets.encode(await self._hear(message))

    @property
    def closed(self) -> Closed:
        feed, head, is_busy = self._feed, self._journal.head, self.demand.is_high
        return Closed(feed.closed, tickets.pack(feed.position), head.configured, clock.now(), head.epoch, is_busy)

    # Granting

    async def _make_room(self, count: int) -> None:
        """Slots and a higher ceiling come with our own batches, which are slow when we have too much to do.

        To refuse a ticket then would have its commits forwarded to us, and the next batch would be slower still.
        """
        timeline, journal = self._timeline, self._journal
        for _ in range(_BATCHES_AWAITED):
            has_room = self._slots.free and max(clock.now(), timeline.newest) + count < timeline.ceiling
            if has_room or not self.is_open or self.pauses or not journal.takes_every_commit:
                return
            self._asked_at = monotonic()
            if not self._slots.free:
                self._open()
            with contextlib.suppress(FirestoreError):
                await journal.flush()

    def _grant(self, ask: Ask, terms: Terms) -> Grant:
        timeline, touches = self._timeline, ask.touches
        if self.pauses or ask.declarations != terms.declarations or not self._journal.takes_every_commit:
            return Grant(self.closed)
        if ask.request_time > clock.now():  # by the clock of an earlier sequencer
            return Grant(self.closed)
        self._asked_at = monotonic()
        if len(self._slots.free) < _SPARE_SLOTS:
            self._open()
        first = timeline.next_time(len(touches))
        if not self._slots.free or timeline.newest > timeline.ceiling:
            return Grant(self.closed)
        last = timeline.newest
        refused, keys = self.written.admit(touches, last, self._barrier(terms))
        if len(refused) == len(touches):
            return Grant(self.closed, refused)
        self.demand.count(len(keys))
        self.ticketed.add(last, keys)
        self._evict(keys)
        ticket = self._out[first] = Ticket(first, touches, refused, self._slots.take(first), self._feed, self._load)
        ticket.overdue_at, ticket.has_written = self._asked_at + SILENCE_SECONDS, bool(keys)
        timeline.open(ticket)
        return Grant(self.closed, refused, first, ticket.swap)

    def _barrier(self, terms: Terms) -> Callable[[Touch], bool] | None:
        """What keeps a commit from a ticket although its reads hold, if anything may."""
        locks, is_barred, prefix = self._locks, terms.is_barred, self._feed.layout.documents
        if not (locks or is_barred):
            return None

        def any_path(test: Callable[[str], bool], keys: list[bytes]) -> bool:
            return any(test(path_of(key[len(prefix) :])) for key in keys if key.startswith(prefix))

        def bars(touch: Touch) -> bool:
            if locks and any_path(locks.may_cover, touch.writes):
                return True
            return is_barred is not None and any_path(is_barred, touch.writes + touch.reads)

        return bars

    def note(self, pending: Pending) -> None:
        """The sequencer has given times to commits of its own, while the office is open."""
        time, keys = pending.commits[-1].time, []
        for changes in pending.changesets:
            keys += [staged.key for staged in changes.changed]
            keys += changes.rows
            if changes.ensured or changes.dropped:
                keys += changes.reads
        self.written.add(time, keys)
        if pending.config:
            self.written.floor = time

    @property
    def has_open_tickets(self) -> bool:
        return self._timeline.ticketed_until > self._timeline.closed

    async def drain(self) -> None:
        """Wait until every ticket is closed. Add to `pauses` first."""
        await self._timeline.reach(self._timeline.ticketed_until)

    # Settling

    async def _hear(self, report: Report) -> Closed:
        if ticket := self._out.pop(report.first, None):
            if report.position is None:
                self._tasks.start(self._fence(ticket))
            else:
                self._slots.give_back(ticket.swap)
                self._settle(ticket, True, int.from_bytes(report.position))
        await self._timeline.reach(report.last)
        if self._feed.closed < report.last:
            raise Unavailable("Another server has taken over this database.")
        return self.closed

    def _settle(self, ticket: Ticket, is_applied: bool, position: Position) -> None:
        timeline = self._timeline
        timeline.position = max(timeline.position, position)
        ticket.is_settled, ticket.has_written = True, ticket.has_written and is_applied
        if ticket.first != timeline.oldest_open:
            ticket.is_ready()  # so that it loads its documents while it waits
        timeline.advance()

    async def _fence(self, ticket: Ticket) -> None:
        self._settle(ticket, *await self._insist(lambda: self._slots.fence(ticket.swap)))

    def _load(self, ticket: Ticket) -> None:
        async def load() -> None:
            epoch = self._journal.head.epoch
            await self._insist(lambda: ticket.load(self._store.reader(self._timeline.position), epoch))
            self._timeline.advance()

        self._tasks.start(load())

    async def _insist(self, attempt: Callable[[], Awaitable[_T]]) -> _T:
        """Time cannot close until this has worked."""
        patience = monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return await attempt()
            except StorageError as error:
                if monotonic() > patience and not isinstance(error, Conflict):
                    self._timeline.turn_away(f"Storage failed: {error}")
            await asyncio.sleep(_RETRY_SECONDS)

    # Trimming

    async def remove(self, keys: Sequence[bytes]) -> None:
        """Remove rows that are below the stored horizon. Many such batches may be in flight, each on a slot."""
        if len(self._slots.free) > _SPARE_SLOTS and not self._store.rewound:
            await asyncio.shield(self._tasks.start(self._remove(keys, self._slots.take(0))))
        else:
            if self.is_open:
                self._open()
            await self._journal.flush(keys)

    async def _remove(self, keys: Sequence[bytes], swap: Swap) -> None:
        try:
            await self._store.apply(dict.fromkeys(keys), swap)
        except StorageError:
            self._tasks.start(self._recover(swap))
            raise
        self._slots.give_back(swap)

    async def _recover(self, swap: Swap) -> None:
        await self._insist(lambda: self._slots.fence(swap))

    # Opening and shutting

    def _open(self) -> None:
        """Or, if it is open, make more slots."""
        if self._resizing and not self._resizing.done():
            return
        if not self.is_open:
            self.is_open, self.written = True, KeyTimes(floor=self._timeline.newest)
            self._ticker = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
        self._resizing = self._tasks.start(self._slots.grow(max(_FIRST_SLOTS, 2 * self._slots.count)))

    def _tick(self) -> None:
        journal, now = self._journal, monotonic()
        if journal.stopped.is_set():
            for task in self._tasks.running:
                task.cancel()
            return
        self._ticker = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
        for ticket in [ticket for ticket in self._out.values() if ticket.overdue_at < now]:
            self._tasks.start(self._fence(self._out.pop(ticket.first)))
        closed = self._timeline.closed
        self.written.forget(closed - int(_MEMORY_SECONDS * clock.SECOND))
        self.written.forget(closed, keep=_MEMORY_KEYS)
        if now < self._asked_at + _IDLE_SECONDS:
            journal.keep_ceiling_ahead(self._timeline.newest)
        elif not self._tasks.running:
            self._resizing = self._tasks.start(self._shut())

    async def _shut(self) -> None:
        """If it cannot yet, or fails, a later tick tries again."""
        if self.has_open_tickets or len(self._slots.free) < self._slots.count:
            return
        await self._slots.remove()
        self.is_open, self.written = False, KeyTimes()
        if self._ticker:
            self._ticker.cancel()

    async def stop(self) -> None:
        """Let the open tickets finish. What this leaves undone, the next sequencer does."""
        self.pauses += 1
        if self.is_open and not self._journal.stopped.is_set():
            with contextlib.suppress(FirestoreError, TimeoutError):
                async with asyncio.timeout(_STOPPING_SECONDS):
                    await self.drain()
                    if self._resizing:
                        await asyncio.wait([self._resizing])
                    await self._shut()
        if self._ticker:
            self._ticker.cancel()
        await cancel_all(self._tasks.running)

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, Displaced):
            self._journal.give_way(None)
        elif not isinstance(error, FirestoreError):
            self._journal.break_down(error)
