"""What every storage engine promises. `tests/storage` holds each engine to it.

Keys are non-empty byte strings in bytewise order. Keys and values may be long: see the bounds below.

There are no snapshots here. The database layer keeps old versions itself and reads at a time of its choosing, so it
needs only that a reader is new enough and never goes back.
"""

import asyncio
import enum
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Container, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from firebrick.model.errors import ResourceExhausted, Unavailable
from firebrick.model.limits import MIB

KEY_BYTES_MAX = 3 * MIB  # the Enterprise edition indexes whole values; Standard keys stay under 32 KiB
VALUE_BYTES_MAX = 12 * MIB
PAGE_BYTES = 4 * MIB
RESERVE_BYTES = 1024 * MIB  # of free disk, which end users cannot take; a quarter of a small disk
FULL_BYTES = 128 * MIB  # kept for deleting and compacting; an eighth of a small disk

Row: TypeAlias = tuple[bytes, bytes]
Batch: TypeAlias = Mapping[bytes, bytes | None]
"""Values to store by key. None removes the key."""

Position: TypeAlias = int
"""A point in the engine's own history, such as a log offset. Later points are greater; 0 is before all."""


class HintedBatch(dict[bytes, bytes | None]):
    """A batch that says which of its keys may have rows already. A wrong hint costs time, and nothing else."""

    def __init__(self, rows: Batch, replaces: Container[bytes]) -> None:
        super().__init__(rows)
        self.replaces = replaces


class Swap(NamedTuple):
    """Replace one row, provided that it still holds `expected` (None: that it is absent)."""

    key: bytes
    expected: bytes | None
    value: bytes


class Room(enum.IntEnum):
    AMPLE = enum.auto()
    SHORT = enum.auto()  # below the reserve: end users may only delete, and old versions go early
    FULL = enum.auto()  # everyone may only delete, and change keys and configuration

    @staticmethod
    def of(free_bytes: float, total_bytes: float, reserve_bytes: int | None) -> "Room":
        if free_bytes < min(FULL_BYTES, total_bytes / 8):
            return Room.FULL
        reserve = min(RESERVE_BYTES, total_bytes / 4) if reserve_bytes is None else reserve_bytes
        return Room.SHORT if free_bytes < reserve else Room.AMPLE


class StorageError(Unavailable):
    """The engine could not do what was asked, and nothing was changed. The text holds no password."""


class Conflict(StorageError):
    """A swap found another value."""


class Uncertain(StorageError):
    """A batch may have been applied, or may be yet. A later swap of the same row settles which."""


class Reader(ABC):
    """Reads that never go back: once a call has seen any part of a batch, later calls see all of it."""

    remote = True
    """Whether a call is a round trip. One then costs as much as hundreds of rows, and calls made together share it."""

    @abstractmethod
    async def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """The value of each key, or None."""

    @abstractmethod
    async def scan(self, start: bytes, end: bytes, limit: int, reverse: bool = False) -> tuple[list[Row], bool]:
        """The first rows with `start <= key < end`, or the last in reverse, and whether more may follow.

        A page has at most `limit` rows, and stops early once it passes about PAGE_BYTES. It is empty only when
        the range is.
        """

    @abstractmethod
    async def count(self, start: bytes, end: bytes, limit: int) -> tuple[int, bytes | None]:
        """How many rows a range has, up to `limit`, and the last key counted if more may follow."""

    async def get(self, key: bytes) -> bytes | None:
        return (await self.get_many((key,)))[0]

    def pages(self, start: bytes, end: bytes, limit: int = 1000) -> AsyncIterator[list[Row]]:
        """A whole range, in order."""
        return pages(self.scan, start, end, limit, lambda key: key + b"\x00")


async def pages(
    scan: Callable[[bytes, bytes, int], Awaitable[tuple[list[Row], bool]]],
    start: bytes,
    end: bytes,
    limit: int,
    after: Callable[[bytes], bytes],
) -> AsyncIterator[list[Row]]:
    """Scan a whole range, going on from `after` each page's last key. Other work gets a turn between pages."""
    while True:
        rows, more = await scan(start, end, limit)
        if rows:
            yield rows
        if not more:
            return
        start = after(rows[-1][0])
        await asyncio.sleep(0)


class Store(ABC):
    shared: bool
    """Whether other servers may be using the same data."""
    reserve_bytes: int | None = None
    """In place of RESERVE_BYTES."""
    keeps_ballast = False
    """Whether to hold on to some room, for when something else fills the disk. Only a data folder can."""
    accepts_loss = False
    """Whether documents are to be written in spite of a `risk`."""

    room = Room.AMPLE
    """How full the disk is, if the engine tells."""
    risk = ""
    """How the engine's configuration lets it lose a batch that it has called durable, if it does."""
    rewound = False
    """Whether the engine may have lost such a batch. Nothing read before can then be trusted: open the store afresh."""

    async def examine(self) -> None:  # noqa: B027
        """Bring `room` and `risk` up to date. A server calls this every second. Raises StorageError."""

    def reclaim(self, start: bytes, end: bytes) -> None:  # noqa: B027
        """Begin to give back the room of the removed rows in a range, if the engine would take its time."""

    def refusal(self, only_deletes: bool = False) -> str:
        """Why documents should not be written now, if so. `apply` still works, since taking access away must."""
        if self.risk and not self.accepts_loss:
            return f"the storage engine can lose acknowledged writes: {self.risk}"
        return "No space left on the disk" if self.room is Room.FULL and not only_deletes else ""

    def check_reserve(self) -> None:
        """Call this before an end user's write, unless it only deletes."""
        if self.room is not Room.AMPLE:
            raise ResourceExhausted("The server is short of disk space. Until it has more, apps can only delete.")

    @abstractmethod
    def reader(self, position: Position = 0, nearest: bool = False) -> Reader:
        """A reader that sees every batch up to `position`. Making one does no I/O, and it needs no closing.

        It reads from the engine's leader, and then also sees every batch that this store has applied, or has read
        from there. With `nearest` it may read from any replica that has reached `position`. It may see batches that
        are not yet durable.
        """

    @abstractmethod
    async def apply(self, batch: Batch, swap: Swap) -> Position:
        """Write the batch and the swap, all or nothing, and return once they are durable.

        Raises Conflict, Uncertain or StorageError. A process that is paused inside this call must not keep
        another from swapping the same row for more than a moment. Batches that share no key, their swaps' included,
        do not wait for each other.
        """

    @abstractmethod
    async def close(self) -> None: ...
