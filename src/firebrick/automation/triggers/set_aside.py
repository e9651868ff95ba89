"""The events of one trigger that wait in storage, because they or earlier ones of their document were not accepted.

    set-aside/ id n                   how many there are
    set-aside/ id d path time type    an Entry; so each document's events are together, and in order
    set-aside/ id t time path type    the document before and after; so the oldest event comes first

They are kept rows, and hold all that sending takes, so they outlive both a clear and the Changelog.
"""

from collections.abc import Callable, Sequence

from msgspec import Struct, msgpack, structs

from firebrick.automation.triggers.events import Event
from firebrick.database.database import Database
from firebrick.database.draft import Draft
from firebrick.database.tables import Table
from firebrick.model import order
from firebrick.model.documents import Change, Document

PAGE = 500

_COUNT, _ENTRIES, _VERSIONS = b"n", b"d", b"t"


class Entry(Struct, frozen=True, array_like=True):
    path: str
    time: int
    type: str
    problem: str = ""  # why it was last not accepted; empty if it has only waited
    author: str = ""


_decode_entry = msgpack.Decoder(Entry).decode
_decode_versions = msgpack.Decoder(tuple[bytes | None, bytes | None]).decode


class SetAside:
    def __init__(self, database: Database, store_id: str) -> None:
        self.count = 0
        self.oldest_time: int | None = None  # after a removal it may be too early, until the next `load`
        self._counted_at = 0
        self._database = database
        self._table = Table(f"set-aside/{store_id}".encode(), survives_clear=True)

    async def load(self) -> None:
        """Read the count and the oldest time. This is a commit, so that it cannot miss another that is on its way."""
        await self._commit([], lambda entry, is_stored: {})
        before = self.oldest_time
        rows = await self._first(_VERSIONS, 1)
        if rows and self.oldest_time == before:
            self.oldest_time = int.from_bytes(min(rows)[:8])

    async def page(self, path: str | None, after: Entry | None = None, limit: int = PAGE) -> list[Entry]:
        """Some entries, of one document or of all. None are left once this returns none."""
        span = _ENTRIES + (order.path_key(path) if path else b"")
        start = _entry_name(after).removeprefix(span) + b"\x00" if after else b""
        return [_decode_entry(row) for row in (await self._first(span, limit, start)).values()]

    async def paths(self, after: str | None, limit: int) -> list[str]:
        """Some of the documents that have entries."""
        last = Entry(after, 2**63, "") if after else None
        return list(dict.fromkeys(entry.path for entry in await self.page(None, last, limit)))

    async def event_of(self, entry: Entry) -> Event | None:
        """None if it has been removed meanwhile."""
        if not (row := await self._table.get(self._database, _versions_name(entry))):
            return None
        old, new = (Document(each, entry.path) if each else None for each in _decode_versions(row))
        return Event(entry.type, entry.time, Change(entry.path, old, new), entry.author)

    async def add(self, events: Sequence[Event], problem: str) -> None:
        """`problem` is that of the first. After a crash the same events may come again, which changes nothing."""
        changes = {
            Entry(e.change.path, e.time, e.type, "" if at else problem, e.author): e.change
            for at, e in enumerate(events)
        }

        def rows(entry: Entry, is_stored: bool) -> dict[bytes, bytes | None]:
            versions = [each and each.row for each in (changes[entry].old, changes[entry].new)]
            added = {_entry_name(entry): msgpack.encode(entry), _versions_name(entry): msgpack.encode(versions)}
            return {} if is_stored else {**added}

        await self._commit(list(changes), rows)
        self.oldest_time = min(events[0].time, self.oldest_time or events[0].time)

    async def note(self, entry: Entry, problem: str) -> None:
        row = msgpack.encode(structs.replace(entry, problem=problem))
        await self._commit([entry], lambda _, is_stored: {_entry_name(entry): row} if is_stored else {})

    async def remove(self, entries: Sequence[Entry]) -> None:
        await self._commit(entries, lambda entry, _: {_entry_name(entry): None, _versions_name(entry): None})

    async def has_any(self) -> bool:
        await self.load()
        return bool(self.count)

    async def _commit(self, entries: Sequence[Entry], rows: Callable[[Entry, bool], dict[bytes, bytes | None]]) -> None:
        """Write the rows for each entry, given whether it is stored, and keep the count right."""
        names, count = list(map(_entry_name, entries)), 0

        async def prepare(draft: Draft) -> None:
            nonlocal count
            counted, *stored = await self._table.read(draft, [_COUNT, *names])
            count = before = int(counted or 0)
            for entry, name, row in zip(entries, names, stored, strict=True):
                self._table.write(draft, written := rows(entry, row is not None))
                count += bool(written.get(name, row)) - bool(row)
            if count != before:
                self._table.write(draft, {_COUNT: b"%d" % count if count else None})

        draft = await self._database.transact(prepare)
        if draft.time > self._counted_at:
            self.count, self._counted_at = count, draft.time
            self.oldest_time = self.oldest_time if count else None

    async def _first(self, prefix: bytes, limit: int, start: bytes = b"") -> dict[bytes, bytes]:
        return (await self._table.under(prefix).page(self._database, limit, start))[0] if self.count else {}


def _entry_name(entry: Entry) -> bytes:
    return _ENTRIES + order.path_key(entry.path) + entry.time.to_bytes(8) + entry.type.encode()


def _versions_name(entry: Entry) -> bytes:
    return _VERSIONS + entry.time.to_bytes(8) + order.path_key(entry.path) + entry.type.encode()
