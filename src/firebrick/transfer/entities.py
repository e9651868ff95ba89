"""Between Firestore's documents and the Datastore entities that Google's exports hold.

An entity has a key and a flat list of properties. A property has a name, a value of one of a few kinds, and a
*meaning* that refines the kind:

    null, boolean, integer, double, string    as they are
    timestamp                                 an integer of microseconds, meaning 7
    geopoint, reference                       proto2 groups
    bytes                                     a string, meaning 14 (or 16)
    map                                       a string that holds an entity with an empty key, meaning 19
    array                                     one property per element, each marked `multiple`
    empty array                               a null, meaning 24
    vector                                    like an array of doubles, meaning 31

That leaves no room for an array or vector directly inside an array. We write the first as the map `{__array__: [...]}`
and the second as the map that it is on the wire, as we do BSON values. No user's map can have such reserved names.

The simple kinds are encoded alike in both formats but for their tag, so we translate serialized values by swapping
tags, which is several times faster than building messages.
"""

import functools
import struct
from collections.abc import Iterable
from typing import Final

from librt.strings import BytesWriter
from mypy_extensions import i64

from firebrick.model import codec, decoding, limits, order, paths, protos
from firebrick.model.decoding import DOCUMENT_ENTRY, MAP_ENTRY
from firebrick.model.errors import InvalidArgument, excerpt
from firebrick.model.protos import Message
from firebrick.model.values import GeoPoint, Reference, Timestamp, Vector
from firebrick.model.wire import field, integer, varint
from firebrick.transfer import schema

_TIMESTAMP: Final = 7
_GEOPOINT: Final = 9
_BLOB: Final = 14
_BYTE_STRING: Final = 16
_MAP: Final = 19
_EMPTY_ARRAY: Final = 24
_VECTOR: Final = 31
_NESTED_ARRAY = b"__array__"

# The tags of the kinds of a Firestore `Value`.
_V_BOOLEAN, _V_INTEGER, _V_DOUBLE, _V_MAP, _V_ARRAY = b"\x08", b"\x10", b"\x19", b"\x32", b"\x4a"
_V_STRING, _V_BYTES, _V_NULL = b"\x8a\x01", b"\x92\x01", b"\x58\x00"
# The tags of the kinds of a `PropertyValue`.
_P_INTEGER, _P_BOOLEAN, _P_STRING, _P_DOUBLE = b"\x08", b"\x10", b"\x1a", b"\x21"

_TO_VALUE: Final = {
    _P_INTEGER: _V_INTEGER,
    _P_BOOLEAN: _V_BOOLEAN,
    _P_STRING: _V_STRING,
    _P_DOUBLE: _V_DOUBLE,
    b"": _V_NULL,
}
_V_TAGS: Final = [_TO_VALUE.get(bytes([tag]), b"") for tag in range(256)]
_TO_PROPERTY = {_V_INTEGER: _P_INTEGER, _V_BOOLEAN: _P_BOOLEAN, _V_DOUBLE: _P_DOUBLE}

_VECTOR_TYPE = field(1, field(1, b"__type__") + field(2, field(17, b"__vector__")))
_EMPTY_KEY, _EMPTY_GROUP = field(13, field(13, b"") + field(14, b"")), field(16, b"")
_DEPTH_MAX = 2 * limits.NESTING_DEPTH  # only keeps the stack short: the real limit is checked on the document


def to_document(record: bytes) -> bytes:
    """An entity as a serialized `Document`, which is yet to be checked against Firestore's limits."""
    entity = schema.Entity.FromString(record)
    key = entity.key
    return field(1, _name(key, key.path.steps)) + _entries(DOCUMENT_ENTRY, _values(entity, 0))


def _name(key: Message, steps: Iterable[Message]) -> bytes:
    if key.namespace:
        raise InvalidArgument(f"The key is in the Datastore namespace {key.namespace!r}; Firestore has no namespaces.")
    segments = [b"projects", key.app.rpartition(b"~")[2], b"databases", key.database or b"(default)", b"documents"]
    for step in steps:
        segments += (step.collection, step.name or b"__id%d__" % step.number)
    name = b"/".join(segments)
    if name.count(b"/") >= len(segments):
        raise InvalidArgument(f"An id in {excerpt(name.decode(errors='replace'))} holds '/'.")
    return name


