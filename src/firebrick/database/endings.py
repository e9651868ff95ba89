"""Finding out when each index row that a batch ends had begun, which History has to record, with few reads.

A row that the version before did not have began with its document's present version. So did every row if History has
no version before, or else so long ago that no reader can tell. In order of cost, we therefore:

1. take that for granted, if the present version is older than the horizon, or is known to be the first;
2. remember the rows that recent updates added;
3. take one look at History, where that can save reading several rows;
4. read the rows.

A version that is as old as its document is the first, unless the commit that wrote it also deleted another. Only a
sequencer knows when that last happened, and only among its own commits.
"""

from collections.abc import Sequence
from typing import Final

from mypy_extensions import mypyc_attr

from firebrick.database.batch import Pending
from firebrick.database.changeset import Changeset
from firebrick.database.staged import Staged
from firebrick.model.documents import Document

_BYTES_WORTH_A_ROW: Final = 128  # of a document, to read and to index
_FEW_ROWS: Final = 4  # of one update. For more, a look costs less than remembering them.
_REMEMBERED_MAX: Final = 1 << 18
_REMEMBERED_KEY_BYTES: Final = 200


@mypyc_attr(acyclic=True)
class Look:
    """At the version of a document before the one that a commit replaces."""

    def __init__(self, changes: Changeset, staged: Staged, old: Document) -> None:
        self.indexer = changes.indexer
        self.staged = staged
        self.began = old.row[:8]
        self.key = changes.layout.versions(staged.key) + self.began


class Endings:
    def __init__(self, waiting: Sequence[Pending], horizon: int, ticketed_until: int) -> None:
        self.stored: dict[bytes, bytes | None] = {}
        """The rows that are known so far, as good as the engine holds them."""
        self.unread: list[bytes] = []
        self.looks: list[Look] = []
        self._horizon = horizon
        self._ticketed_until = ticketed_until
        self._begun = min([pending.commits[0].time for pending in waiting if pending.commits], default=0)
        for pending in waiting:
            if pending.config:
                self.unread.append(pending.changesets[0].layout.config)
            for at, changes in enumerate(pending.changesets):
                if changes.dropped or changes.ensured:  # an index that is being built may lack some
                    self.unread += [*changes.dropped, *changes.ensured]
                for staged in changes.changed:
                    if staged.old:
                        self._add(changes, staged, staged.old, pending.commits[at].time)

    def _add(self, changes: Changeset, staged: Staged, old: Document, time: int) -> None:
        added_at, began, row = changes.indexer.added_at, old.commit_time, old.row[:8] + staged.locator
        is_first = began == old.create_time and began > max(changes.indexer.replaced_at, self._ticketed_until)
        unknown = []
        for key in staged.dropped:
            if is_first or added_at.pop(key, 0) == began or began <= self._horizon:
                self.stored.setdefault(key, row)
            else:
                unknown.append(key)
        if len(staged.added) <= _FEW_ROWS:
            if len(added_at) >= _REMEMBERED_MAX:
                added_at.clear()
            for key in staged.added:
                if len(key) <= _REMEMBERED_KEY_BYTES:
                    added_at[key] = time
        if unknown and began < self._begun and _is_worth_a_look(old, len(unknown)):
            self.looks.append(Look(changes, staged, old))
        else:
            self.unread += unknown

    def settle(self, look: Look, before: bytes | None) -> None:
        """`before` is what History has at the look's key."""
        staged = look.staged
        row = look.began + staged.locator
        for key in staged.dropped:
            self.stored[key] = row
        if before and len(before) >= len(staged.dropped) * _BYTES_WORTH_A_ROW:
            self.unread += staged.dropped
        elif before:
            had = set(look.indexer.rows(Document(before, staged.path), staged.locator[1:], staged.touched, False))
            self.unread += [key for key in staged.dropped if key in had]


def _is_worth_a_look(old: Document, rows: int) -> bool:
    """Whether the version before is probably absent, or cheaper to read than so many index rows."""
    return old.create_time == old.commit_time or (rows > 2 and len(old.row) < rows * _BYTES_WORTH_A_ROW)
