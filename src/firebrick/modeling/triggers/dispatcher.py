"""Delivering one trigger's events in one database.

Events are read from the Changelog into a bounded *window*, where each document has a lane of its own. A lane sends one
event at a time and repeats it until the endpoint accepts it, which gives order per document. Lanes are independent, so
an event that always fails holds up only its document. Events past the window are counted, and left in the Changelog.

The *cursor* is the time just before the oldest event not yet accepted. It is stored about once a second, and a restart
sends again whatever came after it: delivery is at least once. The stored cursor holds back the Changelog's trimming,
up to the configured cap, and that is all a dead endpoint costs. Writers never wait for any of this.
"""

import asyncio
import collections
import contextlib
import logging
import random
from dataclasses import dataclass, field
from time import monotonic

import httpx

from firebrick.database.changelog import Commit
from firebrick.database.database import Database
from firebrick.model import clock
from firebrick.model.errors import FailedPrecondition, FirestoreError, Unavailable
from firebrick.model.limits import MIB
from firebrick.modeling.feed import Feed, size_of
from firebrick.modeling.triggers import cursors, endpoint, events
from firebrick.modeling.triggers.cursors import Cursor
from firebrick.modeling.triggers.definitions import Trigger
from firebrick.modeling.triggers.events import Event

logger = logging.getLogger(__name__)

WINDOW_BYTES = 8 * MIB
_CHECKPOINT_SECONDS = 1
_STOPPING_SECONDS = 3  # for the last checkpoint; the engine may be gone
_PAUSE_SECONDS = 0.005  # between reads, so that a busy database does not wake the reader for every batch
_FIRST_RETRY_SECONDS = 0.25
_OUTAGE_RETRY_SECONDS_MAX = 10  # few requests are made in an outage, and its end should be noticed soon
_EVENT_RETRY_SECONDS_MAX = 60  # every lane may be retrying


@dataclass
class _Lane:
    events: collections.deque[Event] = field(default_factory=collections.deque)
    failures: int = 0  # of the first event


class Dispatcher:
    def __init__(self, database: Database, trigger: Trigger, start: Cursor) -> None:
        self.trigger = trigger
        self.delivered = start.delivered
        self.lost_until = start.lost_until
        self.last_error: str | None = None
        self.next_retry: int | None = None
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
        return sum(self._unaccepted.values()) + self._beyond_window

    @property
    def oldest_event_time(self) -> int | None:
        return next(iter(self._unaccepted), None)

    @property
    def cursor(self) -> Cursor:
        oldest = self.oldest_event_time
        time = self._loaded if oldest is None else oldest - 1
        return Cursor(self.trigger.documents.text, time, self.delivered, self.lost_until)

    async def run(self) -> None:
        """This may be called again after it has failed."""
        self._ready = asyncio.Queue()
        for path in self._lanes:
            self._ready.put_nowait(path)
        try:
            with Feed(self._database, self.trigger.documents.matches) as feed:
                async with asyncio.TaskGroup() as senders:
                    for _ in range(self.trigger.concurrency):
                        senders.create_task(self._send_forever(feed))
                    await self._read_forever(feed)
        finally:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._checkpoint(), _STOPPING_SECONDS)  # a clean stop then repeats nothing

    async def _read_forever(self, feed: Feed) -> None:
        checkpoint_at = monotonic() + _CHECKPOINT_SECONDS
        while True:
            newest = feed.newest
            try:
                if self._window_bytes < WINDOW_BYTES:
                    self._load(*await feed.read(self._loaded))
                elif self._counted < newest:
                    self._count(*await feed.read(self._counted))
            except FailedPrecondition:
                await self._skip_trimmed()
            except Unavailable as error:
                self._report(f"cannot read the changelog: {error}")
                await asyncio.sleep(_CHECKPOINT_SECONDS)
            is_unsaved = self._stored.time < min(self.cursor.time, newest) or self._stored.delivered < self.delivered
            if is_unsaved and monotonic() >= checkpoint_at:
                await self._checkpoint()
                checkpoint_at = monotonic() + _CHECKPOINT_SECONDS
            if (self._loaded if self._window_bytes < WINDOW_BYTES else self._counted) >= newest:
                await feed.wait(_CHECKPOINT_SECONDS if is_unsaved else None)
            await asyncio.sleep(_PAUSE_SECONDS)

    def _events(self, commits: list[Commit]) -> list[Event]:
        return [
            Event(kind, commit.time, change)
            for commit in commits
            if not commit.imported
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
        horizon = (await self._database.head(self._database.reader())).horizon
        self._loaded = self._counted = self.lost_until = max(horizon, self._loaded)
        self._beyond_window = 0
        self._report(f"the backlog passed its cap, and events up to {clock.rfc3339(self.lost_until)} were dropped")

    async def _checkpoint(self) -> None:
        cursor = self.cursor
        with contextlib.suppress(FirestoreError):  # the next checkpoint covers it, or else events are sent again
            if cursor != self._stored and not self.trigger.is_registered:
                await cursors.store(self._database, {self.trigger.name: cursor})
            self._stored = cursor

    async def _send_forever(self, feed: Feed) -> None:
        path = await self._ready.get()  # most senders of most databases are never needed
        async with endpoint.new_client() as client:
            while True:
                await self._send(client, path)
                feed.alarm.set()
                path = await self._ready.get()

    async def _send(self, client: httpx.AsyncClient, path: str) -> None:
        lane = self._lanes[path]
        request = events.encode(lane.events[0], self._database.name, self.trigger)
        failure = await endpoint.post(client, self.trigger, *request)
        if failure is None:
            self.delivered += 1
            self._outage_rounds = 0
        else:
            self._report(failure.text)
        if failure is None or self.trigger.is_registered:
            self._finish(path, lane)
        elif failure.is_outage:  # the sender itself waits, so that a thousand lanes do not each knock
            delay = self._back_off(self._outage_rounds, _OUTAGE_RETRY_SECONDS_MAX)
            self._outage_rounds += 1 / min(len(self._lanes), self.trigger.concurrency)
            await asyncio.sleep(delay)
            self._ready.put_nowait(path)
        else:
            delay = self._back_off(lane.failures, _EVENT_RETRY_SECONDS_MAX)
            lane.failures += 1
            asyncio.get_running_loop().call_later(delay, self._ready.put_nowait, path)

    def _back_off(self, failures: float, longest_seconds: float) -> float:
        seconds: float = min(_FIRST_RETRY_SECONDS * 2 ** min(failures, 20), longest_seconds) * random.uniform(0.5, 1)
        self.next_retry = clock.now() + int(seconds * clock.SECOND)
        return seconds

    def _finish(self, path: str, lane: _Lane) -> None:
        event = lane.events.popleft()
        lane.failures = 0
        self._window_bytes -= size_of(event.change)
        self._unaccepted[event.time] -= 1
        if not self._unaccepted[event.time]:
            del self._unaccepted[event.time]
        if lane.events:
            self._ready.put_nowait(path)
        else:
            del self._lanes[path]
        if not self._lanes:
            self.last_error = self.next_retry = None

    def _report(self, problem: str) -> None:
        if problem != self.last_error:
            logger.warning("trigger `%s` of %s: %s", self.trigger.name, self._database.name, problem)
        self.last_error = problem
