"""The limit on a commit's size, which counts the rows of every field whether or not they are stored."""

from typing import Final

from firebrick.database.index_limits import Census
from firebrick.database.indexer import Indexer
from firebrick.database.staged import ROW_OVERHEAD_BYTES, Staged
from firebrick.model import limits
from firebrick.model.errors import InvalidArgument

# Hosted Firestore puts no limit on a BatchWrite's index entries, and Enterprise has few entries to count.
_RELAXED_FACTOR: Final = 6


class CommitSize:
    """Rows that are not stored are worked out only while a bound on them is too high."""

    def __init__(self, indexer: Indexer, atomic: bool, changed: list[Staged]) -> None:
        self._indexer = indexer
        self._whole: bool = indexer.config.enterprise
        self._limit = limits.COMMIT_BYTES * (_RELAXED_FACTOR if self._whole or not atomic else 1)
        self._changed = changed
        self._bounds: list[int] = []  # on the size of each changed document
        self._exact = 0  # how many of them `_most` has exactly
        self._most = 0  # their sum

    def check(self) -> None:
        """Call this whenever a document has joined `changed`."""
        bounds, changed = self._bounds, self._changed
        while len(bounds) < len(changed):
            bounds.append(bound := self._bound(changed[len(bounds)]))
            self._most += bound
        while self._most > self._limit and self._exact < len(bounds) and not self._indexer.every_field:
            staged = changed[self._exact]
            added, dropped = staged.difference(self._indexer.of_every_field())
            self._most += staged.size_with(added, dropped) - bounds[self._exact]
            self._exact += 1
        if self._most > self._limit:
            raise InvalidArgument(
                f"Transaction too big. Decrease transaction size: its documents and index entries may take "
                f"{limits.COMMIT_BYTES:,} bytes."
            )

    def _bound(self, staged: Staged) -> int:
        bound = staged.size
        if not self._indexer.every_field:
            if staged.old:
                bound += self._most_for_rows(staged, Census(staged.old, self._whole))
            if staged.new:
                bound += self._most_for_rows(staged, staged.census or Census(staged.new, self._whole))
        return bound

    def _most_for_rows(self, staged: Staged, census: Census) -> int:
        around = len(self._indexer.layout.single_fields) + 2 * len(staged.locator) + ROW_OVERHEAD_BYTES
        return int(census.size + census.rows * around)
