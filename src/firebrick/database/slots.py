"""Slots: the rows by which a sequencer can stop a batch that another server is applying.

A ticket names a slot and the value that it holds, and the ticket's batch swaps it. Whoever swaps it first wins. So once
the sequencer has *fenced* the ticket, by swapping the slot itself, the batch either is durable or never will be.

A value holds the sequencer's epoch, a serial number, and the last ticket that was applied through the slot. It never
repeats, so a batch that was fenced stays so. Slots are made and removed only by batches that swap the Head, which
counts them, so a deposed sequencer can revive none and a new one knows them all.
"""

import asyncio
import itertools
import struct

from msgspec import structs

from firebrick.database import changelog
from firebrick.database.head import Head
from firebrick.database.journal import Journal
from firebrick.database.layout import Layout
from firebrick.storage.contract import Conflict, Position, Store, Swap

_VALUE = struct.Struct(">QQQ")
_RETRY_SECONDS = 0.01


class Displaced(Exception):
    """A row is not as the sequencer left it, so it no longer is the sequencer."""


class Slots:
    """One epoch's pool. A slot belongs to no writer: each ticket takes a free one."""

    def __init__(self, store: Store, layout: Layout, journal: Journal) -> None:
        self.count = 0
        self.free: list[tuple[bytes, bytes]] = []  # keys and values. The last to come back goes out first.
        self._store = store
        self._layout = layout
        self._journal = journal
        self._epoch = journal.head.epoch
        self._serials = itertools.count(1)

    def _value(self, ticket: int) -> bytes:
        return _VALUE.pack(self._epoch, next(self._serials), ticket)

    async def grow(self, count: int) -> None:
        made = {self._layout.slot(number): self._value(0) for number in range(self.count, count)}
        await self._journal.set_slots(count, made)
        self.count = count
        self.free[:0] = made.items()

    async def remove(self) -> None:
        """When all are free."""
        self.count, self.free = 0, []
        await self._journal.set_slots(0, {})

    def take(self, ticket: int) -> Swap:
        key, value = self.free.pop()
        return Swap(key, value, self._value(ticket))

    def give_back(self, applied: Swap) -> None:
        self.free.append((applied.key, applied.value))

    async def fence(self, swap: Swap) -> tuple[bool, Position]:
        """Whether a ticket's batch was applied. Raises Displaced, or StorageError, after which it may be repeated."""
        row = await self._store.reader(self._journal.timeline.position).get(swap.key)
        epoch, _, ticket = _VALUE.unpack(row) if row else (0, 0, 0)
        if not row or epoch != self._epoch:
            raise Displaced
        if row < (swap.expected or b""):
            self._store.rewound = True
            raise Displaced
        fence = Swap(swap.key, row, self._value(ticket))
        position = await self._store.apply({}, fence)
        self.give_back(fence)
        return ticket == _VALUE.unpack(swap.value)[2], position


async def fence_all(store: Store, layout: Layout, head: Head, position: Position) -> tuple[Head, Position]:
    """For a new sequencer that has stored `head`: settle every ticket of earlier epochs, and remove their slots.

    Raises Conflict if a later sequencer has come meanwhile.
    """

    async def fence(key: bytes) -> Position:
        while row := await store.reader(position).get(key):
            if _VALUE.unpack(row)[0] >= head.epoch:
                break
            try:
                return await store.apply({}, Swap(key, row, _VALUE.pack(head.epoch, 0, 0)))
            except Conflict:  # a ticket's batch was first
                await asyncio.sleep(_RETRY_SECONDS)
        raise Conflict("another server has taken over")

    keys = [layout.slot(number) for number in range(head.slots)]
    position = max(position, *await asyncio.gather(*map(fence, keys)))
    newest, _ = await store.reader(position).scan(*changelog.span_after(layout, head.last), 1, True)
    last = changelog.time_of(newest[0][0]) if newest else head.last
    alone = structs.replace(head, batch=head.batch + 1, last=max(last, head.horizon), slots=0)
    removed = await store.apply(dict.fromkeys(keys), Swap(layout.head, head.encode(), alone.encode()))
    return alone, max(position, removed)
