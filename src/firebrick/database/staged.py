"""One document's part in a commit: what the commit's writes make of it, and the index rows that follow."""

from collections.abc import Sequence
from typing import Final

from mypy_extensions import mypyc_attr

from firebrick.database import index_limits, mutations
from firebrick.database.index_limits import Census
from firebrick.database.indexer import Indexer
from firebrick.database.mutations import Mutation
from firebrick.model import admission, documents, protos
from firebrick.model.documents import Document
from firebrick.model.errors import FirestoreError, InvalidArgument
from firebrick.model.protos import Message
from firebrick.model.values import Fields, Value

ROW_OVERHEAD_BYTES: Final = 32  # as Firestore adds to each index entry
_SURELY_FEW_ENTRIES_BYTES: Final = 2500
_NO_ROWS: Final[list[bytes]] = []


@mypyc_attr(acyclic=True)
class Staged:
    """Until the commit is sequenced, the times of `new` are zero."""

    def __init__(self, path: str, key: bytes, locator: bytes, old: Document | None) -> None:
        self.path = path
        self.key = key
        self.locator = locator
        self.old = self.new = old
        self.body = b""  # `new`, serialized without times
        self.replaced = False  # it was deleted on the way, so a new version has a new create time
        self.times: tuple[int, int] | None = None  # create and update times to keep
        self.derived = False  # the server has set fields of it
        self.edited: Message | None = None  # what masked writes have made of `new`, until `settle`
        self.size = 0  # what it adds to the commit; until that is known, so are not its index rows
        self.added = self.dropped = _NO_ROWS  # index rows
        self.census: Census | None = None  # of `new`, if working out its index rows took one
        self.touched: set[str] | None = None  # the top-level fields that may differ, if known
        self._is_untouched = True
        self._transforms = 0

    def unmet_precondition(self, mutation: Mutation, database: str) -> FirestoreError | None:
        if mutation.exists and mutation.kind == "update" and self.replaced and self.new is None:
            return InvalidArgument("Cannot delete then update an entity in the same request.")
        return mutations.unmet_precondition(mutation, self.old, self.new, database)

    def edit(self, mutation: Mutation) -> bool:
        """Make a further masked write in place, if this is one. Serializing each time would cost their product."""
        if mutation.mask is None or mutation.transforms or not (self.body and self.new):
            return False
        if self.edited is None:
            self.edited = mutations.editable(self.new)
        mutations.copy_fields(protos.Document.FromString(mutation.body), mutation.mask, self.edited)
        self._touch(mutation)
        return True

    def settle(self) -> None:
        """Bring `new` up to date with what was edited in place. Raises InvalidArgument if it is too large."""
        edited, self.edited, self.size = self.edited, None, 0
        if edited is not None:
            self._set(edited.SerializeToString(deterministic=True), None)

    def mutate(self, mutation: Mutation, request_time: int) -> Sequence[Value]:
        """Apply a mutation, precondition aside, and return its transform results. Edits must be settled."""
        self.size = 0
        results: Sequence[Value] = ()
        if mutation.kind == "verify":
            return results
        if mutation.kind == "delete":
            self.new, self.replaced = None, True
        elif mutation.mask is None and not mutation.transforms:
            self.times = mutation.times
            self._set(mutation.body, mutation.fields)
        else:
            self._transforms += len(mutation.transforms)
            mutations.check_transform_count(mutation.path, self._transforms)
            if not (merged := self.new and mutations.replace_values(mutation, self.new, request_time)):
                message, values = mutations.merge(mutation, self.new, request_time)
                merged = message.SerializeToString(deterministic=True), values
            self._set(merged[0], None)
            results = merged[1]
        self._touch(mutation)
        return results

    def _set(self, body: bytes, fields: Fields | None) -> None:
        new = Document(documents.NO_TIMES + body, self.path, fields)
        if admission.may_be_too_large(body):
            admission.check_document_size(new.name, self.path, new.fields)
        old = self.old
        if old and not self.replaced and old.has_body(body):
            new = old if self.times in (None, (old.create_time, old.update_time)) else new
        self.new, self.body = new, body

    def _touch(self, mutation: Mutation) -> None:
        touched: set[str] | None = set() if self._is_untouched and mutation.mask is not None else self.touched
        self._is_untouched = False
        if mutation.mask is None or touched is None:
            self.touched = None
            return
        for field in mutation.mask:
            touched.add(field[0])
        for transform in mutation.transforms:
            touched.add(transform.field[0])
        self.touched = touched

    def index(self, indexer: Indexer, imported: bool) -> None:
        """Work out the index rows and the `size` of a document that has changed."""
        new, self.census = self.new, None
        # Enterprise has no entries to count. A restored document was accepted once, perhaps under other indexes.
        if new and len(self.body) > _SURELY_FEW_ENTRIES_BYTES and not (self.times or indexer.config.enterprise):
            self.census = Census(new, False)
            index_limits.check(indexer.place_of(self.path)[0], self.old, new, self.census, imported or self.derived)
        self.added, self.dropped = self.difference(indexer)
        self.size = self.size_with(self.added, self.dropped)

    def difference(self, indexer: Indexer) -> tuple[list[bytes], list[bytes]]:
        """The index rows to add and to drop."""
        return indexer.difference(self.old, self.new, self.locator[1:], self.touched)

    def size_with(self, added: list[bytes], dropped: list[bytes]) -> int:
        size = len(self.body) if self.new else len(self.old.row) if self.old else 0
        for key in added:
            size += len(key) + ROW_OVERHEAD_BYTES
        for key in dropped:
            size += len(key) + ROW_OVERHEAD_BYTES
        return size
