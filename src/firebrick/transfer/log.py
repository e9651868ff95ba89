"""LevelDB's log format, in which Google's exports keep their records.

A file is a run of 32 KiB blocks. A record is cut into fragments so that none crosses a block's edge, and each fragment
has a header: a checksum, a length, and whether it is the whole record or its first, a middle or its last part. The
end of a block may be padded with zeros.
"""

import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import google_crc32c

from firebrick.model.errors import InvalidArgument
from firebrick.model.limits import KIB, MIB

BLOCK_BYTES = 32 * KIB
RECORD_BYTES_MAX = 256 * MIB  # an array repeats its field's name for each element, so a record can dwarf its document

_HEADER = struct.Struct("<IHB")
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4


def _checksum(kind_and_payload: bytes) -> int:
    crc: int = google_crc32c.value(kind_and_payload)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


class Writer:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._room = BLOCK_BYTES

    def write(self, records: Iterable[bytes]) -> None:
        pieces = []
        for record in records:
            start, first, last = 0, True, False
            while not last:
                if self._room < _HEADER.size:
                    pieces.append(bytes(self._room))
                    self._room = BLOCK_BYTES
                payload = record[start : start + self._room - _HEADER.size]
                start += len(payload)
                last = start == len(record)
                kind = (_WHOLE if last else _FIRST) if first else (_LAST if last else _MIDDLE)
                pieces += (_HEADER.pack(_checksum(bytes((kind,)) + payload), len(payload), kind), payload)
                self._room -= _HEADER.size + len(payload)
                first = False
        self._file.write(b"".join(pieces))


def read(path: Path) -> Iterator[tuple[int, bytes]]:
    """Each record, after the offset at which it starts."""
    start, partial = 0, None
    for offset, kind, payload in _fragments(path):
        if (partial is None) != (kind in (_WHOLE, _FIRST)):
            raise damaged(path, offset, "a part of a record is missing")
        if kind == _WHOLE:
            yield offset, payload
            continue
        if partial is None:
            start, partial = offset, bytearray()
        partial += payload
        if len(partial) > RECORD_BYTES_MAX:
            raise damaged(path, start, f"the record is longer than {RECORD_BYTES_MAX} bytes")
        if kind == _LAST:
            yield start, bytes(partial)
            partial = None
    if partial is not None:
        raise damaged(path, start, "the file ends inside a record")


def _fragments(path: Path) -> Iterator[tuple[int, int, bytes]]:
    with path.open("rb") as file:
        for number, block in enumerate(iter(lambda: file.read(BLOCK_BYTES), b"")):
            base, at, padding = number * BLOCK_BYTES, 0, len(block.rstrip(b"\x00"))
            while at < padding:
                if at + _HEADER.size > len(block):
                    raise damaged(path, base + at, "the file ends inside a record")
                checksum, length, kind = _HEADER.unpack_from(block, at)
                end = at + _HEADER.size + length
                if len(block) < end <= BLOCK_BYTES:
                    raise damaged(path, base + at, "the file ends inside a record")
                checked = block[at + _HEADER.size - 1 : end]
                if _checksum(checked) != checksum or not _WHOLE <= kind <= _LAST:
                    raise damaged(path, base + at, "the record fails its checksum")
                yield base + at, kind, checked[1:]
                at = end


def damaged(path: Path, offset: int, problem: str) -> InvalidArgument:
    return InvalidArgument(f"{path}, byte {offset}: {problem}")
