"""Turning sequenced commits into the rows of one atomic batch."""

import asyncio
from collections.abc import Sequence

from firebrick.database import changelog
from firebrick.database.changelog import Commit, Record
from firebrick.database.changeset import Changeset
from firebrick.database.config import Config
from firebrick.database.layout import Layout, stamp


class Pending:
    """What waits for the next batch: commits, housekeeping, or just someone who wants a batch to pass."""

    def __init__(self, done: "asyncio.Future[None]", removals: Sequence[bytes] = (), horizon: int = 0) -> None:
        self.done = done
        self.removals = removals  # rows that no reader at or after `horizon` needs
        self.horizon = horizon
        self.changesets: list[Changeset] = []
        self.commits: list[Commit] = []  # one for each of those
        self.config: Config | None = None  # what its commit sets, if that is its only one
        self.slots: tuple[int, dict[bytes, bytes]] | None = None  # how many there are to be, and the new ones' rows
        self.size = 0
        self.first = 0  # the time of its first commit
        self.follows_ticket = False  # one has been given since the commits before these
        self.is_durable = False

    def add(self, changes: Changeset, commit: Commit) -> None:
        self.first = self.first or commit.time
        commit.author = changes.author
        self.changesets.append(changes)
        self.commits.append(commit)
        self.size += changes.size

    # As a `timeline.Run`

    def is_ready(self) -> bool:
        return self.is_durable

    def news(self) -> list[Commit]:
        return [commit for commit in self.commits if commit.changes or commit.configured]


class Batch:
    """The last state of each key, every version on the way there in History, and the Changelog entry."""

    def __init__(self, layout: Layout, stored: dict[bytes, bytes | None]) -> None:
        """`stored` has the index rows that may end, and the Config if that does, as the engine holds them."""
        self._layout = layout
        self._stored = stored
        self._rows: dict[bytes, bytes | None] = {}
        self._ended: list[bytes] = []
        self._records: list[Record] = []
        self._time = 0

    def add(self, pending: Pending) -> None:
        if pending.follows_ticket:
            self._end_entry()
        for key in pending.removals:
            self._rows[key] = None
        for at, changes in enumerate(pending.changesets):
            self._add(changes, pending.commits[at], pending.config)

    def _add(self, changes: Changeset, commit: Commit, config: Config | None) -> None:
        time: int = commit.time
        rows, now, layout = self._rows, stamp(time), changes.layout
        for staged in changes.changed:
            if staged.old:
                self._end(layout.versions(staged.key) + now, staged.old.row)
            rows[staged.key] = staged.new.row if staged.new else None
            appeared = now + staged.locator
            for key in staged.added:
                rows[key] = appeared
            for key in staged.dropped:
                self._drop(key, layout, now)
        for key in changes.dropped:
            self._drop(key, layout, now)
        for key, locator in changes.ensured.items():
            if not self._current(key):
                rows[key] = now + locator
        if changes.rows:
            rows.update(changes.rows)
        if config:
            self._end(layout.config + now, self._current(layout.config))
            rows[layout.config] = now + config.encode()
        self._time = time
        if changes.changed or config or changes.request_id:
            paths = [staged.path for staged in changes.changed]
            origin = changes.imported, changes.request_id, commit.response, changes.author
            self._records.append(Record(time, layout.generation, paths, commit.cleared, bool(config), *origin))

    def finish(self) -> dict[bytes, bytes | None]:
        self._end_entry()
        return self._rows

    def _end_entry(self) -> None:
        if self._records or self._ended:
            self._rows.update(changelog.entry_rows(self._layout, self._time, self._records, self._ended))
            self._records, self._ended = [], []

    def _current(self, key: bytes) -> bytes | None:
        return self._rows[key] if key in self._rows else self._stored[key]

    def _drop(self, key: bytes, layout: Layout, now: bytes) -> None:
        if row := self._current(key):
            self._end(layout.versions(key) + now, row)
            self._rows[key] = None

    def _end(self, history_key: bytes, row: bytes | None) -> None:
        self._ended.append(history_key)
        self._rows[history_key] = row
