"""Between protobuf `Value` messages and the plain values of `values`."""

import array
from collections.abc import Callable

from firebrick.model import clock, decoding, protos, wire
from firebrick.model.protos import Message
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


def decode(message: Message) -> Value:
    """A value that has been checked before. One that comes from a caller needs `admission` instead."""
    data: bytes = message.SerializeToString()
    return decoding.Decoder(data).value(0, len(data))


def decode_fields(entries: Message) -> Fields:
    """The `fields` of a Document or MapValue."""
    return {name: decode(entries[name]) for name in entries}


def is_special(entries: Message) -> bool:
    """Whether the `fields` of a MapValue stand for a vector or a BSON value."""
    if len(entries) == 2:
        return "__type__" in entries and bool(entries["__type__"].string_value == "__vector__")
    return len(entries) == 1 and next(iter(entries)) in decoding.BSON_READERS


_AS_MAPS: dict[type, Callable[[Value], Fields]] = {
    dict: lambda v: v,
    Vector: lambda v: {"__type__": "__vector__", "value": array.array("d", v.packed).tolist()},
    MinKey: lambda v: {"__min__": None},
    MaxKey: lambda v: {"__max__": None},
    Int32: lambda v: {"__int__": v.number},
    Decimal128: lambda v: {"__decimal128__": v.text},
    BsonBinary: lambda v: {"__binary__": v.data},
    ObjectId: lambda v: {"__oid__": v.hex},
    Regex: lambda v: {"__regex__": {"pattern": v.pattern, "options": v.options}},
    BsonTimestamp: lambda v: {"__request_timestamp__": {"seconds": v.seconds, "increment": v.increment}},
}

_PLAIN_TYPES: dict[type, str] = {
    str: "string_value",
    int: "integer_value",
    float: "double_value",
    bool: "boolean_value",
    bytes: "bytes_value",
}


def encode(value: Value, into: Message | None = None) -> Message:
    """A value as a `Value` message: a new one, or `into`, which must be empty."""
    message = protos.Value() if into is None else into
    kind = type(value)
    if attribute := _PLAIN_TYPES.get(kind):
        setattr(message, attribute, value)
    elif value is None:
        message.null_value = 0
    elif kind is list:
        message.array_value.SetInParent()
        add = message.array_value.values.add
        for element in value:
            encode(element, add())
    elif kind is Timestamp:
        clock.set_proto(message.timestamp_value, value.micros)
    elif kind is Reference:
        message.reference_value = value.name
    elif kind is GeoPoint:
        message.geo_point_value.latitude = value.latitude
        message.geo_point_value.longitude = value.longitude
    else:
        message.map_value.SetInParent()
        encode_fields(_AS_MAPS[kind](value), message.map_value.fields)
    return message


def serialize(value: Value) -> bytes:
    """A value as a serialized `Value` message, in normal form."""
    if type(value) is int and value >= 0:  # most results of transforms, and most derived fields
        return wire.integer(2, value)
    if type(value) is str:
        return wire.field(17, value.encode())
    serialized: bytes = encode(value).SerializeToString(deterministic=True)
    return serialized


def encode_fields(fields: Fields, into: Message) -> None:
    """Fill the `fields` of a Document or MapValue."""
    for name, value in fields.items():
        encode(value, into[name])
