"""A commit as data: the rows that it read, and the documents and rows that it writes.

Nothing here reads or waits. A `draft.Draft` adds the reading.
"""

from collections.abc import Callable, Iterable, Sequence

from mypy_extensions import mypyc_attr

from firebrick.database.changelog import Commit
from firebrick.database.commit_size import CommitSize
from firebrick.database.committed import Committed
from firebrick.database.config import Config
from firebrick.database.indexer import Indexer
from firebrick.database.layout import locator
from firebrick.database.mutations import Mutation
from firebrick.database.staged import Staged
from firebrick.model import clock, codec, wire
from firebrick.model.documents import Change, Document, Times
from firebrick.model.errors import FirestoreError, InvalidArgument
from firebrick.model.values import Value


@mypyc_attr(allow_interpreted_subclasses=True)
class Changeset:
    """Its methods seldom call each other: on a `Draft`, which is not compiled, each such call is a slow one."""

    def __init__(self, database: str, indexer: Indexer, now: int = 0) -> None:
        self.database = database  # its name
        self.indexer = indexer
        self.config = indexer.config
        self.layout = indexer.layout
        now = now or clock.now()
        self.request_time = now - now % 1000
        self.reads: dict[bytes, bytes | None] = {}
        self.staged: dict[str, Staged] = {}  # every document that a mutation named, changed or not
        self.changed: list[Staged] = []  # those that have been counted in
        self.writes: list[Mutation] = []  # those that have been applied
        self.results: list[Sequence[Value]] = []  # the transform results of each
        self.atomic = True  # or else a write that fails is left out
        self.unmet: FirestoreError | None = None  # the first failure of an atomic commit's writes
        self.failures: dict[str, FirestoreError] = {}  # of the writes that were left out, by path
        self.rows: dict[bytes, bytes | None] = {}  # hidden and kept rows to store or remove
        self.ensured: dict[bytes, bytes] = {}  # index rows to add if absent, each with its locator
        self.dropped: list[bytes] = []  # index rows to remove if present
        self.reconfigure: Callable[[Config, int], Config] | None = None  # is given the commit time; may not fail
        self.request_id = b""  # recorded in the Changelog with the answer, to settle a forwarded commit
        self.receipt: tuple[bytes, bytes] | None = None  # a row to store the answer in, and what goes before it
        self.is_clients = False  # so it waits only so long for locks
        self.imported = False  # fires no triggers
        self.author = ""  # see `model.authors`
        self.size = 0
        self.time = 0  # the commit time, once sequenced
        self._limit: CommitSize | None = None  # once a second document has changed

    def unread(self, keys: Sequence[bytes], overlay: dict[bytes, bytes | None]) -> list[bytes]:
        """The keys that have to be read from the engine. The others are in `reads` after this."""
        unread = []
        for key in keys:
            if key in overlay:
                self.reads.setdefault(key, overlay[key])
            elif key not in self.reads:
                unread.append(key)
        return unread

    def note_reads(self, keys: list[bytes], rows: list[bytes | None], overlay: dict[bytes, bytes | None]) -> None:
        for at, key in enumerate(keys):
            self.reads.setdefault(key, overlay.get(key, rows[at]))  # a commit may have come while they were read

    def unstaged(self, paths: Iterable[str]) -> list[Staged]:
        """Those of these documents that are not staged yet, to be read and given to `add_staged`."""
        fresh = []
        for path in dict.fromkeys(paths):
            if path not in self.staged:
                place = locator(path)
                fresh.append(Staged(path, self.layout.documents + place, place, None))
        return fresh

    def add_staged(self, fresh: list[Staged], rows: list[bytes | None]) -> None:
        for at, staged in enumerate(fresh):
            if row := rows[at]:
                staged.old = staged.new = Document(row, staged.path)
            self.staged[staged.path] = staged

    def apply_one(self, mutation: Mutation) -> None:
        """Apply a mutation to its staged document. A failure is only noted, so that rules can have their say first."""
        staged, failure = self.staged[mutation.path], None
        result: Sequence[Value] = ()
        if mutation.exists is not None or mutation.update_time is not None:
            failure = staged.unmet_precondition(mutation, self.database)
        if (failure is None or self.atomic) and not staged.edit(mutation):
            try:
                result = staged.mutate(mutation, self.request_time) if staged.edited is None else self.mutate(mutation)
            except InvalidArgument as error:  # a size, which tells of stored fields
                failure = failure or error
        self.writes.append(mutation)
        self.results.append(result)
        if failure and self.atomic:
            self.unmet = self.unmet or failure
        elif failure:
            self.leave_out(mutation.path, failure)

    def settle(self, staged: Staged) -> None:
        """Bring a document up to date with what `apply_one` has edited in place."""
        try:
            staged.settle()
        except InvalidArgument as error:
            self.unmet = self.unmet or error

    def leave_out(self, path: str, error: FirestoreError) -> None:
        """Fail the write of one document, and with it the whole commit if that is atomic."""
        if self.atomic:
            raise error
        self.failures[path], self.staged[path].new = error, self.staged[path].old

    def mutate(self, mutation: Mutation) -> Sequence[Value]:
        """Apply a mutation to its staged document, precondition aside, and return its transform results."""
        staged = self.staged[mutation.path]
        if staged.edited is not None and mutation.kind != "verify":
            self.settle(staged)
        return staged.mutate(mutation, self.request_time)

    def count_in(self, staged: Staged) -> None:
        """Make a staged document one of those that the commit changes, if it does."""
        if staged.new is staged.old:
            return
        self.changed.append(staged)
        if not staged.size:
            staged.index(self.indexer, self.imported)
        self.size += staged.size
        if len(self.changed) > 1:
            self._limit = self._limit or CommitSize(self.indexer, self.atomic, self.changed)
            self._limit.check()

    @property
    def is_empty(self) -> bool:
        return not (self.changed or self.rows or self.ensured or self.dropped or self.reconfigure or self.receipt)

    def seal(self, commit: Commit) -> dict[bytes, bytes | None]:
        """Give the documents the commit's time, and add them to it. Returns the rows that later drafts must see."""
        time = self.time = commit.time
        rows = self.rows.copy()
        created = None
        for staged in self.changed:
            old, new = staged.old, staged.new
            if new:
                if old and (staged.replaced or staged.times):
                    self.indexer.replaced_at = max(self.indexer.replaced_at, time)
                if staged.times:
                    times = Times(staged.times[0], staged.times[1], time)
                elif old and not staged.replaced:
                    times = Times(old.create_time, time, time)
                else:
                    times = created = created or Times(time, time, time)
                new = staged.new = new.with_row(times.around(staged.body))
            rows[staged.key] = new.row if new else None
            commit.changes.append(Change(staged.path, old, new))
        if self.request_id:
            commit.response = self.answer().encode()
        if self.receipt:
            key, digest = self.receipt
            rows[key] = self.rows[key] = digest + (commit.response or self.answer().encode())
        return rows

    def answer(self) -> Committed:
        """What to tell the client, once the commit has its time."""
        failed = [(at, self.failures.get(write.path)) for at, write in enumerate(self.writes)] if self.failures else []
        return Committed(self.time, self.write_results(), {at: (each.code, str(each)) for at, each in failed if each})

    def write_results(self) -> list[bytes]:
        results, now = [], wire.timestamp(1, self.time)
        for at, write in enumerate(self.writes):
            staged, result = self.staged[write.path], b""
            if write.kind != "delete" and write.path not in self.failures:
                result = wire.timestamp(1, staged.old.update_time) if staged.old and staged.new is staged.old else now
                if values := self.results[at]:
                    result += b"".join(wire.fields(2, [codec.serialize(value) for value in values]))
            results.append(result)
        return results
