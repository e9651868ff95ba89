"""The simulated database, and what its writes and reads mean, worked out in the obvious way.

    items/N            group, value      queried, and indexed in changing ways
    counters/N         n, at             incremented by everyone, with a server timestamp
    flags/N            on                often written with no change
    users/N            email             under a unique index
    posts/N            likes             which is derived: a count of
    likes/N            post
    posts/N/notes/N                      deleted with their post

Except on flags, a write also sets `by`, which names the call that made it.
"""

import functools
from pathlib import Path
from typing import NamedTuple

from msgspec import msgpack

from firebrick.database import indexes
from firebrick.database.config import IndexField, IndexSpec, Override
from firebrick.model import codec, protos
from firebrick.model.errors import Code
from firebrick.settings import Settings
from tests.support.listening import document_target, query_target

DATABASE = "projects/p/databases/d"
DECLARE = "declare-indexes"
DERIVED = "likes"
STAMP = "at"

_SPECS = {
    "composite": IndexSpec.of("items", False, [IndexField(("group",), "asc"), IndexField(("value",), "asc")]),
    "unique": IndexSpec.of("users", False, [IndexField(("email",), "asc")], "SPARSE_ALL"),
}
_EXEMPTION = Override("items", ("value",), frozenset(), origin="file")
_TABLES = {
    "counts": ("count", {"of": "likes/{like}", "into": "posts/{post}", "field": DERIVED}),
    "cascades": ("cascade", {"delete": "posts/{post}/notes/{note}", "with": "posts/{post}"}),
    "triggers": ("trigger", {"path": "items/{item}", "url": "http://localhost/", "concurrency": 2}),
}


@functools.lru_cache(4096)
def settings(address, work):
    tables = {section: [table] for kind, (section, table) in _TABLES.items() if kind in work}
    return Settings(config=Path("firebrick.toml"), advertise=address, **tables)


async def declare(database, request):
    """Make these the database's indexes: any of "composite", "unique" and "exemption"."""
    names = msgpack.decode(request)
    await indexes.declare(database, [_SPECS[n] for n in names if n in _SPECS], [_EXEMPTION] * ("exemption" in names))
    return b""


def name_of(path):
    return f"{DATABASE}/documents/{path}"


class Version(NamedTuple):
    time: int
    fields: dict


class Write(NamedTuple):
    kind: str  # "set", "merge", "increment" (a merge that also adds 1 to `n`), "delete" or "verify"
    path: str
    fields: dict | None = None
    exists: bool | None = None  # its precondition

    def message(self):
        if self.kind in ("delete", "verify"):
            write = protos.Write(**{self.kind: name_of(self.path)})
        else:
            write = protos.Write(update={"name": name_of(self.path)})
            codec.encode_fields(self.fields, write.update.fields)
        if self.kind in ("merge", "increment"):
            write.update_mask.field_paths.extend(self.fields)
        if self.kind == "increment":
            write.update_transforms.add(field_path="n").increment.integer_value = 1
            write.update_transforms.add(field_path=STAMP, set_to_server_value="REQUEST_TIME")
        if self.exists is not None:
            write.current_document.exists = self.exists
        return write

    def failure(self, old):
        if self.exists is None or self.exists == (old is not None):
            return None
        return Code.NOT_FOUND if self.exists else Code.ALREADY_EXISTS

    def result(self, old):
        if self.kind == "verify":
            return old
        if self.kind in ("set", "delete"):
            return self.fields
        new = (old or {}) | self.fields
        return new | {"n": new.get("n", 0) + 1} if self.kind == "increment" else new


class Lookup(NamedTuple):
    paths: tuple[str, ...]

    def target(self):
        return document_target(DATABASE, *self.paths)

    def request(self, **consistency):
        names = [name_of(path) for path in self.paths]
        return "BatchGetDocuments", protos.BatchGetDocumentsRequest(database=DATABASE, documents=names, **consistency)

    def result(self, state):
        return {path: state[path] for path in self.paths if path in state}


class Query(NamedTuple):
    collection: str
    group: int | None = None
    is_ordered: bool = False  # by value
    limit: int | None = None

    @functools.cache  # noqa: B019
    def target(self):
        conditions = [] if self.group is None else [("group", "EQUAL", self.group)]
        order = "value" if self.is_ordered else None
        return query_target(DATABASE, self.collection, *conditions, order=order, limit=self.limit)

    def request(self, **consistency):
        return "RunQuery", protos.RunQueryRequest(**self.target()["query"], **consistency)

    def result(self, state):
        found = [
            (version.fields["value"] if self.is_ordered else 0, path)
            for path, version in state.items()
            if path.rpartition("/")[0] == self.collection and self.group in (None, version.fields.get("group"))
        ]
        return {path: state[path] for _, path in sorted(found)[: self.limit]}


class Everything(NamedTuple):
    def result(self, state):
        return state


def has_duplicates(documents):
    emails = [fields["email"] for path, fields in documents.items() if fields and path.startswith("users/")]
    return len(set(emails)) < len(emails)