def _entries(tag: i64, values: dict[bytes, bytes]) -> bytes:
    out = BytesWriter()
    for name, value in values.items():
        out.append(int(tag))
        _write_size(out, 2 + _size_bytes(len(name)) + len(name) + _size_bytes(len(value)) + len(value))
        out.append(0x0A)
        _write_size(out, len(name))
        out.write(name)
        out.append(0x12)
        _write_size(out, len(value))
        out.write(value)
    return out.getvalue()


def _size_bytes(size: i64) -> i64:
    return 1 if size < 0x80 else len(varint(size))


def _write_size(out: BytesWriter, size: i64) -> None:
    if size < 0x80:
        out.append(int(size))
    else:
        out.write(varint(size))


def _values(entity: Message, depth: int) -> dict[bytes, bytes]:
    """An entity's properties as serialized `Value` messages, by name."""
    values: dict[bytes, bytes] = {}
    arrays: dict[bytes, list[bytes]] = {}
    vectors: set[bytes] = set()
    items: list[bytes] = entity.indexed[:] + entity.unindexed[:]
    for item in items:
        meaning, name, multiple, holder, at = _parse_property(item)
        value = _simple_value(holder, at, meaning) or _value(holder[at:], meaning, depth)
        if not multiple:
            values[name] = value
            continue
        if name not in arrays:
            arrays[name] = []
        arrays[name].append(field(1, value))
        if meaning == _VECTOR:
            vectors.add(name)
    for name, elements in arrays.items():
        array = field(9, b"".join(elements))
        values[name] = field(6, _VECTOR_TYPE + _entries(MAP_ENTRY, {b"value": array})) if name in vectors else array
    return values


def _parse_property(item: bytes) -> tuple[i64, bytes, bool, bytes, i64]:
    """Its meaning, name and `multiple`, and some bytes that are its value from an offset on.

    Most have those in that order, and need no message.
    """
    size: i64 = len(item)
    if size >= 6:
        at: i64 = 2 if item[0] == 0x08 and item[1] < 0x80 else 0
        end: i64 = at + 2 + item[at + 1]
        is_named = item[at] == 0x1A and item[at + 1] < 0x80 and end + 4 <= size and item[end] == 0x20
        if is_named and item[end + 1] < 2 and item[end + 2] == 0x2A and (start := _payload_at(item, end + 3)):
            return item[1] if at else 0, item[at + 2 : end], item[end + 1] == 1, item, start
    parsed = schema.Property.FromString(item)
    return parsed.meaning, parsed.name, parsed.multiple, parsed.value, 0


def _payload_at(data: bytes, at: i64) -> i64:
    """Where the payload begins whose length is at `at`, if it is under 16 KiB and ends the data; or else 0."""
    low: i64 = data[at]
    if low < 0x80:
        return at + 1 if at + 1 + low == len(data) else 0
    high: i64 = data[at + 1] if at + 1 < len(data) else 0x80
    return at + 2 if high < 0x80 and at + 2 + (high << 7 | low & 0x7F) == len(data) else 0


def _simple_value(data: bytes, at: i64, meaning: i64) -> bytes:
    """The `PropertyValue` from `at` on as a `Value`, if it needs no message; or else nothing."""
    kind: i64 = data[at] if at < len(data) else 0
    if meaning == 0 and at == len(data):
        return _V_NULL
    if (meaning == 0 or meaning == _VECTOR) and (tag := _V_TAGS[kind]):
        return tag + data[at + 1 :]
    is_time = meaning == _TIMESTAMP and kind == 0x08 and 1 < len(data) - at < 11 and data[-1] < 0x80  # since 1970
    if is_time and decoding.past_varint(data, at + 1) == len(data):
        return _timestamp(decoding.signed(data, at + 1, len(data)))
    return b""


