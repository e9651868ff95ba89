"""Preparing and sequencing many small commits in one pass, which spares each the cost of a draft of its own.

Their documents are read together beforehand, and the pass never waits. So nothing can go stale, and each commit sees
the ones before it through the overlay. Each is still atomic, and has its own time.

Only a commit that simply succeeds stays in the pass. One that fails, changes nothing, meets a lock or needs another row
leaves it, having changed nothing, and its caller sends it the general way. Later commits to its documents leave too, so
as not to overtake it.
"""

from collections.abc import Callable
from typing import Final

from firebrick.database.batch import Pending
from firebrick.database.changelog import Commit
from firebrick.database.changeset import Changeset
from firebrick.database.indexer import Indexer
from firebrick.database.layout import locator
from firebrick.database.mutations import Mutation
from firebrick.database.overlay import Overlay
from firebrick.database.staged import Staged
from firebrick.model import limits, paths
from firebrick.model.documents import Document

_STORED_BYTES: Final = 64 * limits.KIB  # of the documents that one pass changes, since it cannot pause


class Group:
    def __init__(
        self, database: str, indexer: Indexer, commits: list[list[Mutation]], allows: Callable[[int, Changeset], bool]
    ) -> None:
        """`allows` is asked about a commit, by its position, if it is staged and only its index rows are left."""
        self._database = database
        self._indexer = indexer
        self._commits = commits
        self._allows = allows
        self._room = _STORED_BYTES
        self._left: set[str] = set()  # the documents of the commits that have left
        self._places = [locator(write.path) for writes in commits for write in writes]
        self.keys = [indexer.layout.documents + place for place in self._places]
        """The rows to read for `sequence`."""
        self.sequenced: list[Changeset | None] = []

    def sequence(
        self,
        stored: list[bytes | None],
        overlay: Overlay,
        holders_of: Callable[[Staged], object] | None,
        now: int,
        first_time: int,
        pending: Pending,
    ) -> None:
        """Add the commits that stay to `pending`. Each has the time `first_time` plus its position."""
        start, left = 0, self._left
        for position, writes in enumerate(self._commits):
            changes = self._stage(writes, start, stored, overlay.rows, now)
            start += len(writes)
            if self._stays(position, changes, writes, holders_of):
                commit = Commit(first_time + position, [], False, False, False, changes.request_id)
                overlay.add(first_time + position, changes.seal(commit))
                pending.add(changes, commit)
                self.sequenced.append(changes)
            else:
                left.update(changes.staged)
                self.sequenced.append(None)

    def prepare(self, stored: list[bytes | None], now: int) -> list[Changeset | None]:
        """For a `writer`: the commits that stay, with no times, and None for the others.

        None of them sees another. Of two that share a document, the later is refused its ticket.
        """
        prepared: list[Changeset | None] = []
        start = 0
        for position, writes in enumerate(self._commits):
            changes = self._stage(writes, start, stored, {}, now)
            start += len(writes)
            if self._stays(position, changes, writes, None):
                prepared.append(changes)
            else:
                self._left.update(changes.staged)
                prepared.append(None)
        return prepared

    def _stage(
        self, writes: list[Mutation], start: int, stored: list[bytes | None], newer: dict[bytes, bytes | None], now: int
    ) -> Changeset:
        changes = Changeset(self._database, self._indexer, now)
        for at in range(start, start + len(writes)):
            path, key = writes[at - start].path, self.keys[at]
            row = newer.get(key, stored[at])
            changes.staged[path] = Staged(path, key, self._places[at], Document(row, path) if row else None)
            self._room -= len(row) if row else 0
        return changes

    def _stays(
        self, position: int, changes: Changeset, writes: list[Mutation], holders_of: Callable[[Staged], object] | None
    ) -> bool:
        if self._room < 0 or (self._left and not self._left.isdisjoint(changes.staged)):
            return False
        uniques, changed = self._indexer.uniques, False
        try:
            for write in writes:
                changes.apply_one(write)
            for staged in changes.staged.values():
                if uniques and paths.id_of(paths.parent_of(staged.path)) in uniques:
                    return False
                if holders_of and holders_of(staged):
                    return False
                changed = changed or staged.new is not staged.old
            if changes.unmet or not changed or not self._allows(position, changes):
                return False
            for staged in changes.staged.values():
                changes.count_in(staged)
        except Exception:  # it will fail again alone. Here it would strand those before it in the overlay.
            return False
        return True
