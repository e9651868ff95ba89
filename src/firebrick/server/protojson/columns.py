"""From serialized responses to JSON, a whole batch of documents at a time.

Visiting a value from Python costs about a microsecond, so values are not visited. Protobuf's parser sorts them instead.
Serialized messages can be joined, and a field that is declared `repeated` collects its every occurrence. So parsing all
the values of a batch as one message, with every alternative of `Value` repeated, gives a column for each type:

    values     "a"  1  "b"  true  2
    columns    string_value: ["a", "b"]    integer_value: [1, 2]    boolean_value: [true]

Each column is converted at once. The first byte of a serialized value is its type's tag, which says from which column
to take the next result. Maps and arrays are columns too, whose elements are the next level's batch.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, repeat
from operator import attrgetter, itemgetter
from typing import Any

import msgspec
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from firebrick.model import protos, wire
from firebrick.server.protojson.fields import FLOAT, INT64, TIMESTAMP
from firebrick.server.protojson.writing import element_writer, to_data, write_timestamp

_REMEMBERED_BYTES = 64  # enough for a read time or a list of target ids
_DOCUMENT = protos.Document.DESCRIPTOR
_VALUE_FIELDS = protos.Value.DESCRIPTOR.fields
_Timestamp = message_factory.GetMessageClass(protos.POOL.FindMessageTypeByName(TIMESTAMP))

_encode = msgspec.json.Encoder().encode
_first_byte = itemgetter(slice(1))


def dumps(kind: Any, serialized: bytes) -> bytes:
    """The JSON for a serialized message of the class `kind`."""
    return _encode(_messages(kind.DESCRIPTOR, [serialized])[0])


def dumps_each(kind: Any, messages: list[bytes]) -> list[bytes]:
    return list(map(_encode, _messages(kind.DESCRIPTOR, messages)))


def dumps_all(kind: Any, messages: list[bytes]) -> bytes:
    """The JSON for several messages, with commas between them."""
    return _encode(_messages(kind.DESCRIPTOR, messages))[1:-1]


def _flat_classes() -> list[Any]:
    """Views of the same bytes as Value, Document, MapValue and ArrayValue, which stop at the values inside."""
    file = descriptor_pb2.FileDescriptorProto(name="flat.proto", syntax="proto3")
    many: Any = {"label": "LABEL_REPEATED"}
    columns = file.message_type.add(name="Columns")
    for field in _VALUE_FIELDS:
        kind = "TYPE_BYTES" if field.message_type else "TYPE_INT32" if field.enum_type else field.type
        columns.field.add(name=field.name, number=field.number, type=kind, **many)
    entries = file.message_type.add(name="Entries")  # the entries of a map, merged into one
    entries.field.add(name="names", number=1, type="TYPE_STRING", **many)
    entries.field.add(name="values", number=2, type="TYPE_BYTES", **many)
    document = file.message_type.add(name="Document")
    document.field.add(name="name", number=1, type="TYPE_STRING")
    document.field.add(name="fields", number=2, type_name="Entries")
    document.field.add(name="create_time", number=3, type="TYPE_BYTES", **many)
    document.field.add(name="update_time", number=4, type="TYPE_BYTES", **many)
    file.message_type.add(name="Map").field.add(name="fields", number=1, type_name="Entries")
    file.message_type.add(name="Array").field.add(name="values", number=1, type="TYPE_BYTES", **many)
    types = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString()).message_types_by_name
    return [message_factory.GetMessageClass(types[name]) for name in ("Columns", "Document", "Map", "Array")]


_Columns, _FlatDocument, _FlatMap, _FlatArray = _flat_classes()


# Responses


def _messages(descriptor: Any, messages: list[bytes]) -> list[Any]:
    """The documents with which messages begin are cut off and converted together. What remains seldom varies."""
    if descriptor is _DOCUMENT:
        return _documents(messages)
    if not (field := _carrier(descriptor)):
        return [_visit(descriptor, message) for message in messages]
    tag, name = wire.field(field.number, b"")[0], field.json_name
    carried: list[bytes] = []
    shapes = []
    for message in messages:
        before, at = len(carried), 0
        while at < len(message) and message[at] == tag:
            size, at = _varint(message, at + 1)
            carried.append(message[at : (at := at + size)])
        shapes.append((len(carried) - before, _visit(descriptor, message[at:])))
    converted = iter(_messages(field.message_type, carried))
    if field.is_repeated:
        return [{**rest, name: [*islice(converted, n), *rest.get(name, ())]} if n else rest for n, rest in shapes]
    return [{name: next(converted), **rest} if n else rest for n, rest in shapes]


@functools.cache
def _carrier(descriptor: Any) -> Any:
    """The field of a response that holds its documents, or the change that holds one."""
    holders = (_DOCUMENT, protos.DocumentChange.DESCRIPTOR)
    return next((field for field in descriptor.fields if field.message_type in holders and field.number < 16), None)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while (byte := data[at]) > 127:
        number, shift, at = number | (byte & 127) << shift, shift + 7, at + 1
    return number | byte << shift, at + 1


def _visit(descriptor: Any, message: bytes) -> Any:
    return (_remembered if len(message) < _REMEMBERED_BYTES else _remembered.__wrapped__)(descriptor, message)


@functools.lru_cache(maxsize=256)
def _remembered(descriptor: Any, message: bytes) -> Any:
    return to_data(message_factory.GetMessageClass(descriptor).FromString(message))


# Documents and values


def _documents(messages: list[bytes]) -> list[Any]:
    documents = list(map(_FlatDocument.FromString, messages))
    converted = []
    for document, fields in zip(documents, _fields(documents), strict=True):
        data: dict[str, Any] = {"name": name} if (name := document.name) else {}
        if fields:
            data["fields"] = fields
        if times := document.create_time:
            data["createTime"] = _recent_timestamp(times[0])
        if times := document.update_time:
            data["updateTime"] = _recent_timestamp(times[0])
        converted.append(data)
    return converted


def _fields(holders: Iterable[Any]) -> list[dict[str, Any]]:
    entries = list(map(attrgetter("fields"), holders))
    values = _values(list(chain.from_iterable([entry.values[:] for entry in entries])))
    return [dict(zip(entry.names[:], values, strict=False)) for entry in entries]


def _maps(messages: list[bytes]) -> list[Any]:
    return [{"fields": fields} if fields else {} for fields in _fields(map(_FlatMap.FromString, messages))]


def _arrays(messages: list[bytes]) -> list[Any]:
    arrays = [array.values[:] for array in map(_FlatArray.FromString, messages)]
    values = _values(list(chain.from_iterable(arrays)))
    return [{"values": list(islice(values, len(array)))} if array else {} for array in arrays]


def _values(messages: list[bytes]) -> Iterator[Any]:
    columns: dict[bytes, Iterator[Any]] = {b"": repeat({})}
    for field, column in _Columns.FromString(b"".join(messages)).ListFields():
        tag, wrap, convert = _ALTERNATIVES[field.number]
        columns[tag] = map(wrap, convert(column[:]))
    return map(next, map(columns.__getitem__, map(_first_byte, messages)))


def _timestamp(message: bytes) -> str:
    return write_timestamp(_Timestamp.FromString(message))


_recent_timestamp = functools.lru_cache(maxsize=1024)(_timestamp)


def _column_converter(field: Any) -> Callable[[list[Any]], Iterable[Any]]:
    write = element_writer(field)
    if field.name in ("map_value", "array_value"):
        return _maps if field.name == "map_value" else _arrays
    if field.name == "timestamp_value":
        return functools.partial(map, _timestamp)
    if field.message_type:
        parse = message_factory.GetMessageClass(field.message_type).FromString
        return lambda column: map(write, map(parse, column))
    if field.cpp_type in FLOAT:
        return lambda column: column if math.isfinite(sum(column)) else map(write, column)
    return functools.partial(map, write) if field.enum_type or field.cpp_type in INT64 else iter


def _tag(field: Any) -> bytes:
    """The first byte of a serialized Value that has this field set."""
    value = protos.Value(**{field.name: {} if field.message_type else field.default_value})
    return bytes(value.SerializeToString()[:1])


_ALTERNATIVES = {
    field.number: (_tag(field), msgspec.defstruct(field.name, [field.json_name], gc=False), _column_converter(field))
    for field in _VALUE_FIELDS
}
assert len({tag for tag, _, _ in _ALTERNATIVES.values()}) == len(_ALTERNATIVES), "first bytes must tell types apart"
