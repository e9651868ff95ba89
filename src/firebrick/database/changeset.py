"""A commit as data: the rows that it read, and the documents and rows that it writes.

Nothing here reads or waits. A `draft.Draft` adds the reading.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Final

from mypy_extensions import mypyc_attr

from firebrick.database import index_limits, mutations
from firebrick.database.changelog import Commit
from firebrick.database.committed import Committed
from firebrick.database.config import Config
from firebrick.database.indexer import Indexer
from firebrick.database.layout import locator
from firebrick.database.mutations import Mutation
from firebrick.model import admission, clock, codec, documents, limits, paths, protos, wire
from firebrick.model.documents import Change, Document, Times
from firebrick.model.errors import FirestoreError, InvalidArgument
from firebrick.model.paths import FieldPath
from firebrick.model.protos import Message
from firebrick.model.values import Fields, Value

_SURELY_FEW_ENTRIES_BYTES: Final = 2500
_ROW_OVERHEAD_BYTES: Final = 32  # as Firestore adds to each index entry
# Hosted Firestore puts no limit on a BatchWrite's index entries, and Enterprise has few entries to count.
_RELAXED_SIZE_FACTOR: Final = 6


class Staged:
    """One document's part in a commit. Until the commit is sequenced, the times of `new` are zero."""

    body = b""  # `new`, serialized without times
    replaced = False  # it was deleted on the way, so a new version has a new create time
    times: tuple[int, int] | None = None  # create and update times to keep
    derived = False  # the server has set fields of it
    transforms = 0
    edited: Message | None = None  # what masked writes have made of `new`, until `settle`
    size = 0  # what it adds to the commit; until that is known, so are not its index rows

    def __init__(self, path: str, key: bytes, locator: bytes, old: Document | None) -> None:
        self.path = path
        self.key = key
        self.locator = locator
        self.old = self.new = old
        self.added: list[bytes] = []  # index rows
        self.dropped: list[bytes] = []
        self.touched: set[str] | None = set()  # the top-level fields that may differ, if known


def _size_of(staged: Staged, added: list[bytes], dropped: list[bytes]) -> int:
    size = len(staged.body) if staged.new else len(staged.old.row) if staged.old else 0
    for key in added:
        size += len(key) + _ROW_OVERHEAD_BYTES
    for key in dropped:
        size += len(key) + _ROW_OVERHEAD_BYTES
    return size


