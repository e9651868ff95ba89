"""Sizes as Firestore counts them for its limits."""

from collections.abc import Callable

from firebrick.model import paths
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

_FIXED: dict[type, int] = {
    **dict.fromkeys((type(None), bool, MinKey, MaxKey), 1),
    **dict.fromkeys((int, float, Timestamp, BsonTimestamp), 8),
    **dict.fromkeys((GeoPoint, Decimal128), 16),
    Int32: 4,
    ObjectId: 12,
}

_VARYING: dict[type, Callable[[Value], int]] = {
    str: lambda v: len(v.encode()) + 1,
    bytes: len,
    list: lambda v: sum(map(value_size, v)),
    dict: lambda v: sum(len(name.encode()) + 1 + value_size(part) for name, part in v.items()),
    Reference: lambda v: paths.name_size(v.name.split("/", 5)[-1]),
    Vector: lambda v: len(v.packed),
    BsonBinary: lambda v: len(v.data),
    Regex: lambda v: value_size(v.pattern) + value_size(v.options),
}


def value_size(value: Value) -> int:
    kind = type(value)
    return _FIXED.get(kind) or _VARYING[kind](value)


def document_size(path: str, fields: Fields) -> int:
    return paths.name_size(path) + value_size(fields) + 32
