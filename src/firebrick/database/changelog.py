"""The Changelog: for each batch, which documents its commits changed and which History rows it added.

It holds no document contents: the versions before and after a commit are in History or still live. Entries do not
overlap in time, so a batch with another server's commits between its own has an entry for each run of them.
"""

from collections.abc import Callable, Iterator

from msgspec import Raw, Struct, msgpack

from firebrick.database.layout import Layout
from firebrick.model.documents import Change
from firebrick.storage.contract import PAGE_BYTES, Row


class Commit(Struct, gc=False):
    """A commit, as listeners, triggers and derived fields hear of it."""

    time: int
    changes: list[Change]
    cleared: bool = False  # every document is gone; `changes` is empty
    configured: bool = False  # the Config was replaced
    imported: bool = False  # it fires no triggers
    request_id: bytes = b""  # of a forwarded request, whose answer may have been lost
    response: bytes | None = None
    author: str = ""  # see `model.authors`


class Record(Struct, array_like=True, gc=False):
    """A commit as stored. From `cleared` on, it has the fields of a `Commit`."""

    time: int
    generation: int
    paths: list[str]
    cleared: bool
    configured: bool
    imported: bool
    request_id: bytes
    response: bytes | None
    author: str = ""


class _Entry(Struct, array_like=True, gc=False):
    records: Raw  # readers want one half or the other, so neither is decoded with the row
    ended: Raw


_decode_entry = msgpack.Decoder(_Entry).decode
_decode_records = msgpack.Decoder(list[Record]).decode
_decode_keys = msgpack.Decoder(list[bytes]).decode

Subscriber = Callable[[list[Commit], int], None]
"""Called with commits in order, and a closed time up to which there are no others. It must not block or raise."""


def entry_rows(layout: Layout, time: int, records: list[Record], ended: list[bytes]) -> Iterator[Row]:
    """The rows for one run of commits, keyed by its last time. A long list of History keys is cut into parts."""
    parts = [ended]
    if sum(map(len, ended)) > PAGE_BYTES:
        parts, size = [[]], 0
        for history_key in ended:
            if size > PAGE_BYTES:
                parts.append([])
                size = 0
            parts[-1].append(history_key)
            size += len(history_key)
    for number, part in enumerate(parts):
        yield entry_key(layout, time, number), msgpack.encode((() if number else records, part))


def entry_key(layout: Layout, time: int, part: int = 0) -> bytes:
    return layout.changelog(time) + part.to_bytes(2)


def time_of(key: bytes) -> int:
    return int.from_bytes(key[-10:-2])


def records_of(row: bytes) -> list[Record]:
    return _decode_records(_decode_entry(row).records)


def ended_of(row: bytes) -> list[bytes]:
    return _decode_keys(_decode_entry(row).ended)


def span_after(layout: Layout, time: int) -> tuple[bytes, bytes]:
    """The keys of all entries that hold a commit later than `time`."""
    return layout.changelog(time + 1), layout.changelog(2**63)
