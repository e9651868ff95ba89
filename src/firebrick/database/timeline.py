"""A sequencer's times: giving them out, and closing them in order however their commits become durable.

A *run* is some commits with times in a row: a `Pending` of the sequencer's own, or a ticket for another server's. It is
open from when it gets its times until it is published. The *closed time* stays below every open run, so all commits up
to it are durable and none will be added. It never passes the ceiling stored in the Head. A successor starts above that
ceiling, so time does not go back even if the clock does.

    time     10        11        12        13
    run      own       ticket    own       ticket
    state    durable   open      durable   settled        closed is 10: nobody hears of 12 or 13 until 11 is settled
"""

import asyncio
import collections
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from firebrick.database.batch import Pending
from firebrick.database.changelog import Commit
from firebrick.model import clock
from firebrick.model.errors import Unavailable, Unknown
from firebrick.storage.contract import Position


class Run(Protocol):
    first: int  # its first time

    def is_ready(self) -> bool:
        """Whether its fate is known, and it has all that the feed's present subscribers must hear."""

    def news(self) -> list[Commit]: ...


class Timeline:
    def __init__(
        self, start: int, ceiling: int, position: Position, publish: Callable[[Sequence[Run], int], None]
    ) -> None:
        self.closed = start
        self.newest = start  # the latest time given to a commit or closed
        self.ceiling = ceiling  # as the durable Head has it
        self.position = position  # a reader that has reached this sees every run that is known to be durable
        self.ticketed_until = 0  # the last time of the newest ticket
        self._publish = publish
        self._open: collections.deque[Run] = collections.deque()
        self._follows_ticket = False
        self._waiters: list[tuple[int, asyncio.Future[None]]] = []
        self._ending = ""  # why time stands still, once it does

    def next_time(self, count: int = 1) -> int:
        """The first of so many times in a row."""
        first = max(clock.now(), self.newest + 1)
        self.newest = first + count - 1
        return first

    def open(self, run: Run) -> None:
        """With no `await` since it was given its times."""
        if isinstance(run, Pending):
            run.follows_ticket, self._follows_ticket = self._follows_ticket, False
        else:
            self._follows_ticket, self.ticketed_until = True, self.newest
        self._open.append(run)

    @property
    def is_idle(self) -> bool:
        return not (self._open or self._ending)

    @property
    def oldest_open(self) -> int:
        return self._open[0].first

    def close_time(self) -> int:
        """Let the closed time follow the clock as far as it safely can."""
        limit = self._open[0].first - 1 if self._open else max(clock.now(), self.newest)
        if limit > self.ceiling:
            limit = self.ceiling
        if limit > self.closed and not self._ending:
            self.closed = limit
            if limit > self.newest:
                self.newest = limit
        return self.closed

    def advance(self) -> None:
        """Close the runs that are ready, oldest first. Subscribers hear of them, and then their callers."""
        if self._ending:
            self.turn_away(self._ending)
            return
        runs, still_open = [], self._open
        while still_open and still_open[0].is_ready():
            runs.append(still_open.popleft())
        self._publish(runs, self.close_time())
        for run in runs:
            if isinstance(run, Pending) and not run.done.done():
                run.done.set_result(None)
        if self._waiters:
            waiters, self._waiters = self._waiters, []
            for time, waiter in waiters:
                if self._is_open(time):
                    self._waiters.append((time, waiter))
                elif not waiter.done():
                    waiter.set_result(None)

    async def reach(self, time: int) -> None:
        """Wait until the runs that have so far been given a time up to this one are closed."""
        time = min(time, self.newest)
        if self._is_open(time):
            if self._ending:
                raise Unavailable(self._ending)
            self._waiters.append((time, waiter := asyncio.get_running_loop().create_future()))
            await waiter

    def _is_open(self, time: int) -> bool:
        return bool(self._open) and self._open[0].first <= time

    def withdraw(self, failed: Iterable[Pending]) -> None:
        """These will never be durable, so they hold nothing back."""
        if not self._ending:
            gone = set(failed)
            self._open = collections.deque(run for run in self._open if run not in gone)
            self.advance()

    def turn_away(self, reason: str) -> None:
        """Answer those who wait behind a run whose fate cannot be learned just now."""
        for run in self._open:
            if isinstance(run, Pending) and run.is_durable and not run.done.done():
                run.done.set_exception(Unknown(f"The write may or may not have been applied: {reason}"))
        waiters, self._waiters = self._waiters, []
        for _, waiter in waiters:
            if not waiter.done():
                waiter.set_exception(Unavailable(reason))

    def end(self, reason: str) -> None:
        """Time stays where it is. The next sequencer settles what is open."""
        self._ending = reason
        self.turn_away(reason)
