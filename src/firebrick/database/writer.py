"""Many writers, one order: the half that any follower plays. `office` has the protocol and its invariants.

A commit is prepared here as the sequencer would prepare it, but from a closed time and with no overlay. It then waits
for the next ticket. One is in flight at a time and takes all that has gathered meanwhile, so the busier a writer is,
the less each write costs the sequencer.

Every commit ends in one of three ways. It is durable and closed; or it has not been applied and never will be, and its
caller forwards it; or the sequencer or the engine has been out of reach for so long that its caller hears UNKNOWN.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterable, Sequence
from time import monotonic

from firebrick.database import batch_building, changelog, tickets
from firebrick.database.batch import Pending
from firebrick.database.changelog import Commit
from firebrick.database.changeset import Changeset
from firebrick.database.detours import Detours
from firebrick.database.draft import Draft, Prepare
from firebrick.database.feed import Feed
from firebrick.database.follower import Follower
from firebrick.database.group import Group
from firebrick.database.head import Head
from firebrick.database.indexer import Indexer
from firebrick.database.jobs import Tasks, cancel_all
from firebrick.database.journal import BATCH_BYTES
from firebrick.database.mutations import Mutation
from firebrick.database.office import SILENCE_SECONDS
from firebrick.database.tickets import Ask, Closed, Grant, Report, Terms, Touch, Working
from firebrick.model import clock
from firebrick.model.errors import FirestoreError, Unavailable, Unknown
from firebrick.model.limits import KIB
from firebrick.storage.contract import Conflict, Position, Reader, Room, StorageError, Store, Swap, Uncertain

logger = logging.getLogger(__name__)

DOUBT_SECONDS = 40  # how long a write whose fate is open is pursued: enough for an engine's failover
UNDECIDED = "The write may or may not have been applied: "
_STOPPED = "this server failed or stopped."
_COMMITS_PER_TICKET = 2000
_APPLY_SECONDS = 3.0  # how long a writer asks the sequencer to wait for a batch, besides what its size adds
_SLOWEST_BYTES_PER_SECOND = 256 * KIB
_SHUT_SECONDS = 0.05  # until the next Ask, when no tickets are being given
_FAILED_SECONDS = 10.0  # the same when a batch has failed. A writer that has lost the engine would hold everyone up.
_RETRY_SECONDS = 0.2
_STOPPING_SECONDS = 3.0


class _Parcel:
    """Prepared commits that one caller waits for."""

    def __init__(self, commits: list[Changeset], touches: list[Touch]) -> None:
        self.commits = commits  # each has a time if it was granted
        self.touches = touches
        self.done: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        """Whether those with a time are committed. If not, none is."""


class Writer:
    def __init__(self, name: str, store: Store, feed: Feed, follower: Follower, terms: Callable[[], Terms]) -> None:
        self.committed = 0  # how many commits were made here, by ticket
        self.refused = 0  # how many were prepared here, and then forwarded
        self.closed = Closed()  # the latest that the sequencer has told it
        self.position: Position = 0  # a reader that has reached this sees everything up to then
        self._name = name
        self._store = store
        self._feed = feed
        self._follower = follower
        self._terms = terms
        self._detours = Detours()
        self._indexer = Indexer(feed.config, feed.layout)
        self._clock_lead: int | None = None  # of the sequencer's clock over our monotonic one, at least
        self._queue: list[_Parcel] = []
        self._is_writing = False
        self._tasks = Tasks(lambda error: logger.error("the commit path failed", exc_info=error))

    def may_commit(self, writes: Sequence[Mutation]) -> bool:
        """Whether a commit is worth preparing here."""
        store, paths = self._store, (write.path for write in writes)
        if self._clock_lead is None or store.rewound or store.room is not Room.AMPLE or store.refusal():
            return False
        return not self._detours.is_better(paths)

    def learn(self, closed: Closed, asked_at: float) -> None:
        """From any answer of the sequencer's, to what was sent at this `monotonic` time.

        The feed hears of closed times only now and then, and a commit prepared from an old one may be refused. Server
        timestamps and rules go by the sequencer's clock wherever they are worked out, so ours may be wrong.
        """
        if closed.time > self.closed.time:
            self.closed, self.position = closed, max(self.position, int.from_bytes(closed.position))
        self._detours.hear(closed, monotonic() - asked_at)
        least, most = (closed.now - int(time * clock.SECOND) for time in (monotonic(), asked_at))
        if self._clock_lead is None or not least <= self._clock_lead <= most:
            self._clock_lead = least

    def _now(self) -> int:
        return int(monotonic() * clock.SECOND) + (self._clock_lead or 0)

    # Preparing

    async def transact(self, writes: Sequence[Mutation], prepare: Prepare) -> Draft | None:
        """The committed draft, or None if the commit is to be forwarded. Raises its own failure, or Unknown."""
        if self._detours.wants_probe():
            self._tasks.start(self._say_working(0))
        if not self.may_commit(writes):
            return None
        since = self._begin()
        draft, failure = Draft(self._name, self._indexer, self._reader(), {}), None
        draft.request_time = self._now() // 1000 * 1000
        try:
            await prepare(draft)
            await draft.finish()
        except Unavailable:
            return None
        except FirestoreError as error:
            failure = error
        if not (await self._submit([draft], [_touch(draft, since, failure is None)]) and draft.time):
            return None
        if failure:
            raise failure
        return draft

    async def commit_group(
        self, commits: list[list[Mutation]], allows: Callable[[int, Changeset], bool]
    ) -> Sequence[Changeset | FirestoreError | None]:
        """See `group`. None stands for a commit that is to be sent by itself."""
        if not self.may_commit(()):
            return [None] * len(commits)
        since = self._begin()
        group = Group(self._name, self._indexer, commits, allows)
        try:
            prepared = group.prepare(await self._reader().get_many(group.keys), self._now())
        except StorageError:
            return [None] * len(commits)
        staying = [changes for changes in prepared if changes is not None]
        try:
            is_committed = staying and await self._submit(staying, [_touch(changes, since) for changes in staying])
        except Unknown as error:
            return [error if changes and changes.time else None for changes in prepared]
        return [changes if is_committed and changes and changes.time else None for changes in prepared]

    def _begin(self) -> int:
        """The latest closed time whose Config we have. A reader made now has reached it."""
        feed = self._feed
        if self._indexer.config is not feed.config:
            self._indexer = Indexer(feed.config, feed.layout)
        return max(feed.closed, self.closed.time) if feed.closed >= self.closed.configured else feed.closed

    def _reader(self) -> Reader:
        return self._store.reader(max(self._feed.position, self.position), nearest=True)

    def _submit(self, commits: list[Changeset], touches: list[Touch]) -> "asyncio.Future[bool]":
        self._queue.append(parcel := _Parcel(commits, touches))
        if not self._is_writing:
            self._is_writing = True
            self._tasks.start(self._write_all())
        return parcel.done

    # Writing

    async def _write_all(self) -> None:
        parcels: list[_Parcel] = []
        try:
            while parcels := self._take():
                await self._write(parcels)
                await asyncio.sleep(0)  # so that the Report goes first, and its slot is free again
        finally:
            self._is_writing = False
            _give_up(parcels, _STOPPED)
            _answer(self._queue, False)
            self._queue.clear()

    def _take(self) -> list[_Parcel]:
        """As much as one ticket should hold, less what has been cancelled."""
        queue, taken, count, size = [each for each in self._queue if not each.done.done()], 0, 0, 0
        while taken < len(queue) and size < BATCH_BYTES and count < _COMMITS_PER_TICKET:
            commits = queue[taken].commits
            taken, count, size = taken + 1, count + len(commits), size + sum(changes.size for changes in commits)
        self._queue = queue[taken:]
        return queue[:taken]

    async def _write(self, parcels: list[_Parcel]) -> None:
        commits = [changes for parcel in parcels for changes in parcel.commits]
        touches = [touch for parcel in parcels for touch in parcel.touches]
        grant = await self._ask(commits, touches)
        if grant.swap is None:
            self.refused += len(commits)
            _answer(parcels, False)
            return
        pending, refused = Pending(asyncio.get_running_loop().create_future()), set(grant.refused or ())
        for at, changes in enumerate(commits):
            if at not in refused:
                changes.time = grant.first + at
                if touches[at].writes:
                    changes.seal(commit := Commit(changes.time, []))
                    pending.add(changes, commit)
        self.refused += len(refused)
        _answer([parcel for parcel in parcels if not any(changes.time for changes in parcel.commits)], False)
        report, entry = Report(grant.first, grant.first + len(commits) - 1, None), 0
        try:
            report.position = tickets.pack(await self._apply(pending, grant.first, grant.swap))
        except StorageError as error:
            if not isinstance(error, Conflict):
                logger.warning("a write failed, and this server forwards its writes for now: %s", error)
                self._detours.rest(_FAILED_SECONDS)
            if isinstance(error, Uncertain) and pending.commits:
                entry = pending.commits[-1].time
            else:
                _answer(parcels, False)
        self._tasks.start(self._conclude(parcels, report, entry, len(commits) - len(refused)))

    async def _ask(self, commits: list[Changeset], touches: list[Touch]) -> Grant:
        ask = Ask(self._terms().declarations, max(changes.request_time for changes in commits), touches)
        asked_at = monotonic()
        try:
            grant = tickets.decode_grant(await self._follower.remote.ask_office(tickets.encode(ask)))
            self.learn(grant.closed, asked_at)
        except FirestoreError:  # if a ticket was given, it is fenced when its time is up
            grant = Grant(self.closed)
        if grant.refused is None:
            self._detours.rest(_SHUT_SECONDS)
        for at in grant.refused or ():
            self._detours.note_refusal(commits[at].staged)
        return grant

    async def _apply(self, pending: Pending, first: int, swap: Swap) -> Position:
        """Even a batch with no rows swaps the slot, which shows that the ticket's sequencer had no successor."""
        pleading = self._tasks.start(self._plead(first, _APPLY_SECONDS + pending.size / _SLOWEST_BYTES_PER_SECOND))
        try:
            rows = await batch_building.build([pending], self._feed.layout, self._reader())
            return await self._store.apply(rows, swap)
        finally:
            pleading.cancel()

    async def _plead(self, first: int, seconds: float) -> None:
        """Tell the sequencer that we are still at work, for up to so long."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while True:
                    await asyncio.sleep(SILENCE_SECONDS / 3)
                    await self._say_working(first)

    async def _say_working(self, first: int) -> None:
        asked_at, message = monotonic(), tickets.encode(Working(first))
        with contextlib.suppress(FirestoreError):
            self.learn(tickets.decode_closed(await self._follower.remote.ask_office(message)), asked_at)

    async def _conclude(self, parcels: list[_Parcel], report: Report, entry: int, granted: int) -> None:
        """Report, and answer once the ticket is closed. `entry` is the last commit time of an uncertain batch."""
        reason = _STOPPED
        try:
            async with asyncio.timeout(DOUBT_SECONDS):
                while (is_applied := await self._learn_fate(report, entry)) is None:
                    await asyncio.sleep(_RETRY_SECONDS)
            self.committed += granted if is_applied else 0
            self.refused += 0 if is_applied else granted
            _answer(parcels, is_applied)
        except (FirestoreError, TimeoutError) as error:
            reason = str(error) or "its sequencer or the storage engine does not answer."
        finally:
            _give_up(parcels, reason)

    async def _learn_fate(self, report: Report, entry: int) -> bool | None:
        """Whether a ticket's commits were applied, or None if that cannot be learned just now."""
        asked_at = monotonic()
        try:
            self.learn(tickets.decode_closed(await self._follower.remote.tell_office(tickets.encode(report))), asked_at)
            return report.position is not None or (bool(entry) and await self._is_logged(entry))
        except Unavailable:
            return None

    async def _is_logged(self, time: int) -> bool:
        """Whether the Changelog has an entry for this closed time. No other batch can have been given it."""
        reader, layout = self._reader(), self._feed.layout
        if await reader.get(changelog.entry_key(layout, time)):
            return True
        if (await Head.read(reader, layout)).horizon >= time:
            raise Unknown("the database has been cleared or trimmed since.")
        return False

    async def stop(self) -> None:
        """Finish the commits in hand, so that nobody has to wait for a fence."""
        self._detours.rest(float("inf"))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_STOPPING_SECONDS):
                while self._tasks.running:
                    await asyncio.wait(self._tasks.running)
        await cancel_all(self._tasks.running)


def _touch(changes: Changeset, since: int, succeeds: bool = True) -> Touch:
    """A commit that fails or changes nothing writes no key, but its answer still rests on what it read."""
    writes = [staged.key for staged in changes.changed] if succeeds else []
    if writes and len(writes) == len(changes.staged) and len(changes.reads) <= len(writes) and not changes.rows:
        return Touch(since, writes, [])
    writes += changes.rows if writes else ()
    others = dict.fromkeys([*changes.reads, *(staged.key for staged in changes.staged.values())])
    for key in writes:
        others.pop(key, None)
    return Touch(since, writes, list(others))


def _answer(parcels: Iterable[_Parcel], is_committed: bool) -> None:
    for parcel in parcels:
        if not parcel.done.done():
            parcel.done.set_result(is_committed)


def _give_up(parcels: Iterable[_Parcel], reason: str) -> None:
    for parcel in parcels:
        if not parcel.done.done():
            parcel.done.set_exception(Unknown(UNDECIDED + reason))
