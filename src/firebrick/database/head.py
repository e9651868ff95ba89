"""The one row of a database that each of its sequencer's batches swaps."""

from collections.abc import Callable

from msgspec import Struct, msgpack

from firebrick.database.layout import Layout
from firebrick.storage.contract import Reader


class Head(Struct, frozen=True, array_like=True):
    """The state of a database's log, and the lease on it."""

    epoch: int = 0  # rises whenever a server starts to sequence
    batch: int = 0
    last: int = 0  # the newest commit time, unless there are slots
    ceiling: int = 0  # no server has closed a later time, or given one to a ticket
    horizon: int = 0  # History and the Changelog are complete only after this time
    configured: int = 0  # when the Config last changed
    holder: bytes = b""  # names the sequencing server
    slots: int = 0  # how many there are. While there are any, other servers apply batches, which leave this row alone.
    closed: int = 0  # a time that was closed before this row was written

    def ends_by(self, time: int) -> bool:
        """Whether it shows that nothing was committed after a time."""
        return self.last <= time and not self.slots

    def encode(self) -> bytes:
        """In a map, which a server of an earlier format cannot decode: it would overlook the slots."""
        return msgpack.encode({0: self})

    @staticmethod
    def decode(row: bytes | None) -> "Head":
        stored = _decode(row) if row else Head()
        return stored[0] if isinstance(stored, dict) else stored

    @staticmethod
    async def read(reader: Reader, layout: Layout) -> "Head":
        return Head.decode(await reader.get(layout.head))


_decode: Callable[[bytes], dict[int, Head] | Head] = msgpack.Decoder(dict[int, Head] | Head).decode
