"""Just enough of protobuf's wire format to splice stored bytes into a response without parsing them.

Concatenating serialized fields gives a valid message, so `field(1, document) + timestamp(3, read_time)` is a
RunQueryResponse.
"""

from typing import Final

from librt.strings import BytesWriter, write_u32_le
from mypy_extensions import i64

_SHORT_VARINTS: Final = [bytes([n]) if n < 0x80 else bytes([n & 0x7F | 0x80, n >> 7]) for n in range(1 << 14)]


def varint(number: int) -> bytes:
    """A number that is not negative, seven bits to a byte."""
    if number < 1 << 14:
        return _SHORT_VARINTS[number]
    start = b""
    while number >= 1 << 14:
        start += (number & 0x7F | 0x80).to_bytes(1, "big")
        number >>= 7
    return start + _SHORT_VARINTS[number]


def field(number: i64, payload: bytes) -> bytes:
    """A string, bytes or message field."""
    return b"%b%b%b" % (_SHORT_VARINTS[number << 3 | 2], varint(len(payload)), payload)


def fields(number: i64, payloads: list[bytes], suffix: bytes = b"") -> list[bytes]:
    """`field(number, payload) + suffix` for each payload."""
    tag, short = _SHORT_VARINTS[number << 3 | 2], _SHORT_VARINTS
    return [b"%b%b%b%b" % (tag, short[len(p)] if len(p) < 1 << 14 else varint(len(p)), p, suffix) for p in payloads]


def has_more_fields(message: bytes, count: int) -> bool:
    """Whether a serialized message has more than so many fields. One that is malformed may get either answer."""
    at = 0
    while at < len(message) and count >= 0:
        tag, at = _read_varint(message, at)
        kind = tag & 7
        if kind == 0 or kind == 2:
            number, at = _read_varint(message, at)
            at += number if kind == 2 else 0
        else:
            at += 8 if kind == 1 else 4 if kind == 5 else 0
        count -= 1
    return count < 0


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while at < len(data) and shift < 70:
        byte = data[at]
        number, at, shift = number | (byte & 0x7F) << shift, at + 1, shift + 7
        if byte < 0x80:
            break
    return number, at


def integer(number: int, value: int) -> bytes:
    """An integer, enum or boolean field that is not negative."""
    return _SHORT_VARINTS[number << 3] + varint(value)


def timestamp(number: i64, micros: i64) -> bytes:
    """A Timestamp field, for a time since 1970."""
    out = BytesWriter()
    write_timestamp(out, number, micros)
    return out.getvalue()


def write_timestamp(out: BytesWriter, number: i64, micros: i64) -> None:
    """Its nanos always take five bytes, which parsers allow."""
    seconds, n = micros // 1_000_000, micros % 1_000_000 * 1000
    out.write(_SHORT_VARINTS[number << 3 | 2])
    start = len(out)
    out.write(b"\x00\x08")
    while seconds >= 0x80:
        out.append(int(seconds & 0x7F | 0x80))
        seconds >>= 7
    out.append(int(seconds))
    out.append(0x10)
    write_u32_le(out, int(n & 0x7F | (n & 0x3F80) << 1 | (n & 0x1FC000) << 2 | (n & 0xFE00000) << 3 | 0x80808080))
    out.append(int(n >> 28))
    out[start] = int(len(out) - start - 1)
