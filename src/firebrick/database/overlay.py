"""The rows of commits that have been sequenced, for drafts that must see them before the engine is sure to."""

import collections
from collections.abc import Iterable


class Overlay:
    def __init__(self) -> None:
        self.rows: dict[bytes, bytes | None] = {}
        self._written_at: dict[bytes, int] = {}
        self._commits: collections.deque[tuple[int, dict[bytes, bytes | None]]] = collections.deque()

    def add(self, time: int, rows: dict[bytes, bytes | None]) -> None:
        for key, row in rows.items():
            self.rows[key] = row
            self._written_at[key] = time
        self._commits.append((time, rows))

    def forget(self, until: int) -> None:
        """Drop what was written at or before a time."""
        commits, written_at = self._commits, self._written_at
        if commits and commits[-1][0] <= until:
            self.rows.clear()
            written_at.clear()
            commits.clear()
        while commits and commits[0][0] <= until:
            time, keys = commits.popleft()
            for key in keys:
                if written_at.get(key) == time:
                    del self.rows[key]
                    del written_at[key]

    def evict(self, keys: Iterable[bytes]) -> None:
        """Another server is about to write these, and their rows here are durable."""
        for key in keys if self.rows else ():
            if key in self.rows:
                del self.rows[key]
                del self._written_at[key]

    def written_at(self, key: bytes) -> int:
        return self._written_at.get(key, 0)

    def agrees_with(self, reads: dict[bytes, bytes | None]) -> bool:
        """Whether everything that a draft read is still so."""
        rows = self.rows
        return all(rows[key] == row for key, row in reads.items() if key in rows)
