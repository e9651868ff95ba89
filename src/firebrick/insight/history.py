"""Keeping what was sampled, in the storage engine beside the data.

    00 i  base  shelf  start  run      one run of one server, over one stretch of time
    00 j  slot                         the row that `Store.apply` swaps

`base` is the prefix of one generation of a database, so clearing a database clears its history. Every server writes
rows of its own and readers merge them, which is all that it takes to span a cluster and to outlive a restart. These
rows bypass the commit path: they are not versioned, and losing the last few seconds of them does no harm.
"""

import os
import zlib
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from msgspec import msgpack

from firebrick.database.config import Config
from firebrick.database.layout import Layout
from firebrick.database.pacing import Pacer
from firebrick.database.snapshot import Snapshot
from firebrick.insight import billing, heat
from firebrick.insight.counters import Counters, Summary
from firebrick.model import order
from firebrick.storage.contract import Batch, Conflict, Room, Store, Swap

MINUTE, HOUR, DAY = 60, 3600, 86400
FLUSH_SECONDS = 5  # how often each server stores its samples

_PREFIX, _SWAP_PREFIX = b"\x00i", b"\x00j"
_BASE_BYTES = len(Layout(0).base)
_ROWS_PER_PAGE = 64
_SWAP_ATTEMPTS = 3

T = TypeVar("T")


@dataclass(frozen=True)
class Shelf(Generic[T]):
    """Records of one kind, each covering `seconds`, kept for `kept_seconds`."""

    tag: bytes
    seconds: int
    kept_seconds: int
    decode: Callable[[bytes], T]
    merge: Callable[[list[T]], T]

    def key(self, base: bytes, second: int) -> bytes:
        return _PREFIX + base + self.tag + max(0, second - second % self.seconds).to_bytes(8)


def _merge_counters(parts: list[Counters]) -> Counters:
    merged = Counters()
    for counters in parts:
        merged.merge(counters)
    return merged


_decode_column, _decode_counters = msgpack.Decoder(heat.Column).decode, msgpack.Decoder(Counters).decode

HEAT: tuple[Shelf[heat.Column], ...] = (  # finest first; each holds at most 720 columns
    Shelf(b"a", 1, 10 * MINUTE, _decode_column, heat.merge),
    Shelf(b"b", 10, 2 * HOUR, _decode_column, heat.merge),
    Shelf(b"c", 2 * MINUTE, DAY, _decode_column, heat.merge),
    Shelf(b"d", 30 * MINUTE, 14 * DAY, _decode_column, heat.merge),
)
TRAFFIC = Shelf(b"t", 10, 2 * HOUR, _decode_counters, _merge_counters)
BILLS: Shelf[billing.Bill] = Shelf(b"m", 10, 2 * HOUR, msgpack.Decoder(billing.Bill).decode, billing.merge)
USAGE = Shelf(b"u", HOUR, 14 * DAY, _decode_counters, _merge_counters)
"""Which fields are queried. A report that runs once a week still needs its index."""
SLOW = Shelf(b"s", 10 * MINUTE, 7 * DAY, _decode_counters, _merge_counters)
_SHELVES: tuple[Shelf[Any], ...] = (*HEAT, TRAFFIC, BILLS, USAGE, SLOW)


class History:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._run = os.urandom(6)

    async def add(self, records: Mapping[tuple[Shelf[Any], bytes], Mapping[int, Any]]) -> None:
        """Merge records, by shelf, base and second, into this run's rows. Calls must not overlap."""
        additions: dict[bytes, tuple[Shelf[Any], list[Any]]] = {}
        for (shelf, base), by_second in records.items():
            for second, record in by_second.items():
                additions.setdefault(shelf.key(base, second) + self._run, (shelf, []))[1].append(record)
        stored = await self.store.reader().get_many(list(additions)) if additions else []
        rows = {}
        pacer = Pacer()
        for (key, (shelf, parts)), row in zip(additions.items(), stored, strict=True):
            if row:
                parts.append(shelf.decode(zlib.decompress(row)))
            rows[key] = zlib.compress(msgpack.encode(shelf.merge(parts) if len(parts) > 1 else parts[0]), 1)
            if pacer.due():
                await pacer.rest()
        if self.store.room is not Room.FULL:
            await self.write(rows)

    async def read(self, shelf: Shelf[T], base: bytes, start: int, end: int) -> AsyncIterator[tuple[int, T]]:
        """Every server's records that overlap the seconds `start <= second < end`, each with its first second."""
        span = shelf.key(base, start), order.after(shelf.key(base, end - 1))
        pacer = Pacer()
        async for rows in self.store.reader().pages(*span, _ROWS_PER_PAGE):
            for key, row in rows:
                yield int.from_bytes(key[: -len(self._run)][-8:]), shelf.decode(zlib.decompress(row))
                if pacer.due():
                    await pacer.rest()

    async def summary(self, shelf: Shelf[Counters], snapshot: Snapshot, start: int, end: int) -> Summary:
        summary = Summary()
        async for _, counters in self.read(shelf, snapshot.layout.base, start, end):
            summary.include(counters)
        return summary

    async def bill(self, snapshot: Snapshot, start: int, end: int) -> billing.Bill:
        bill: billing.Bill = {}
        async for _, part in self.read(BILLS, snapshot.layout.base, start, end):
            billing.add(bill, part)
        return bill

    async def bases(self) -> AsyncIterator[bytes]:
        """The generations of databases that have any history."""
        start, pacer = _PREFIX, Pacer()
        while rows := (await self.store.reader().scan(start, order.after(_PREFIX), 1))[0]:
            start = rows[0][0][: len(_PREFIX) + _BASE_BYTES]
            yield start.removeprefix(_PREFIX)
            start = order.after(start)
            if pacer.due():
                await pacer.rest()

    async def trim(self, now: int) -> None:
        """Remove what has expired, and all that tells of a database that was cleared or deleted."""
        async for base in self.bases():
            layout = Layout(int.from_bytes(base[:4]))
            config = await self.store.reader().get(layout.config)
            if config and layout.at_generation(Config.decode(config[8:]).generation).base == base:
                spans = [(each.key(base, 0), each.key(base, now - each.kept_seconds)) for each in _SHELVES]
            else:
                spans = [(_PREFIX + base, order.after(_PREFIX + base))]
            for span in spans:
                async for rows in self.store.reader().pages(*span, _ROWS_PER_PAGE):
                    await self.write({key: None for key, _ in rows})

    async def write(self, rows: Batch) -> bool:
        """Whether they were stored."""
        # Nothing here needs guarding, but a batch must swap some row. Servers that share one now and then try again.
        key = _SWAP_PREFIX + self._run[:1]
        for _ in range(_SWAP_ATTEMPTS if rows else 0):
            with suppress(Conflict):
                await self.store.apply(rows, Swap(key, await self.store.reader().get(key), os.urandom(8)))
                return True
        return not rows
