"""What this server knows of a database's commits, whether it made them or read them from the Changelog.

Every subscriber has heard of every commit up to `closed`, and of none after it.
"""

import asyncio
import contextlib
import logging
import operator
from collections.abc import Callable, Iterator
from typing import TypeAlias

from firebrick.database.changelog import Commit, Subscriber
from firebrick.database.config import Config
from firebrick.database.layout import Layout
from firebrick.storage.contract import Position

logger = logging.getLogger(__name__)

Wanted: TypeAlias = Callable[[str], bool] | None
"""The paths whose changes a subscriber needs, or None for none. It may hear of others too."""


_is_configured = operator.attrgetter("configured")


def every_path(path: str) -> bool:
    return True


class Feed:
    def __init__(self, config: Config, layout: Layout) -> None:
        self.closed = 0  # the latest closed time that this server knows
        self.position: Position = 0  # a reader that has reached this sees everything up to then
        self.config = config
        self.layout = layout
        self.wanted: Wanted = None  # by any subscriber
        self._subscribers: dict[Subscriber, Wanted] = {}

    def subscribe(self, subscriber: Subscriber, wanted: Wanted = every_path) -> None:
        """Hear of every commit after `closed` that changed documents or the Config.

        Want no more than you need: a sequencer has to read each wanted document that another server has written.
        """
        self._subscribers[subscriber] = wanted
        self._join_wants()

    def unsubscribe(self, subscriber: Subscriber) -> None:
        self._subscribers.pop(subscriber, None)
        self._join_wants()

    def _join_wants(self) -> None:
        tests = list(dict.fromkeys(filter(None, self._subscribers.values())))
        if every_path in tests or len(tests) < 2:
            self.wanted = every_path if every_path in tests else next(iter(tests), None)
        else:
            self.wanted = lambda path: any(test(path) for test in tests)

    @property
    def has_subscribers(self) -> bool:
        return bool(self._subscribers)

    @contextlib.contextmanager
    def watch(
        self, concerns: Callable[[Commit], bool] = lambda commit: True, wanted: Wanted = every_path
    ) -> Iterator[asyncio.Event]:
        """An event that is set by each commit which concerns the caller, until the block ends."""
        news = asyncio.Event()

        def hear(commits: list[Commit], closed: int) -> None:
            if any(map(concerns, commits)):
                news.set()

        self.subscribe(hear, wanted)
        try:
            yield news
        finally:
            self.unsubscribe(hear)

    async def next_config(self, seen: Config, seconds: float | None = None) -> None:
        """Wait until the Config is no longer `seen`, or for so many seconds."""
        if self.config is seen:
            with self.watch(_is_configured, None) as news, contextlib.suppress(TimeoutError):
                await asyncio.wait_for(news.wait(), seconds)

    # For the leader or the follower

    def adopt(self, config: Config) -> None:
        self.config = config
        self.layout = self.layout.at_generation(config.generation)

    def advance(self, closed: int) -> int:
        """Move on to a closed time, with no commit on the way there. Returns the closed time."""
        if closed > self.closed:
            self.closed = closed
        return self.closed

    def publish(self, commits: list[Commit], closed: int) -> None:
        self.advance(closed)
        for subscriber in list(self._subscribers) if commits else ():
            try:
                subscriber(commits, closed)
            except Exception:
                logger.exception("a subscriber failed")
