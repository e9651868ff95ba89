"""Delivering one trigger's events in one database.

Events are read from the Changelog into a bounded *window*, where each document has a lane of its own. A lane sends one
event at a time, which gives order per document. Events past the window are counted, and left in the Changelog.

An event that the endpoint keeps rejecting is *set aside* in storage, and so is every later event of its document until
the replayer has delivered them all. So it takes no room in the window, and holds up no other document. An event that
has waited so long that the Changelog might lose it is set aside too, and so is all that a removed trigger was owed.

The *cursor* is the time just before the oldest event in the window. It is stored about once a second, and a restart
sends again whatever came after it: delivery is at least once. The stored cursor holds back the Changelog's trimming,
up to the configured cap. Writers never wait for any of this.
"""

import asyncio
import collections
import contextlib
import itertools
import math
from dataclasses import dataclass, field
from time import monotonic

from msgspec import structs

from firebrick.automation.triggers import cursors
from firebrick.automation.triggers.cursors import Cursor
from firebrick.automation.triggers.definitions import Trigger
from firebrick.automation.triggers.endpoint import OUTAGE_RETRY_SECONDS_MAX, Endpoint
from firebrick.automation.triggers.events import Event
from firebrick.automation.triggers.replaying import Replayer
from firebrick.automation.triggers.set_aside import SetAside
from firebrick.database import provenance
from firebrick.database.changelog import Commit
from firebrick.database.database import Database
from firebrick.database.tail import Tail, size_of
from firebrick.model import clock
from firebrick.model.errors import FailedPrecondition, FirestoreError, Unavailable
from firebrick.model.limits import MIB

WINDOW_BYTES = 8 * MIB
_CHECKPOINT_SECONDS = 1
_STOPPING_SECONDS = 3  # for the last checkpoint; the engine may be gone
_PAUSE_SECONDS = 0.005  # between reads, so that a busy database does not wake the reader for every batch
_ATTEMPTS = 3  # before an event is set aside; one is enough while the window is full
_SET_ASIDE_BYTES = MIB  # in one commit


@dataclass
class _Lane:
    events: collections.deque[Event] = field(default_factory=collections.deque)
    failures: int = 0  # of the first event, that the endpoint saw
    problem: str = ""
    is_unstorable: bool = False  # setting it aside has just failed, so it is sent once more


