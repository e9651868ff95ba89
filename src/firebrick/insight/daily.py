"""Each database's reads, writes and deletes by UTC day, and what it stored on each.

    00 u  db  o  day  writer     Operations
    00 u  db  s  day             Stored, without its collections
    00 u  db  l                  the latest Stored

They hold no document's id or value, and outlast a clear. A server keeps its own total for the day in memory and stores
all of it each time. So a write that fails, or may have failed, is simply made again, and nothing is lost or doubled.
"""

import os
from collections.abc import AsyncIterator
from datetime import UTC, date, datetime

from msgspec import Struct, field, msgpack, structs

from firebrick.database import Database
from firebrick.database.pacing import Pacer
from firebrick.insight import billing
from firebrick.insight.footprint import Stored
from firebrick.insight.history import DAY, History
from firebrick.model import order
from firebrick.storage.contract import Room, Row

DAYS_KEPT = 400

_PREFIX, _OPERATIONS, _STORED, _LATEST = b"\x00u", b"o", b"s", b"l"
_DATABASE_BYTES = 4


class Day(Struct):
    date: date
    reads: int = 0
    writes: int = 0
    deletes: int = 0
    stored: Stored | None = None


class _Total(Struct):
    writer: bytes = field(default_factory=lambda: os.urandom(8))
    counts: dict[str, int] = {}
    is_stored: bool = False


class Daily:
    def __init__(self, history: History) -> None:
        self._history = history
        self._totals: dict[tuple[bytes, int], _Total] = {}
        self._trimmed_on: int | None = None

    def add(self, base: bytes, second: int, bill: billing.Bill) -> None:
        key = base[:_DATABASE_BYTES], second // DAY
        for verb, lines in bill.items():
            total, unit = self._totals.get(key) or self._totals.setdefault(key, _Total()), billing.unit_of(verb)
            total.counts[unit] = total.counts.get(unit, 0) + sum(documents for _, documents in lines.values())
            total.is_stored = False

    async def store(self, now: int) -> None:
        """Must not overlap another call, or `add`. Raises StorageError."""
        due = {_key(db, _OPERATIONS, day) + t.writer: t for (db, day), t in self._totals.items() if not t.is_stored}
        if self._history.store.room is Room.FULL:
            return
        if await self._history.write({key: msgpack.encode(total.counts) for key, total in due.items()}):
            for total in due.values():
                total.is_stored = True
            self._totals = {key: total for key, total in self._totals.items() if key[1] >= now // DAY}

    async def note(self, database: Database, stored: Stored) -> None:
        """The last of a day stands for it."""
        db, totals = database.layout.prefix, structs.replace(stored, collections=[])
        rows = {_key(db, _STORED, stored.time // DAY): totals, _PREFIX + db + _LATEST: stored}
        await self._history.write({key: msgpack.encode(row) for key, row in rows.items()})

    async def trim(self, now: int) -> None:
        """Once a day, remove what has expired. Its database may long have been deleted, or left unopened."""
        if self._trimmed_on == (today := now // DAY):
            return
        pacer = Pacer()
        async for rows in self._history.store.reader().pages(_PREFIX, order.after(_PREFIX)):
            await self._history.write({key: None for key, row in rows if _day_of(key, row) <= today - DAYS_KEPT})
            if pacer.due():
                await pacer.rest()
        self._trimmed_on = today

    async def latest(self, database: Database) -> Stored | None:
        row = await self._history.store.reader().get(_PREFIX + database.layout.prefix + _LATEST)
        return msgpack.decode(row, type=Stored) if row else None

    async def days(self, database: Database, count: int, now: int) -> list[Day]:
        """From the oldest to today."""
        db, last = database.layout.prefix, now // DAY
        first = last - count + 1
        days = [Day(datetime.fromtimestamp(day * DAY, UTC).date()) for day in range(first, last + 1)]
        for kind in (_OPERATIONS, _STORED):
            async for rows in self._pages(db, kind, first, last):
                for key, row in rows:
                    day = days[_day_of(key, row) - first]
                    if kind == _STORED:
                        day.stored = msgpack.decode(row, type=Stored)
                    for unit, amount in msgpack.decode(row).items() if kind == _OPERATIONS else ():
                        setattr(day, unit, getattr(day, unit) + amount)
        return days

    def _pages(self, db: bytes, kind: bytes, first: int, last: int) -> AsyncIterator[list[Row]]:
        return self._history.store.reader().pages(_key(db, kind, first), order.after(_key(db, kind, last)))


def _key(db: bytes, kind: bytes, day: int) -> bytes:
    return _PREFIX + db + kind + max(0, day).to_bytes(4)


def _day_of(key: bytes, row: bytes) -> int:
    rest = key[len(_PREFIX) + _DATABASE_BYTES :]
    return msgpack.decode(row, type=Stored).time // DAY if rest == _LATEST else int.from_bytes(rest[1:5])
