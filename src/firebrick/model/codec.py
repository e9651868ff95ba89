"""Between protobuf `Value` messages and the plain values of `values`."""

import array
import re
from collections.abc import Callable
from decimal import Decimal, InvalidOperation

from firebrick.model import clock, protos
from firebrick.model.errors import InvalidArgument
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

PLAIN_KINDS = frozenset({"string_value", "integer_value", "double_value", "boolean_value", "bytes_value"})
"""The alternatives of `Value` that protobuf already hands over in our form."""

_DOUBLE_HEADER = b"\x0a\x09\x19"  # how each double of a serialized ArrayValue begins


def decode(message: Message) -> Value:
    kind = message.WhichOneof("value_type")
    if kind in PLAIN_KINDS:
        return getattr(message, kind)
    if kind == "timestamp_value":
        return Timestamp(clock.from_proto(message.timestamp_value))
    if kind == "array_value":
        return [decode(element) for element in message.array_value.values]
    if kind == "map_value":
        entries = message.map_value.fields
        return decode_special(entries) or decode_fields(entries)
    if kind == "null_value":
        return None
    if kind == "reference_value":
        return Reference(message.reference_value)
    if kind == "geo_point_value":
        point = message.geo_point_value
        return GeoPoint(point.latitude, point.longitude)
    raise InvalidArgument(f"A {kind} cannot be used as data." if kind else "A value has no type set.")


def decode_fields(entries: Message) -> Fields:
    """The `fields` of a Document or MapValue."""
    return {name: decode(entries[name]) for name in entries}


def decode_special(entries: Message) -> Value | None:
    """The vector or BSON value that a map with reserved keys stands for, or None for an ordinary map."""
    count = len(entries)
    if count == 2 and "__type__" in entries and entries["__type__"].string_value == "__vector__":
        return _decode_vector(entries)
    if count == 1:
        (name,) = entries
        if reader := _BSON_READERS.get(name):
            if value := reader(decode(entries[name])):
                return value
            raise InvalidArgument(f"The {name} value is malformed.")
    return None


def _decode_vector(entries: Message) -> Vector:
    if "value" not in entries or not entries["value"].HasField("array_value"):
        raise InvalidArgument("A vector needs an array of numbers in its 'value' field.")
    elements = entries["value"].array_value
    count = len(elements.values)
    packed = bytearray(elements.SerializeToString())
    # Stripping the headers from the serialized array is 20 times faster than visiting its elements.
    if len(packed) == count * 11 and all(packed[i::11].count(_DOUBLE_HEADER[i]) == count for i in range(3)):
        del packed[::11], packed[::10], packed[::9]
        return Vector(bytes(packed))
    numbers = [decode(element) for element in elements.values]
    if any(type(number) not in (int, float) for number in numbers):
        raise InvalidArgument("A vector may hold only numbers.")
    return Vector.of(numbers)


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


_BSON_READERS: dict[str, Callable[[Value], Value]] = {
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


def encode_fields(fields: Fields, into: Message) -> None:
    """Fill the `fields` of a Document or MapValue."""
    for name, value in fields.items():
        encode(value, into[name])