@mypyc_attr(allow_interpreted_subclasses=True)
class Changeset:
    def __init__(self, database: str, indexer: Indexer, now: int = 0) -> None:
        self.database = database  # its name
        self.indexer = indexer
        self.config = indexer.config
        self.layout = indexer.layout
        self.request_time = (now or clock.now()) // 1000 * 1000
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
        self._bounds: list[int] = []  # on the size of each changed document, were every field indexed
        self._exact = 0  # how many of them `_most` has exactly
        self._most = 0  # their sum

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
        result: Sequence[Value] = ()
        failure = None if mutation.exists is None and mutation.update_time is None else self._check(mutation)
        if failure is None or self.atomic:
            try:
                if mutation.mask is None or not self._edit(mutation, mutation.mask):
                    result = self.mutate(mutation)
            except InvalidArgument as error:  # a size, which tells of stored fields
                failure = failure or error
        self.writes.append(mutation)
        self.results.append(result)
        if failure and self.atomic:
            self.unmet = self.unmet or failure
        elif failure:
            self.leave_out(mutation.path, failure)

    def _edit(self, mutation: Mutation, mask: Sequence[FieldPath]) -> bool:
        """Make a further masked write to a document in place. Serializing it each time would cost their product."""
        staged = self.staged[mutation.path]
        if mutation.transforms or not (staged.body and staged.new):
            return False
        if staged.edited is None:
            staged.edited = mutations.editable(staged.new)
        mutations.copy_fields(protos.Document.FromString(mutation.body), mask, staged.edited)
        if staged.touched is not None:
            staged.touched.update(field[0] for field in mask)
        return True

    def settle(self, staged: Staged) -> None:
        """Bring `new` up to date with what `apply_one` has edited in place."""
        edited, staged.edited, staged.size = staged.edited, None, 0
        if edited is not None:
            try:
                self._set(staged, edited.SerializeToString(deterministic=True), None, [])
            except InvalidArgument as error:
                self.unmet = self.unmet or error

    def leave_out(self, path: str, error: FirestoreError) -> None:
        """Fail the write of one document, and with it the whole commit if that is atomic."""
        if self.atomic:
            raise error
        self.failures[path], self.staged[path].new = error, self.staged[path].old

    def _check(self, mutation: Mutation) -> FirestoreError | None:
        """The failure of a mutation's precondition, if it fails."""
        staged = self.staged[mutation.path]
        if mutation.exists and mutation.kind == "update" and staged.replaced and staged.new is None:
            return InvalidArgument("Cannot delete then update an entity in the same request.")
        return mutations.unmet_precondition(
            mutation, staged.old, staged.new, paths.document_name(self.database, mutation.path)
        )

    def mutate(self, mutation: Mutation) -> Sequence[Value]:
        """Apply a mutation to its staged document, precondition aside, and return its transform results."""
        staged = self.staged[mutation.path]
        if staged.edited is not None and mutation.kind != "verify":
            self.settle(staged)
        staged.size = 0
        if mutation.kind == "update":
            if mutation.mask is None and not mutation.transforms:
                staged.times = mutation.times
                self._set(staged, mutation.body, mutation.fields, None)
                return ()
            staged.transforms += len(mutation.transforms)
            mutations.check_transform_count(mutation.path, staged.transforms)
            if not (merged := staged.new and mutations.replace_values(mutation, staged.new, self.request_time)):
                message, results = mutations.merge(mutation, staged.new, self.request_time)
                merged = message.SerializeToString(deterministic=True), results
            touched = None if mutation.mask is None else [*mutation.mask, *(t.field for t in mutation.transforms)]
            self._set(staged, merged[0], None, touched)
            return merged[1]
        if mutation.kind == "delete":
            staged.new, staged.touched, staged.replaced = None, None, True
        return ()

    def _set(self, staged: Staged, body: bytes, fields: Fields | None, touched: list[FieldPath] | None) -> None:
        new = Document(documents.NO_TIMES + body, staged.path, fields)
        if admission.may_be_too_large(body):
            admission.check_document_size(new.name, staged.path, new.fields)
        old = staged.old
        if old and not staged.replaced and old.has_body(body):
            new = old if staged.times in (None, (old.create_time, old.update_time)) else new
        staged.new, staged.body = new, body
        if touched is None:
            staged.touched = None
        elif staged.touched is not None:
            staged.touched.update(field[0] for field in touched)

    def index(self, staged: Staged) -> int:
        """Work out a changed document's index rows, and return what it adds to the size of the commit."""
        new = staged.new
        # Enterprise has no entries to count. A restored document was accepted once, perhaps under other indexes.
        if new and len(staged.body) > _SURELY_FEW_ENTRIES_BYTES and not (staged.times or self.config.enterprise):
            index_limits.check(self.indexer.place_of(staged.path)[0], staged.old, new, self.imported or staged.derived)
        staged.added, staged.dropped = self.indexer.difference(staged.old, new, staged.locator[1:], staged.touched)
        staged.size = _size_of(staged, staged.added, staged.dropped)
        return staged.size

    def count_in(self, staged: Staged) -> None:
        """Make a staged document one of those that the commit changes, if it does."""
        if staged.new is staged.old:
            return
        self.changed.append(staged)
        self.size += staged.size or self.index(staged)
        if len(self.changed) == 1:
            return
        factor = _RELAXED_SIZE_FACTOR if self.config.enterprise or not self.atomic else 1
        if self._exceeds(limits.COMMIT_BYTES * factor):
            raise InvalidArgument(
                f"Transaction too big. Decrease transaction size: its documents and index entries may take "
                f"{limits.COMMIT_BYTES:,} bytes."
            )

    def _exceeds(self, limit: int) -> bool:
        """With the rows of every field, stored or not. Those are worked out only while a bound on them is too high."""
        if self.indexer.every_field:
            return self.size > limit
        bounds = self._bounds
        while len(bounds) < len(self.changed):
            staged = self.changed[len(bounds)]
            bounds.append(
                staged.size + self._most_for_rows(staged, staged.old) + self._most_for_rows(staged, staged.new)
            )
            self._most += bounds[-1]
        while self._most > limit and self._exact < len(bounds):
            staged, indexer = self.changed[self._exact], self.indexer.of_every_field()
            added, dropped = indexer.difference(staged.old, staged.new, staged.locator[1:], staged.touched)
            self._most += _size_of(staged, added, dropped) - bounds[self._exact]
            self._exact += 1
        return self._most > limit

    def _most_for_rows(self, staged: Staged, document: Document | None) -> int:
        if document is None:
            return 0
        census = index_limits.Census(document, self.config.enterprise)
        return census.size + census.rows * (
            len(self.layout.single_fields) + 2 * len(staged.locator) + _ROW_OVERHEAD_BYTES
        )

    @property
    def is_empty(self) -> bool:
        return not (self.changed or self.rows or self.ensured or self.dropped or self.reconfigure or self.receipt)

    def seal(self, commit: Commit) -> dict[bytes, bytes | None]:
        """Give the documents the commit's time, and add them to it. Returns the rows that later drafts must see."""
        time = self.time = commit.time
        rows = dict(self.rows)
        created = None
        for staged in self.changed:
            old, new = staged.old, staged.new
            if new:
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
