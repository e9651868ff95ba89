"""What a writer and a sequencer's office say to each other. `office` explains it."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct, msgpack

from firebrick.storage.contract import Position, Swap


class Touch(Struct, array_like=True, gc=False):
    """The keys of one prepared commit: of documents and of hidden rows. A document's key stands for its index rows."""

    since: int  # a closed time that its reader had reached. It was prepared under the Config of that time.
    writes: list[bytes]  # each counts as read too
    reads: list[bytes]


class Ask(Struct, array_like=True, tag=0):
    """For a ticket. The answer is a `Grant`."""

    declarations: bytes  # see `Terms`
    request_time: int  # the latest of its commits', which must not be after their commit times
    touches: list[Touch]


class Working(Struct, array_like=True, tag=1):
    """A ticket's batch is slow, but its writer is alive. The answer is a `Closed`, at once."""

    first: int  # 0 for no ticket, to time the round trip


class Report(Struct, array_like=True, tag=2):
    """A writer has done with a ticket. The answer is a `Closed` past it, which any later sequencer can give too."""

    first: int
    last: int
    position: bytes | None  # at which its batch is durable. Without one, the ticket is fenced.


class Closed(Struct, frozen=True, array_like=True):
    """A closed time for a writer to prepare its next commits at, and what else it should know of the sequencer."""

    time: int = 0
    position: bytes = b""
    configured: int = 0  # the Config did not change between this time and that one
    now: int = 0  # by the sequencer's clock
    epoch: int = 0
    is_busy: bool = False  # it could not well take all the other servers' writes, were they forwarded


class Grant(Struct, array_like=True):
    closed: Closed
    refused: list[int] | None = None  # positions in the `Ask`; None if no tickets are being given just now
    first: int = 0  # a commit's time is this plus its position
    swap: Swap | None = None  # of a slot, for the batch to make; None if every commit is refused


class Terms(NamedTuple):
    """What derived fields require of commits that are prepared elsewhere."""

    declarations: bytes = b""  # names them all. A writer must have the same as its sequencer.
    is_barred: Callable[[str], bool] | None = None  # the paths whose commits only the sequencer can make just now


encode = msgpack.encode
decode_request = msgpack.Decoder(Ask | Working | Report).decode
decode_grant = msgpack.Decoder(Grant).decode
decode_closed = msgpack.Decoder(Closed).decode


def pack(position: Position) -> bytes:
    """It may be too large for a message's integers. `int.from_bytes` reads it back."""
    return position.to_bytes((position.bit_length() + 7) // 8)
