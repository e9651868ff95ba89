"""From any message to the dicts and lists of its JSON. Each field gets a small function, made once."""

import functools
import math
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, TypeAlias

from google.protobuf import json_format

from firebrick.model import protos
from firebrick.model.protos import Message
from firebrick.server.protojson.fields import FLOAT, INT64, NULL, TIMESTAMP, is_map

_EPOCH = datetime(1970, 1, 1)

_Writer: TypeAlias = Callable[[Any], Any]


def to_data(message: Message) -> Any:
    """A message as dicts and lists, for msgspec to encode. Enums are names, and 64-bit integers strings."""
    return _message_writer(message.DESCRIPTOR)(message)


@functools.cache
def _message_writer(descriptor: Any) -> _Writer:
    if descriptor.full_name == TIMESTAMP:
        return write_timestamp
    if descriptor.file.package == "google.protobuf":
        return functools.partial(json_format.MessageToDict, descriptor_pool=protos.POOL)

    def write(message: Message) -> dict[str, Any]:
        data = {}
        for field, value in message.ListFields():
            name, writer = _field_writer(field)
            data[name] = writer(value)
        return data

    return write


@functools.cache
def _field_writer(field: Any) -> tuple[str, _Writer]:
    if is_map(field):
        entry = element_writer(field.message_type.fields_by_name["value"])
        return field.json_name, lambda entries: {key: entry(entries[key]) for key in entries}
    element = element_writer(field)
    return field.json_name, (lambda values: list(map(element, values))) if field.is_repeated else element


def element_writer(field: Any) -> _Writer:
    if field.message_type:
        return _message_writer(field.message_type)
    if field.enum_type:
        names = {v.number: None if field.enum_type.full_name == NULL else v.name for v in field.enum_type.values}
        return lambda number: names.get(number, number)
    if field.cpp_type in FLOAT:
        return _write_double
    return str if field.cpp_type in INT64 else lambda value: value  # msgspec writes bytes as base64


def _write_double(number: float) -> float | str:
    return number if math.isfinite(number) else "NaN" if number != number else "Infinity" if number > 0 else "-Infinity"


def write_timestamp(timestamp: Message) -> str:
    nanos = timestamp.nanos
    if nanos % 1000:
        return f"{(_EPOCH + timedelta(0, timestamp.seconds)).isoformat()}.{nanos:09}Z"
    text = (_EPOCH + timedelta(0, timestamp.seconds, nanos // 1000)).isoformat()
    return (text.removesuffix("000") if nanos else text) + "Z"
