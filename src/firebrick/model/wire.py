"""Just enough of protobuf's wire format to splice stored bytes into a response without parsing them.

Concatenating serialized fields gives a valid message, so `field(1, document) + timestamp(3, read_time)` is a
RunQueryResponse.
"""

import functools

_SHORT_VARINTS = [bytes([n]) if n < 0x80 else bytes([n & 0x7F | 0x80, n >> 7]) for n in range(1 << 14)]
_CONTINUED = [bytes([n & 0x7F | 0x80, n >> 7 | 0x80]) for n in range(1 << 14)]  # 14 bits, with more to follow


def varint(number: int) -> bytes:
    """A number that is not negative, seven bits to a byte."""
    if number < 1 << 14:
        return _SHORT_VARINTS[number]
    digits = bytearray()
    while number >= 0x80:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    digits.append(number)
    return bytes(digits)


def field(number: int, payload: bytes) -> bytes:
    """A string, bytes or message field."""
    return _SHORT_VARINTS[number << 3 | 2] + varint(len(payload)) + payload


def fields(number: int, payloads: list[bytes], suffix: bytes = b"") -> list[bytes]:
    """`field(number, payload) + suffix` for each payload."""
    tag, short, join = _SHORT_VARINTS[number << 3 | 2], _SHORT_VARINTS, b"".join
    return [join((tag, short[size] if (size := len(p)) < 1 << 14 else varint(size), p, suffix)) for p in payloads]


def integer(number: int, value: int) -> bytes:
    """An integer, enum or boolean field that is not negative."""
    return _SHORT_VARINTS[number << 3] + varint(value)


@functools.lru_cache(maxsize=256)
def _timestamp_start(number: int, seconds: int) -> bytes:
    return field(number, integer(1, seconds) + b"\x10" + bytes(5))[:-5]


def timestamp(number: int, micros: int) -> bytes:
    """A Timestamp field, for a time since 1970. Its nanos always take five bytes, which parsers allow."""
    nanos = micros % 1_000_000 * 1000
    start = _timestamp_start(number, micros // 1_000_000)
    return b"%b%b%b%c" % (start, _CONTINUED[nanos & 0x3FFF], _CONTINUED[nanos >> 14 & 0x3FFF], nanos >> 28)
