"""Apply: making the sequencer's own commits durable, a batch at a time. Its `timeline` closes time behind them.

Invariants:

- One batch is in flight, and it swaps the Head. A server that has lost the database can therefore write nothing.
- Nobody is answered, and no listener hears, until the batch is durable. Cancelling a caller does not stop a batch.
- A batch that fails takes everything sequenced behind it along, since those commits may have read from it.
- An uncertain batch is settled by swapping the Head once more. Until that works, its callers hear nothing but UNKNOWN.
- Nothing is written once the engine is known to have gone back in time, since all that we remember may be ahead of it.
"""

import asyncio
import collections
import contextlib
import logging
from collections.abc import Callable, Iterable, Sequence
from time import monotonic
from typing import Final

from msgspec import structs

from firebrick.database import batch_building
from firebrick.database.batch import Pending
from firebrick.database.head import Head
from firebrick.database.layout import Layout
from firebrick.database.timeline import Timeline
from firebrick.model import clock
from firebrick.model.errors import FirestoreError, Unavailable, Unknown
from firebrick.model.limits import MIB
from firebrick.storage.contract import Conflict, Position, Reader, Room, StorageError, Store, Swap, Uncertain

logger = logging.getLogger(__name__)

CEILING_LEAD: Final = clock.SECOND  # at most this far ahead of the clock does a successor have to start
_SLOW_LEAD_MAX: Final = 4 * clock.SECOND  # and this much more, if batches were slow while tickets were given
BATCH_BYTES: Final = 2 * MIB  # writing a batch holds the event loop
_SETTLE_SECONDS = 5.0  # how long callers wait to learn the fate of an uncertain batch
_RETRY_SECONDS = 0.2
_REWOUND: Final = "The storage engine has gone back in time, and the server is starting afresh."


