"""From serialized protobuf to the plain values of `values`, without making a message of each value on the way.

The bytes must be protobuf's own output with unknown fields discarded, as every stored document is. Then a `Value` is a
single field that runs to the end of its span, and a map entry is always a key and then a value:

    12 <length>   0a <length> key   12 <length>   8a 01 <length> text        one string field of a Document

Offsets are `i64`, which compiles to plain machine arithmetic.
"""

import math
import re
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from typing import Final

from librt.strings import read_f64_le
from mypy_extensions import i64, mypyc_attr

from firebrick.model.errors import InvalidArgument
from firebrick.model.values import (
    BsonBinary,
    BsonTimestamp,
    Decimal128,
    Fields,
    GeoPoint,
    Int32,
    MaxKey,
    MinKey,
    ObjectId,
    Reference,
    Regex,
    Timestamp,
    Value,
    Vector,
)

DOCUMENT_ENTRY: Final = 0x12
MAP_ENTRY: Final = 0x0A
DOUBLE_BYTES: Final = 11  # of an element in an array: 0a 09 19, and the number

# The first byte of each alternative of `Value`.
BOOLEAN: Final = 0x08
INTEGER: Final = 0x10
DOUBLE: Final = 0x19
REFERENCE: Final = 0x2A
MAP: Final = 0x32
GEO_POINT: Final = 0x42
ARRAY: Final = 0x4A
TIMESTAMP: Final = 0x52
NULL: Final = 0x58
STRING: Final = 0x8A
BYTES: Final = 0x92

NOT_DOUBLES: Final = "Vector must only contain values of type 'double'."
_VECTOR_TYPE: Final = b"\x0a\x19\x0a\x08__type__\x12\x0d\x8a\x01\x0a__vector__"


