"""Plain requests: a read of one document with no options, and a commit outside any transaction.

They are most of a server's traffic, and each costs less than the task and the coroutines that would carry it alone. So
a transport gathers those that arrive in one turn of the loop, and `together` serves them a group at a time. A request
that turns out to need more is left without a response, and goes to its method's handler like any other.
"""

import asyncio
from collections.abc import Sequence
from time import perf_counter
from typing import Final

from firebrick.commits.request import Outcome
from firebrick.database import Database, mutations
from firebrick.database.changeset import Changeset
from firebrick.database.committed import Committed
from firebrick.database.mutations import Mutation
from firebrick.model import paths, protos, wire
from firebrick.model.caller import Caller
from firebrick.model.documents import Document
from firebrick.model.errors import FirestoreError
from firebrick.sharing.turns import Lane

_WRITES_MAX: Final = 16
_FIRST: Final = 0x0A  # the tags of a message's first two fields, if they have lengths
_SECOND: Final = 0x12


class Plain:
    def __init__(self, caller: Caller, database: str) -> None:
        self.caller = caller
        self.database = database  # its name
        self.response: bytes | None = None
        self.failure: FirestoreError | None = None
        self.lane: Lane | None = None  # an end user's
        self.is_cancelled = False
        self.task: asyncio.Task[object] | None = None  # if one works for this request alone

    def cancel(self) -> None:
        """Its call has ended, so nothing more is to be done for it."""
        self.is_cancelled = True
        if self.task:
            self.task.cancel()

    def takes_turn(self) -> bool:
        """Count the time from now against its caller. False if that caller has to wait, and so cannot be in a group."""
        return self.lane is None or self.lane.turns.start(self.lane, perf_counter())


class Get(Plain):
    def __init__(self, caller: Caller, database: str, path: str, is_batch: bool) -> None:
        super().__init__(caller, database)
        self.path = paths.check_document_path(path)
        self.is_batch = is_batch


class Commit(Plain):
    def __init__(self, caller: Caller, database: str, request: bytes, writes: list[Mutation]) -> None:
        super().__init__(caller, database)
        self.writes = writes
        self._request = request

    @property
    def messages(self) -> Sequence[bytes]:
        messages: Sequence[bytes] = protos.parse_request(protos.CommitRequest, self._request).writes
        return messages


def parse_get(opened: dict[str, Database], caller: Caller, request: bytes) -> Get | None:
    """A GetDocumentRequest that has only a name. Like the other two, this may raise FirestoreError or ValueError."""
    start, end = _text_span(request, 0, _FIRST)
    if end != len(request):
        return None
    database, path = paths.split_name(request[start:end].decode())
    return Get(caller, database, path, False) if database in opened else None


def parse_batch_get(opened: dict[str, Database], caller: Caller, request: bytes) -> Get | None:
    """A BatchGetDocumentsRequest that has only a database and one name."""
    database_start, database_end = _text_span(request, 0, _FIRST)
    start, end = _text_span(request, database_end, _SECOND)
    if end != len(request):
        return None
    database, path = paths.split_name(request[start:end].decode())
    is_plain = database in opened and database == request[database_start:database_end].decode()
    return Get(caller, database, path, True) if is_plain else None


def parse_commit(opened: dict[str, Database], caller: Caller, request: bytes) -> Commit | None:
    """A CommitRequest that has no transaction and a few writes to different documents, and need not be forwarded."""
    start, end = _text_span(request, 0, _FIRST)
    database = opened.get(request[start:end].decode())
    if database is None:
        return None
    name, enterprise = database.name, database.feed.config.enterprise
    writes: list[Mutation] = []
    while end < len(request):
        start, end = _text_span(request, end, _SECOND)
        if end > len(request) or len(writes) == _WRITES_MAX:
            return None
        writes.append(mutations.parse_serialized(request[start:end], name, enterprise))
    is_plain = len(writes) == 1 or 0 < len(writes) == len({write.path for write in writes})
    is_here = database.is_leading or database.writer.may_commit(writes)  # or it would wait for its group in vain
    return Commit(caller, name, request, writes) if is_plain and is_here else None


def _text_span(data: bytes, at: int, tag: int) -> tuple[int, int]:
    """Where a payload of under 16 KiB lies, if the field at `at` has this tag; or else a span past the end."""
    if at + 2 < len(data) and data[at] == tag:
        low, high = data[at + 1], data[at + 2]
        if low < 0x80:
            return at + 2, at + 2 + low
        if high < 0x80:
            return at + 3, at + 3 + (high << 7 | low & 0x7F)
    return len(data) + 1, len(data) + 1


def answer_gets(gets: list[Get], found: list[Document | None], allowed: list[bool] | None, time: int) -> None:
    read_time = wire.timestamp(4, time)
    for at, get in enumerate(gets):
        document = found[at]
        if allowed is not None and not allowed[at]:
            continue
        if document:
            get.response = wire.field(1, document.wire) + read_time if get.is_batch else document.wire
        elif get.is_batch:
            get.response = missing(get.database, get.path, read_time)


def missing(database: str, path: str, read_time: bytes) -> bytes:
    """The BatchGetDocumentsResponse for a document that does not exist."""
    return wire.field(2, paths.document_name(database, path).encode()) + read_time


def answer_commits(commits: list[Commit], outcomes: Sequence[Outcome]) -> None:
    for at, outcome in enumerate(outcomes):
        if isinstance(outcome, Changeset):
            commits[at].response = commit_response(outcome.write_results(), outcome.time)
        elif isinstance(outcome, Committed):
            commits[at].response = commit_response(outcome.results, outcome.time)
        else:
            commits[at].failure = outcome


def commit_response(results: list[bytes], time: int) -> bytes:
    return b"".join(wire.fields(1, results)) + wire.timestamp(2, time)