class Dispatcher:
    def __init__(self, database: Database, trigger: Trigger, start: Cursor) -> None:
        self.trigger = trigger
        self.endpoint = Endpoint(database.name, trigger, start.delivered)
        self.set_aside = SetAside(database, start.set_aside_id)
        self.replayer = Replayer(self.set_aside, self.endpoint)
        self.lost_until, self.removed_at = start.lost_until, start.removed_at
        self._tail: Tail | None = None
        self._database = database
        self._stored = start
        self._lanes: dict[str, _Lane] = {}
        self._ready: asyncio.Queue[str] = asyncio.Queue()  # lanes that may send
        self._unaccepted: collections.OrderedDict[int, int] = collections.OrderedDict()  # events, by commit time
        self._window_bytes = 0
        self._loaded = self._counted = start.time  # events up to the first are in the window, or done
        self._beyond_window = 0  # events between the two
        self._outage_rounds = 0.0  # how often each busy sender has failed since the last success

    @property
    def backlog(self) -> int:
        unread = self._events((self._tail and self._tail.unread(self._counted)) or [])
        return self.set_aside.count + sum(self._unaccepted.values()) + self._beyond_window + len(unread)

    @property
    def behind_since(self) -> int | None:
        """The time of the oldest event that is not accepted. An unread part of the Changelog may hold one."""
        unread = self._tail.unread(self._loaded) if self._tail else None
        first_unread = self._loaded if unread is None else next((event.time for event in self._events(unread)), None)
        times = self.set_aside.oldest_time, next(iter(self._unaccepted), None), first_unread
        return min(filter(None, times), default=None)

    @property
    def original(self) -> str | None:
        """If this database is a copy in which the trigger does not fire, the database that the trigger is meant for."""
        return self.trigger.original_among(provenance.read(self._database.config).originals)

    @property
    def cursor(self) -> Cursor:
        time = next(iter(self._unaccepted), self._loaded + 1) - 1
        path, delivered = self.trigger.documents.text, self.endpoint.delivered
        events = () if self.original else tuple(sorted(self.trigger.events))
        return structs.replace(
            self._stored, path=path, time=time, delivered=delivered, lost_until=self.lost_until, events=events
        )

    async def run(self) -> None:
        """This may be called again after it has failed."""
        self._ready = asyncio.Queue()
        for path in self._lanes:
            self._ready.put_nowait(path)
        try:
            with Tail(self._database, self.trigger.documents.matches) as self._tail:
                async with asyncio.TaskGroup() as senders:
                    for _ in range(self.trigger.concurrency):
                        senders.create_task(self._send_forever(self._tail))
                    if not self.removed_at:
                        senders.create_task(self.replayer.run())
                    await self._read_forever(self._tail)
        finally:
            self._tail = None
            await self.endpoint.close_connections()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._checkpoint(), _STOPPING_SECONDS)  # a clean stop then repeats nothing

    async def _read_forever(self, tail: Tail) -> None:
        checkpoint_at = monotonic() + _CHECKPOINT_SECONDS
        while True:
            newest = tail.newest
            try:
                if self._window_bytes < WINDOW_BYTES:
                    self._load(*await tail.read(self._loaded))
                elif self._counted < newest:
                    self._count(*await tail.read(self._counted))
            except FailedPrecondition:
                await self._skip_trimmed()
            except Unavailable as error:
                self.endpoint.report(f"cannot read the changelog: {error}")
                await asyncio.sleep(_CHECKPOINT_SECONDS)
            if not (self._lanes or self.set_aside.count) and self._loaded >= newest:
                self.endpoint.last_error = self.endpoint.next_retry = None
            cursor = self.cursor
            is_unsaved = self._stored.time < min(cursor.time, newest) or self._stored.delivered < cursor.delivered
            if is_unsaved and monotonic() >= checkpoint_at:
                await self._checkpoint()
                checkpoint_at = monotonic() + _CHECKPOINT_SECONDS
            if (self._loaded if self._window_bytes < WINDOW_BYTES else self._counted) >= newest:
                await tail.wait(_CHECKPOINT_SECONDS if is_unsaved or self.set_aside.count else None)
            await asyncio.sleep(_PAUSE_SECONDS)

    def _events(self, commits: list[Commit]) -> list[Event]:
        copied_at = provenance.read(self._database.config).since if self.original else math.inf
        return [
            Event(kind, commit.time, change, commit.author)
            for commit in commits
            if not commit.imported and commit.time < copied_at and commit.time <= (self.removed_at or math.inf)
            for change in commit.changes
            for kind in self.trigger.events_for(change)
        ]

    def _load(self, commits: list[Commit], reached: int) -> None:
        for event in self._events(commits):
            path = event.change.path
            if path not in self._lanes:
                self._lanes[path] = _Lane()
                self._ready.put_nowait(path)
            self._lanes[path].events.append(event)
            self._unaccepted[event.time] = self._unaccepted.get(event.time, 0) + 1
            self._window_bytes += size_of(event.change)
            self._beyond_window -= event.time <= self._counted
        self._loaded, self._counted = reached, max(self._counted, reached)

    def _count(self, commits: list[Commit], reached: int) -> None:
        self._beyond_window += len(self._events(commits))
        self._counted = reached

    async def _skip_trimmed(self) -> None:
        horizon = await self._database.stored_horizon()
        self._loaded = self._counted = self.lost_until = max(horizon, self._loaded)
        self._beyond_window = 0
        self.endpoint.report(
            f"the backlog passed its cap, and events up to {clock.rfc3339(self.lost_until)} were dropped"
        )

    async def _checkpoint(self) -> None:
        cursor = self.cursor
        with contextlib.suppress(FirestoreError):  # the next checkpoint covers it, or else events are sent again
            if cursor != self._stored and not self.trigger.is_registered:
                await cursors.store(self._database, {self.trigger.name: cursor})
            self._stored = cursor

    async def _send_forever(self, tail: Tail) -> None:
        while True:
            path = await self._ready.get()
            lane = self._lanes[path]
            try:
                is_set_aside = await self._must_set_aside(path, lane)
                delay = await (self._put_aside(lane) if is_set_aside else self._send(lane))
            except (
                FirestoreError
            ) as error:  # as on a full disk. The events stay in the window, and may be accepted yet.
                self.endpoint.report(f"cannot set events aside: {error}")
                lane.is_unstorable, delay = True, _CHECKPOINT_SECONDS
            if not lane.events:
                del self._lanes[path]
            elif delay:
                asyncio.get_running_loop().call_later(delay, self._ready.put_nowait, path)
            else:
                self._ready.put_nowait(path)
            tail.alarm.set()

    async def _must_set_aside(self, path: str, lane: _Lane) -> bool:
        if self.removed_at:
            return True
        database = self._database
        kept_for = (database.retention_seconds + database.options.hold_seconds) * clock.SECOND
        is_rejected = lane.failures >= (_ATTEMPTS if self._window_bytes < WINDOW_BYTES else 1)
        is_overdue = clock.now() - lane.events[0].time > kept_for / 2
        if (is_rejected or is_overdue) and not (lane.is_unstorable or self.trigger.is_registered):
            return True
        lane.is_unstorable = False
        return bool(await self.set_aside.page(path, limit=1))

    async def _put_aside(self, lane: _Lane) -> float:
        while lane.events:
            sizes = itertools.accumulate((size_of(event.change) for event in lane.events), initial=0)
            count = sum(1 for _ in itertools.takewhile(lambda size: size < _SET_ASIDE_BYTES, sizes))
            events = list(itertools.islice(lane.events, count))
            await self.set_aside.add(events, lane.problem)
            self.replayer.has_news.set()
            for _ in events:
                self._finish(lane)
        return 0

    async def _send(self, lane: _Lane) -> float:
        """Returns how long the lane is to rest."""
        failure = await self.endpoint.send(lane.events[0])
        if failure is None or self.trigger.is_registered:
            self._outage_rounds = 0
            self._finish(lane)
            return 0
        lane.problem = failure.reason
        lane.failures += not failure.is_unreachable
        if not failure.is_outage:
            return self.endpoint.back_off(lane.failures - 1, OUTAGE_RETRY_SECONDS_MAX)
        delay = self.endpoint.back_off(self._outage_rounds, OUTAGE_RETRY_SECONDS_MAX)
        self._outage_rounds += 1 / min(len(self._lanes), self.trigger.concurrency)
        await asyncio.sleep(delay)  # the sender itself waits, so that a thousand lanes do not each knock
        return 0

    def _finish(self, lane: _Lane) -> None:
        event = lane.events.popleft()
        lane.failures, lane.problem = 0, ""
        self._window_bytes -= size_of(event.change)
        self._unaccepted[event.time] -= 1
        if not self._unaccepted[event.time]:
            del self._unaccepted[event.time]