def _timestamp(micros: i64) -> bytes:
    """Zeros are left out, as in the normal form."""
    seconds, nanos = int(micros // 1_000_000), micros % 1_000_000 * 1000
    whole = integer(1, seconds if seconds > 0 else seconds % 2**64) if seconds else b""
    return field(10, whole + integer(2, nanos) if nanos else whole)


def _value(raw: bytes, meaning: i64, depth: int) -> bytes:
    kind, parsed = raw[:1], schema.PropertyValue.FromString(raw)
    if meaning == _EMPTY_ARRAY:
        return field(9, b"")
    if meaning == _MAP and kind == _P_STRING:
        if depth > _DEPTH_MAX:
            raise InvalidArgument(f"Maps are nested more than {limits.NESTING_DEPTH} levels deep.")
        values = _values(schema.Entity.FromString(parsed.text), depth + 1)
        is_array = len(values) == 1 and _NESTED_ARRAY in values
        return values[_NESTED_ARRAY] if is_array else field(6, _entries(MAP_ENTRY, values))
    if meaning == _TIMESTAMP and kind == _P_INTEGER:
        return _timestamp(parsed.number)
    if (meaning == _BLOB or meaning == _BYTE_STRING) and kind == _P_STRING:  # noqa: SIM109 (this is hot)
        return _V_BYTES + raw[1:]
    if kind in _TO_VALUE:  # other meanings, such as "long text", change nothing for Firestore
        return _TO_VALUE[kind] + raw[1:]
    if parsed.HasField("point"):
        return field(8, struct.pack("<BdBd", 0x09, parsed.point.latitude, 0x11, parsed.point.longitude))
    if parsed.HasField("reference"):
        return field(5, _name(parsed.reference, parsed.reference.steps))
    raise InvalidArgument("A property holds a kind of value that Firestore does not have.")


def from_document(document: bytes) -> bytes:
    """A serialized `Document` as an entity."""
    parsed = schema.RawDocument.FromString(document)
    key = schema.Key()
    steps = key.path.steps
    _fill_key(key, steps, parsed.name)
    root = schema.Path(steps=steps[:1])
    return field(13, key.SerializeToString()) + _properties(parsed.entries) + field(16, root.SerializeToString())


def _fill_key(key: Message, steps: Message, name: str) -> None:
    _, project, _, database, _, *segments = name.split("/")
    key.app = f"dev~{project}".encode()
    if database != paths.DEFAULT_DATABASE:
        key.database = database.encode()
    for collection, document in zip(segments[::2], segments[1::2], strict=True):
        number = order.numeric_id(document)
        if number and document == f"__id{number}__":
            steps.add(collection=collection.encode(), number=number)
        else:
            steps.add(collection=collection.encode(), name=document.encode())


def _properties(entries: Iterable[Message]) -> bytes:
    return b"".join([_field_properties(entry.name, entry.value) for entry in entries])


def _field_properties(name: bytes, value: bytes) -> bytes:
    kind = value[:1]
    if kind == _V_ARRAY:
        if elements := schema.RawValue.FromString(value).array.values:
            return b"".join([_property(name, True, element) for element in elements])
        return field(14, _property_start(name, False, _EMPTY_ARRAY) + b"\x00")
    if kind == _V_MAP and b"__vector__" in value:
        vector = codec.decode(protos.Value.FromString(value))
        if type(vector) is Vector:
            before = field(15, _property_start(name, True, _VECTOR) + b"\x09" + _P_DOUBLE + bytes(8))[:-8]
            return b"".join([before + vector.packed[at : at + 8] for at in range(0, len(vector.packed), 8)])
    return _property(name, False, value)


def _property(name: bytes, multiple: bool, value: bytes) -> bytes:
    if value[:2] == _V_STRING:
        meaning, raw = 0, _P_STRING + value[2:]
    elif tag := _TO_PROPERTY.get(value[:1]):
        meaning, raw = 0, tag + value[1:]
    else:
        meaning, raw = _property_value(value)
    return field(15, _property_start(name, multiple, meaning) + varint(len(raw)) + raw)


@functools.lru_cache(maxsize=4096)
def _property_start(name: bytes, multiple: bool, meaning: int) -> bytes:
    """A property up to the length of its value."""
    return (integer(1, meaning) if meaning else b"") + field(3, name) + integer(4, multiple) + b"\x2a"


def _property_value(value: bytes) -> tuple[int, bytes]:
    if value[:1] == _V_MAP:
        return _MAP, field(3, _EMPTY_KEY + _properties(schema.RawValue.FromString(value).map.entries) + _EMPTY_GROUP)
    if value[:1] == _V_ARRAY:
        return _MAP, field(3, _EMPTY_KEY + _field_properties(_NESTED_ARRAY, value) + _EMPTY_GROUP)
    result = schema.PropertyValue()
    match codec.decode(protos.Value.FromString(value)):
        case Timestamp(micros):
            return _TIMESTAMP, integer(1, micros % 2**64)
        case bytes(data):
            return _BLOB, field(3, data)
        case GeoPoint(latitude, longitude):
            result.point.latitude, result.point.longitude = latitude, longitude
            return _GEOPOINT, result.SerializeToString()
        case Reference(name):
            _fill_key(result.reference, result.reference.steps, name)
            return 0, result.SerializeToString()
        case other:
            assert other is None
            return 0, b""