class Journal:
    def __init__(
        self, store: Store, layout: Layout, head: Head, timeline: Timeline, discarded: Callable[[], None]
    ) -> None:
        self.head = head  # as last written, or being written
        self.timeline = timeline
        self.refusal: FirestoreError | None = None  # why commits are refused just now
        self.stopped = asyncio.Event()
        self.failed = False  # it stopped through a fault of ours
        self._store = store
        # With no other server on the store, nobody can take over. So memory is the truth, and reads need no batch.
        self._is_alone = not store.shared
        self._layout = layout
        self._durable = head
        self._discarded = discarded
        self._queue: collections.deque[Pending] = collections.deque()
        self._writer: asyncio.Task[None] | None = None
        self._last_batch_took = 0  # in the clock's units
        self._failure = ""  # why the last batch failed, if it did

    @property
    def takes_every_commit(self) -> bool:
        store = self._store
        return not (self.refusal or store.rewound or store.refusal()) and store.room is Room.AMPLE

    def submit(self, pending: Pending) -> None:
        if self.refusal:
            raise type(self.refusal)(*self.refusal.args)
        store = self._store
        if store.rewound:
            raise Unavailable(_REWOUND)
        for changes in pending.changesets if (store.risk or store.room is Room.FULL) and not pending.config else ():
            adds = bool(changes.ensured) or any(staged.new for staged in changes.changed)
            if (adds or changes.changed) and (reason := store.refusal(not adds)):
                raise Unavailable(f"Nothing was written: {reason}.")
        self._queue.append(pending)
        if pending.commits:
            self.timeline.open(pending)
        if self._writer is None:
            self._writer = asyncio.create_task(self._write_all())

    async def flush(self, removals: Sequence[bytes] = (), horizon: int = 0) -> None:
        """Wait for a batch that starts after this call, which shows that we still hold the database."""
        pending = Pending(asyncio.get_running_loop().create_future(), removals=removals, horizon=horizon)
        self.submit(pending)
        await pending.done

    async def set_slots(self, count: int, made: dict[bytes, bytes]) -> None:
        """Have the next batch store new slots, and remove those past a count."""
        pending = Pending(asyncio.get_running_loop().create_future())
        pending.slots = count, made
        self.submit(pending)
        await pending.done

    async def check(self) -> None:
        """Raise if batches are failing."""
        if self._failure and not self.stopped.is_set():
            await self.flush()

    async def head_after(self, reader: Reader) -> Head:
        """The Head, at least as new as anything that `reader` has seen."""
        return self.head if self._is_alone else await Head.read(reader, self._layout)

    def fresh_time(self) -> int:
        """What `strong_time` would return, if that needs no batch; or else 0."""
        closed = self.timeline.close_time()
        return closed if self._is_alone and self._durable.ceiling - closed >= CEILING_LEAD // 2 else 0

    async def strong_time(self, at_least: int = 0) -> int:
        """A closed time that is about now, once the commits up to `at_least` are closed and we know that we lead.

        It need not wait for other commits, since nobody has been told of one that is not closed.
        """
        timeline = self.timeline
        if self._is_alone:
            await self._follow_clock()
        if not self._is_alone or at_least > timeline.close_time():
            await self.flush()
            await timeline.reach(at_least)
        return timeline.close_time()

    async def _follow_clock(self) -> None:
        """Keep the ceiling ahead of the clock while there are reads but no writes."""
        ceiling, timeline = self._durable.ceiling, self.timeline
        if self.refusal or self._store.rewound:
            return
        # Reads do not wait for a slow commit, unless it ends a quiet spell: they would be as old as that spell.
        if ceiling < clock.now() and (timeline.is_idle or timeline.oldest_open - ceiling > CEILING_LEAD):
            with contextlib.suppress(FirestoreError):  # when the disk is full, reads go on at an older time
                await self.flush()
        else:
            self.keep_ceiling_ahead(0)

    def keep_ceiling_ahead(self, of_time: int) -> None:
        """And of the clock. If the ceiling is near either, start a batch that nobody waits for."""
        is_near = self._durable.ceiling - max(clock.now(), of_time) < CEILING_LEAD // 2
        if is_near and self._writer is None and not (self.refusal or self._store.rewound):
            unawaited = asyncio.get_running_loop().create_future()
            unawaited.cancel()
            self.submit(Pending(unawaited))

    async def stop(self) -> None:
        """Finish what was submitted. The ceiling comes down, so that a successor need not start in the future."""
        if not self.refusal:
            self.refusal = Unavailable("The server is stopping.")
            if self._writer:
                await asyncio.wait([self._writer], timeout=_SETTLE_SECONDS)
            newest = self.timeline.newest
            if self._writer is None and self._durable.ceiling > max(clock.now(), newest):
                expected = self._durable
                self._note_durable(final := structs.replace(expected, batch=expected.batch + 1, ceiling=newest))
                try:
                    await self._store.apply({}, Swap(self._layout.head, expected.encode(), final.encode()))
                except StorageError as error:
                    logger.debug("could not lower the ceiling: %s", error)
        if self._writer:
            self._writer.cancel()
        self._resign(Unavailable("The server is stopping."))

    async def _write_all(self) -> None:
        try:
            while self._queue:
                waiting, size = [], 0
                while self._queue and size < BATCH_BYTES:
                    waiting.append(pending := self._queue.popleft())
                    size += pending.size
                try:
                    await self._write(waiting)
                except BaseException:
                    _fail(waiting, Unknown("The server stopped before it learned whether the write was applied."))
                    raise
        except Exception as error:
            self.break_down(error)
        finally:
            self._writer = None

    def break_down(self, error: BaseException) -> None:
        """Stop after a fault of ours."""
        logger.error("the commit path failed", exc_info=error)
        self.failed = True
        self._resign(Unavailable("The database is starting again after an internal failure."))

    async def _write(self, waiting: list[Pending]) -> None:
        before, timeline = self._durable, self.timeline
        was_in_doubt, began = False, monotonic()
        try:
            reader = self._store.reader(timeline.position)
            rows = await batch_building.build(waiting, self._layout, reader, before.horizon, timeline.ticketed_until)
            self.head = self._head_after(before, waiting, rows)
            position = await self._store.apply(rows, Swap(self._layout.head, before.encode(), self.head.encode()))
            self._note_durable(self.head, position)
            self._last_batch_took = int((monotonic() - began) * clock.SECOND)
            self._failure = ""
        except Conflict:
            found = None
            with contextlib.suppress(StorageError):
                found = await Head.read(self._store.reader(), self._layout)
            _fail(waiting, self.give_way(found))
            return
        except StorageError as error:
            if str(error) != self._failure:
                logger.error("a write failed: %s", error)
            self._failure = str(error)
            failure = Unavailable(f"Storage failed, and nothing was written: {error}")  # reads wait for batches too
            self._discard(failure)
            was_in_doubt = isinstance(error, Uncertain)
            if not (was_in_doubt and await self._settle(waiting, failure)):
                self.head = self._durable
                _fail(waiting, failure)
                self._discard(failure, waiting)
                return
        for pending in waiting:
            pending.is_durable = True
        timeline.advance()
        if was_in_doubt:
            self._discarded()  # drafts that began while the batch was in doubt
        for pending in waiting:
            if not (pending.commits or pending.done.done()):
                pending.done.set_result(None)

    def _head_after(self, before: Head, waiting: list[Pending], rows: dict[bytes, bytes | None]) -> Head:
        """For a batch. Any change to the slots is added to its `rows`."""
        timeline = self.timeline
        last, horizon, configured, slots = before.last, before.horizon, before.configured, before.slots
        for pending in waiting:
            if pending.commits:
                last = pending.commits[-1].time
            if pending.config:
                configured = pending.first
            if pending.horizon > horizon:
                horizon = pending.horizon
            if pending.slots:
                count, made = pending.slots
                rows.update(dict.fromkeys(map(self._layout.slot, range(count, slots))) | made)
                slots = count
        if before.slots and not slots:  # the Head speaks for the tickets' commits from now on
            last = max(last, timeline.ticketed_until)
        # A ticket has to fit below the ceiling, even if the clock is behind, and until the next batch has landed.
        lead = CEILING_LEAD + (min(2 * self._last_batch_took, _SLOW_LEAD_MAX) if slots else 0)
        ceiling = max(before.ceiling, timeline.newest + (lead if slots else 0), clock.now() + lead)
        epoch, batch = before.epoch, before.batch + 1
        return Head(epoch, batch, last, ceiling, horizon, configured, before.holder, slots, timeline.closed)

    def _note_durable(self, head: Head, position: Position = 0) -> None:
        self._durable, self.timeline.ceiling = head, head.ceiling
        self.timeline.position = max(self.timeline.position, position)

    async def _settle(self, waiting: list[Pending], failure: FirestoreError) -> bool:
        """Fence the uncertain batch with an empty one, and tell whether it was applied."""
        attempted = self.head
        unknown = Unknown(f"The write may or may not have been applied: {str(failure).partition(': ')[2]}")
        self.refusal = failure
        patience = monotonic() + _SETTLE_SECONDS
        while True:
            try:
                row = await self._store.reader().get(self._layout.head)
                found = Head.decode(row)
                if found.epoch != attempted.epoch or found.batch < self._durable.batch:
                    _fail(waiting, unknown)
                    self.give_way(found)
                    return False
                fence = structs.replace(found, batch=max(attempted.batch, found.batch) + 1)
                position = await self._store.apply({}, Swap(self._layout.head, row, fence.encode()))
                break
            except StorageError:
                if monotonic() > patience:
                    _fail(waiting, unknown)
                    self.timeline.turn_away(str(failure))
            await asyncio.sleep(_RETRY_SECONDS)
        logger.info("writes work again")
        self.head = fence
        self._note_durable(fence, position)
        self.refusal = None
        return fence.last == attempted.last and any(pending.commits for pending in waiting)

    def give_way(self, found: Head | None) -> FirestoreError:
        """The Head is not as we left it. A successor would have given it a later epoch."""
        reason = Unavailable("Another server has taken over this database.")
        if found and found.epoch <= self._durable.epoch and found.batch < self._durable.batch:
            self._store.rewound, reason = True, Unavailable(_REWOUND)
        self._resign(reason)
        return reason

    def _discard(self, failure: FirestoreError, failed: Sequence[Pending] = ()) -> None:
        """Fail what is queued. A batch in doubt holds the closed time back until it is among the `failed`."""
        _fail(self._queue, failure)
        failed = [*failed, *self._queue]
        self._queue.clear()
        self._discarded()
        self.timeline.withdraw(failed)

    def _resign(self, reason: FirestoreError) -> None:
        self.refusal = reason
        self.timeline.end(str(reason))
        self._discard(reason)
        self.stopped.set()


def _fail(waiting: Iterable[Pending], error: FirestoreError) -> None:
    for pending in waiting:
        if not pending.done.done():
            pending.done.set_exception(type(error)(*error.args))
