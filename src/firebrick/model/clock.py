"""Times are whole microseconds since 1970 everywhere in Firebrick."""

import time
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:  # commands import this module, and protobuf would slow their --help
    from firebrick.model.protos import Message

SECOND: Final = 1_000_000
FIRST_TIME: Final = -62_135_596_800 * SECOND  # the years 1 to 9999
END_OF_TIME: Final = 253_402_300_800 * SECOND
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def now() -> int:
    return time.time_ns() // 1000


def from_proto(timestamp: "Message") -> int:
    """A protobuf Timestamp, rounded down."""
    micros: int = timestamp.seconds * SECOND + timestamp.nanos // 1000
    return micros


def set_proto(timestamp: "Message", micros: int) -> None:
    timestamp.seconds, rest = divmod(micros, SECOND)
    timestamp.nanos = rest * 1000


def to_datetime(micros: int) -> datetime:
    return _EPOCH + timedelta(microseconds=micros)


def from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)


def rfc3339(micros: int) -> str:
    return to_datetime(micros).isoformat().replace("+00:00", "Z")