@mypyc_attr(acyclic=True)
class Decoder:
    __slots__ = ("data", "integer_vector", "irregular")

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.irregular = False  # it has met something that may be invalid, or is stored in another form
        self.integer_vector = False  # it has met a vector that holds an integer

    def value(self, at: i64, end: i64) -> Value:
        """The `Value` message in a span."""
        data = self.data
        tag = data[at] if at < end else 0
        if tag == STRING:
            at += 3
            return data[at if data[at - 1] < 0x80 else past_varint(data, at) : end].decode()
        if tag == INTEGER:
            return signed(data, at + 1, end)
        if tag == DOUBLE:
            number = read_f64_le(data, at + 1)
            if number == number:
                return number
            self.irregular = True
            return math.nan
        if tag == BOOLEAN:
            return data[at + 1] != 0
        if tag == BYTES:
            return data[past_varint(data, at + 2) : end]
        if tag == NULL:
            self.irregular |= data[at + 1] != 0
            return None
        if tag == TIMESTAMP:
            return self._timestamp(at + 2, end)
        if tag == ARRAY:
            return self.elements(past_varint(data, at + 1), end)
        if tag == MAP:
            return self._map(past_varint(data, at + 1), end)
        if tag == REFERENCE:
            return Reference(data[past_varint(data, at + 1) : end].decode())
        if tag == GEO_POINT:
            parts = {data[part]: read_f64_le(data, part + 1) for part in range(at + 2, end, 9)}
            return GeoPoint(parts.get(0x09, 0.0), parts.get(0x11, 0.0))
        self.irregular = True
        return None

    def fields(self, at: i64, end: i64, tag: i64) -> Fields:
        """The entries that start at `at`."""
        data = self.data
        fields: Fields = {}
        while at < end and data[at] == tag:
            name, start, at = entry(data, at)
            fields[name.decode()] = self.value(start, at)
        return fields

    def elements(self, at: i64, end: i64) -> list[Value]:
        """The `ArrayValue` message in a span."""
        data = self.data
        elements = []
        while at < end:
            size = data[at + 1]
            start, at = (at + 2, at + 2 + size) if size < 0x80 else span(data, at + 1)
            elements.append(self.value(start, at))
        return elements

    def _timestamp(self, at: i64, end: i64) -> Timestamp:
        data = self.data
        split = past_varint(data, at + 1) if at < end and data[at] == 0x08 else at
        nanos = signed(data, split + 1, end)
        self.irregular |= nanos % 1000 != 0 or not 0 <= nanos < 1_000_000_000
        return Timestamp(int(signed(data, at + 1, split)) * 1_000_000 + int(nanos // 1000))

    def _map(self, at: i64, end: i64) -> Value:
        start, stop = doubles_of_vector(self.data, at, end)
        if start < stop:  # stripping the headers from the whole array is 20 times faster than visiting its elements
            packed = bytearray(self.data[start:stop])
            del packed[::11], packed[::10], packed[::9]
            return Vector(bytes(packed))
        fields = self.fields(at, end, MAP_ENTRY)
        special = _special(fields)
        if type(special) is Vector:
            self.integer_vector |= int in map(type, fields["value"])
        return special or fields


def past_varint(data: bytes, at: i64) -> i64:
    while data[at] >= 0x80:
        at += 1
    return at + 1


def signed(data: bytes, at: i64, end: i64) -> i64:
    """The 64-bit varint that fills a span, or 0 if the span is empty."""
    number: i64 = 0
    if end - at == 10:  # the last byte is the sign
        number, end = -1, end - 1
    while end > at:
        end -= 1
        number = number << 7 | data[end] & 0x7F
    return number


def span(data: bytes, at: i64) -> tuple[i64, i64]:
    """Where the payload lies whose length is at `at`."""
    if data[at] < 0x80:
        return at + 1, at + 1 + data[at]
    start = past_varint(data, at)
    return start, start + signed(data, at, start)


def entry_spans(data: bytes, at: i64) -> tuple[i64, i64, i64, i64]:
    """The spans of the key and the value of the map entry at `at`. The value ends the entry."""
    size = data[at + 1]
    if size < 0x80:  # then so are the lengths within it
        key_end = at + 4 + data[at + 3]
        return at + 4, key_end, key_end + 2, at + 2 + size
    start, end = span(data, at + 1)
    start, key_end = span(data, start + 1)
    return start, key_end, past_varint(data, key_end + 1), end


def entry(data: bytes, at: i64) -> tuple[bytes, i64, i64]:
    """The key of the map entry at `at`, and the span of its value."""
    key_start, key_end, start, end = entry_spans(data, at)
    return data[key_start:key_end], start, end


def find(data: bytes, at: i64, end: i64, tag: i64, key: bytes) -> tuple[i64, i64]:
    """The span of one value among the entries that start at `at`, or (0, 0)."""
    _, start, end = find_entry(data, at, end, tag, key)
    return start, end


def find_entry(data: bytes, at: i64, end: i64, tag: i64, key: bytes) -> tuple[i64, i64, i64]:
    """The same, after where its entry begins."""
    key_size: i64 = len(key)
    while at < end and data[at] == tag:
        size: i64 = data[at + 1]
        if size < 0x80 and data[at + 3] != key_size:
            at += 2 + size
            continue
        key_start, key_end, start, stop = entry_spans(data, at)
        is_alike = key_end - key_start == key_size and (not key_size or data[key_end - 1] == key[key_size - 1])
        if is_alike and data[key_start:key_end] == key:
            return at, start, stop
        at = stop
    return 0, 0, 0


def spans(data: bytes, at: i64, end: i64, tag: i64) -> dict[bytes, tuple[int, int]]:
    """What `find` gives for each key."""
    found = {}
    while at < end and data[at] == tag:
        key, start, at = entry(data, at)
        found[key] = int(start), int(at)
    return found


def past_name(data: bytes, at: i64) -> i64:
    """Where the entries begin of the `Document` message at `at`."""
    return span(data, at + 1)[1] if at < len(data) and data[at] == 0x0A else at


def within_map(data: bytes, at: i64, end: i64) -> tuple[i64, i64]:
    """The span of the entries of a `Value`, which is empty unless that is a map."""
    return (past_varint(data, at + 1), end) if at < end and data[at] == MAP else (end, end)


def doubles_of_vector(data: bytes, at: i64, end: i64) -> tuple[i64, i64]:
    """The span of the elements, if these map entries are a vector and it holds only doubles; or else an empty one."""
    if data[at : min(at + len(_VECTOR_TYPE), end)] == _VECTOR_TYPE:
        at += len(_VECTOR_TYPE)
    elif data[max(end - len(_VECTOR_TYPE), at) : end] == _VECTOR_TYPE:
        end -= len(_VECTOR_TYPE)
    else:
        return 0, 0
    name, start, stop = entry(data, at) if at < end else (b"", 0, 0)
    if name != b"value" or stop != end or start == stop or data[start] != ARRAY:
        return 0, 0
    start = past_varint(data, start + 1)
    count = (end - start) // DOUBLE_BYTES
    regular = start + count * DOUBLE_BYTES == end and data[start + 2 : end : DOUBLE_BYTES].count(DOUBLE) == count
    return (start, end) if regular and data[start + 1 : end : DOUBLE_BYTES].count(9) == count else (0, 0)


def _special(fields: Fields) -> Value:
    """The vector or BSON value that a map with reserved keys stands for, or None for an ordinary map."""
    if len(fields) == 2 and fields.get("__type__") == "__vector__":
        numbers = fields.get("value")
        if type(numbers) is not list:
            raise InvalidArgument("A vector needs an array of numbers in its 'value' field.")
        if any(type(number) not in (int, float) for number in numbers):
            raise InvalidArgument(NOT_DOUBLES)
        return Vector.of(numbers)
    if len(fields) == 1:
        for name, inner in fields.items():
            if reader := BSON_READERS.get(name):
                if value := reader(inner):
                    return value
                raise InvalidArgument(f"The {name} value is malformed.")
    return None


def _decimal128(text: Value) -> Decimal128 | None:
    if type(text) is not str or len(text) > 100 or not text.isascii():
        return None
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    return None if number.is_snan() or not -6176 <= number.adjusted() <= 6144 else Decimal128(text)


def _shaped(value: Value, **types: type) -> bool:
    return type(value) is dict and {name: type(part) for name, part in value.items()} == types


BSON_READERS: Final[dict[str, Callable[[Value], Value]]] = {
    "__min__": lambda v: v is None and MinKey(),
    "__max__": lambda v: v is None and MaxKey(),
    "__int__": lambda v: type(v) is int and -(2**31) <= v < 2**31 and Int32(v),
    "__decimal128__": _decimal128,
    "__binary__": lambda v: type(v) is bytes and v and BsonBinary(v),
    "__oid__": lambda v: type(v) is str and re.fullmatch("[0-9a-fA-F]{24}", v) and ObjectId(v),
    "__regex__": lambda v: _shaped(v, pattern=str, options=str) and Regex(**v),
    "__request_timestamp__": lambda v: (
        _shaped(v, seconds=int, increment=int) and all(0 <= n < 2**32 for n in v.values()) and BsonTimestamp(**v)
    ),
}
