"""A server's part in a database that it does not sequence.

It asks the sequencer for a closed time, and reads the commits up to then from the Changelog of a near replica.
"""

import asyncio
from collections.abc import Callable
from typing import NamedTuple, NoReturn, Protocol

from firebrick.database import replay
from firebrick.database.changelog import Commit
from firebrick.database.config import Config
from firebrick.database.feed import Feed
from firebrick.database.head import Head
from firebrick.model.errors import FailedPrecondition, Unavailable
from firebrick.storage.contract import Position, Reader, Store


class Progress(NamedTuple):
    """How far a sequencer has got."""

    closed: int
    position: Position
    head: Head | None = None  # with `last` and `configured` no earlier than at that time, which saves reading it


class Remote(Protocol):
    """The server that sequences the database."""

    async def closed_time(self, at_least: int) -> Progress:
        """With its `strong_time(at_least)`, asked for after this call began."""

    async def call(self, name: str, request: bytes) -> bytes:
        """Have it run `Duties.calls[name]`, at most once."""

    async def ask_office(self, request: bytes) -> bytes:
        """Its `Database.answer_writer`, tried once."""

    async def tell_office(self, request: bytes) -> bytes:
        """The same, repeated for a while if it fails, and on the next sequencer if there is one."""


class Nobody:
    """The `Remote` of a server that has no cluster, or has not yet found its place in one."""

    async def _refuse(self, *request: object) -> NoReturn:
        raise Unavailable("No server is sequencing this database just now.")

    closed_time = call = ask_office = tell_office = _refuse


class Follower:
    horizon = 0  # it learns of trimming only when it reads

    def __init__(self, store: Store, feed: Feed, is_leading: Callable[[], bool]) -> None:
        self.remote: Remote = Nobody()
        self._is_leading = is_leading  # a leader then supplies the feed, and an answer that comes late is out of date
        self._store = store
        self._feed = feed
        self._configured = -1  # the feed has the Config as of this time
        self._catching_up = asyncio.Lock()

    def reader(self) -> Reader:
        return self._store.reader(self._feed.position, nearest=not isinstance(self.remote, Nobody))

    async def head(self, reader: Reader) -> Head:
        return await Head.read(reader, self._feed.layout)

    def fresh_time(self) -> int:
        return 0

    async def strong_time(self, at_least: int) -> int:
        await self.catch_up(*await self.remote.closed_time(at_least))
        return self._feed.closed

    async def catch_up(self, closed: int, position: Position, head: Head | None = None) -> None:
        """Move on to a closed time that the sequencer had reached at `position`."""
        feed = self._feed
        async with self._catching_up:
            if self._is_leading() or (closed <= feed.closed and self._configured >= 0):
                return
            feed.position = max(feed.position, position)
            reader = self.reader()
            head = head or await self.head(reader)
            config = await self._config_at(reader, closed) if head.configured > self._configured else feed.config
            while feed.has_subscribers and feed.closed < closed and not head.ends_by(feed.closed):
                try:
                    commits, reached = await replay.changes(reader, feed.layout, feed.closed, closed)
                except FailedPrecondition:  # we were away so long that they are trimmed: subscribers must start afresh
                    commits, reached = [Commit(closed, [], cleared=True, configured=True)], closed
                if any(commit.configured for commit in commits):
                    feed.adopt(await self._config_at(reader, reached))
                feed.publish(commits, reached)
            feed.adopt(config)
            self._configured = min(head.configured, closed)  # only now, since any step above may fail or be cancelled
            feed.advance(closed)

    async def _config_at(self, reader: Reader, time: int) -> Config:
        key = self._feed.layout.config
        row = await replay.version_at(reader, key, key, time)
        return Config.decode(row[8:]) if row else self._feed.config
