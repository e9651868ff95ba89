"""The commits after a cursor: from memory while the reader keeps up, and from the Changelog when it does not."""

import asyncio
import collections
import contextlib
from collections.abc import Callable
from types import TracebackType

from msgspec import structs

from firebrick.database.changelog import Commit
from firebrick.database.database import Database
from firebrick.model.documents import Change
from firebrick.model.limits import MIB

_BUFFER_BYTES = 8 * MIB  # past this the buffer is dropped, since the Changelog has it all
_CHANGE_OVERHEAD_BYTES = 500
_CHANGES_PER_READ = 1000


def size_of(change: Change) -> int:
    """Roughly what holding a change costs."""
    return _CHANGE_OVERHEAD_BYTES + sum(len(document.row) for document in (change.old, change.new) if document)


class Tail:
    """Use it in a `with` block. Commits hold only the changes to wanted paths."""

    def __init__(self, database: Database, wanted: Callable[[str], bool]) -> None:
        self.newest = database.closed
        """No commit so far, wanted or not, is later than this. A cursor that has reached it is up to date."""
        self.last_delete = database.closed
        """No wanted document was deleted later than this."""
        self.heard = 0
        """How many commits there have been."""
        self.alarm = asyncio.Event()
        """Set by every commit, and by whoever else has work for the reader."""
        self._database = database
        self._wanted = wanted
        self._buffer: collections.deque[tuple[Commit, int]] = collections.deque()
        self._buffer_bytes = 0
        self._buffered_after = database.closed

    def __enter__(self) -> "Tail":
        self._database.feed.subscribe(self._hear, self._wanted)
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self._database.feed.unsubscribe(self._hear)

    async def read(self, after: int) -> tuple[list[Commit], int]:
        """As `Database.changes`: some commits, and the time up to which that is all of them."""
        if after < self._buffered_after:
            return await self._database.changes(after, self._buffered_after, self._wanted)
        while self._buffer and self._buffer[0][0].time <= after:
            self._buffer_bytes -= self._buffer.popleft()[1]
        self._buffered_after = after
        commits: list[Commit] = []
        count = 0
        for commit, _ in self._buffer:
            if count >= _CHANGES_PER_READ:
                return commits, commits[-1].time
            commits.append(commit)
            count += len(commit.changes)
        return commits, self._database.closed

    def unread(self, after: int) -> list[Commit] | None:
        """All the commits after a time, or None if only the Changelog can tell."""
        if after < min(self._buffered_after, self.newest):
            return None
        return [commit for commit, _ in self._buffer if commit.time > after]

    def behind_since(self, after: int) -> int | None:
        """No later than the first commit after a time; None if there is none."""
        commits = self.unread(after)
        return after if commits is None else commits[0].time if commits else None

    async def wait(self, seconds: float | None = None) -> None:
        """Wait for the alarm, or at most so long, and reset it."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.alarm.wait()
        self.alarm.clear()

    def _hear(self, commits: list[Commit], closed: int) -> None:
        wanted = self._wanted
        for commit in commits:
            if changes := [change for change in commit.changes if wanted(change.path)]:
                size = sum(map(size_of, changes))
                whole = len(changes) == len(commit.changes)
                self._buffer.append((commit if whole else structs.replace(commit, changes=changes), size))
                self._buffer_bytes += size
                if any(change.new is None for change in changes):
                    self.last_delete = commit.time
        self.newest = commits[-1].time
        self.heard += len(commits)
        if self._buffer_bytes > _BUFFER_BYTES:
            self._buffer.clear()
            self._buffer_bytes, self._buffered_after = 0, self.newest
        self.alarm.set()
