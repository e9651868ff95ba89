"""The stream in which a server hands out its data. A backup file is the same stream, compressed.

    Header, then for each database a Definition and its Pages, perhaps Users and Keys, and End

Each frame is MessagePack after its length in four bytes. A stream without its End was cut short.
"""

from collections.abc import Iterator
from typing import IO, TypeAlias

import msgspec
from msgspec import Struct

from firebrick.database.config import Config
from firebrick.model.errors import InvalidArgument
from firebrick.model.limits import MIB

VERSION = 1
FRAME_BYTES_MAX = 256 * MIB  # far above any page, so that a damaged length is noticed before memory is spent on it


class Header(Struct, tag="firebrick"):
    version: int
    time: int  # of the snapshot
    documents: int  # about how many follow


class Definition(Struct, tag="database"):
    database: str
    config: Config


class Page(Struct, tag="page", gc=False):
    database: str
    documents: list[bytes]


class Keys(Struct, tag="keys"):
    """Service-account keys, as the server stores them: the public halves only."""

    keys: dict[str, bytes]


class Users(Struct, tag="users", gc=False):
    """Some of a project's accounts, as the server stores them, less their sessions and codes."""

    database: str  # the project's default one
    accounts: list[bytes]


class Failure(Struct, tag="failure"):
    """Ends a response that had already begun when something went wrong."""

    code: int
    message: str


class End(Struct, tag="end"):
    documents: int


Frame: TypeAlias = Header | Definition | Page | Users | Keys | Failure | End

_decode = msgspec.msgpack.Decoder(Frame).decode


def encode(frame: Frame) -> bytes:
    payload = msgspec.msgpack.encode(frame)
    return len(payload).to_bytes(4) + payload


class Decoder:
    """Finds frames in bytes that arrive in pieces of any size."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Frame]:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= 4:
            end = 4 + int.from_bytes(buffer[:4])
            if end > FRAME_BYTES_MAX:
                raise InvalidArgument("a frame is impossibly long")
            if len(buffer) < end:
                return
            try:
                frame: Frame = _decode(buffer[4:end])
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                raise InvalidArgument(f"a frame is malformed: {error}") from None
            del buffer[:end]
            yield frame


def read(file: IO[bytes]) -> Iterator[Frame]:
    decoder = Decoder()
    while data := file.read(MIB):
        yield from decoder.feed(data)
