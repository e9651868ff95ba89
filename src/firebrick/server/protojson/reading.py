"""From JSON to a message. Each message type gets a table of small functions, made once."""

import base64
import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import msgspec
from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor as Field

from firebrick.model import protos
from firebrick.model.errors import InvalidArgument, excerpt
from firebrick.model.protos import Message
from firebrick.server.protojson.fields import FLOAT, INT32, INT64, TIMESTAMP, VALUE, is_map

_DEPTH = 100  # the limit of protobuf's binary parser, so that no transport lets a deeper message in

_Reader: TypeAlias = Callable[[Message, Any, int], None]  # the message, the JSON for it or one field, and its depth

_decode = msgspec.json.Decoder().decode


def loads(kind: Any, text: bytes | str) -> Message:
    """A message of the class `kind` from JSON. Raises InvalidArgument."""
    message = kind()
    merge(message, parse(text))
    return message


def parse(text: bytes | str) -> Any:
    try:
        return _decode(text)
    except (ValueError, msgspec.DecodeError) as error:
        raise InvalidArgument(f"Invalid JSON payload received: {error}.") from None
    except RecursionError:
        raise InvalidArgument("Invalid JSON payload received: it is nested too deeply.") from None


class _Invalid(Exception):
    """Collects the names of the fields that it passes on the way out."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path: list[str] = []


def merge(message: Message, data: Any) -> None:
    """Set the fields of a message from parsed JSON. Raises InvalidArgument."""
    try:
        _read_message(message, data, 0)
    except _Invalid as error:
        place = f" at {excerpt('.'.join(reversed(error.path)))}" if error.path else ""
        raise InvalidArgument(f"Invalid JSON payload received{place}: {error.problem}.") from None


def _read_message(message: Message, data: Any, depth: int) -> None:
    if type(data) is not dict:
        raise _Invalid("expected an object")
    if depth > _DEPTH:
        raise _Invalid("it is nested too deeply")
    readers, oneofs = _field_readers(message.DESCRIPTOR)
    message.SetInParent()
    if oneofs and len(data) > 1:
        _check_alternatives(data, oneofs)
    for name, value in data.items():
        if name not in readers:
            raise _Invalid(f"unknown name {excerpt(name)}")
        try:
            if value is not None or name in ("nullValue", "null_value"):
                readers[name](message, value, depth + 1)
        except _Invalid as error:
            error.path.append(name)
            raise
        except (TypeError, ValueError, KeyError, OverflowError, AttributeError, json_format.ParseError):
            raise _Invalid(f"{excerpt(msgspec.json.encode(value).decode(), 60)} is not a valid {name}") from None


def _check_alternatives(data: dict[str, Any], oneofs: dict[str, str]) -> None:
    chosen: dict[str, str] = {}
    for name, value in data.items():
        if name in oneofs and value is not None and chosen.setdefault(oneofs[name], name) != name:
            raise _Invalid(f"{chosen[oneofs[name]]} and {name} exclude each other")


@functools.cache
def _field_readers(descriptor: Any) -> tuple[dict[str, _Reader], dict[str, str]]:
    """The reader of each field, and the oneof of each that has one, under both spellings of its name."""
    spellings = [(name, field) for field in descriptor.fields for name in (field.name, field.json_name)]
    return (
        {name: _field_reader(field) for name, field in spellings},
        {name: field.containing_oneof.name for name, field in spellings if field.containing_oneof},
    )


def _field_reader(field: Any) -> _Reader:
    name = field.name
    if is_map(field):
        return _map_reader(name, field.message_type.fields_by_name["value"])
    if field.message_type is None:
        convert = _scalar_reader(field)
        if field.is_repeated:
            return lambda message, data, depth: getattr(message, name).extend(map(convert, _as_list(data)))
        return lambda message, data, depth: setattr(message, name, convert(data))
    read = _message_reader(field.message_type)
    if not field.is_repeated:
        return lambda message, data, depth: read(getattr(message, name), data, depth)

    def read_each(message: Message, data: Any, depth: int) -> None:
        add = getattr(message, name).add
        for element in _as_list(data):
            read(add(), element, depth)

    return read_each


def _map_reader(name: str, entry: Any) -> _Reader:
    if entry.message_type is None:
        convert = _scalar_reader(entry)
        return lambda message, data, depth: getattr(message, name).update({k: convert(v) for k, v in data.items()})
    read = _message_reader(entry.message_type)

    def read_entries(message: Message, data: Any, depth: int) -> None:
        entries = getattr(message, name)
        for key, value in data.items():
            try:
                read(entries[key], value, depth + 1)
            except _Invalid as error:
                error.path.append(key)
                raise

    return read_entries


def _message_reader(descriptor: Any) -> _Reader:
    if descriptor.full_name == VALUE:
        return _read_value
    return _read_well_known if descriptor.file.package == "google.protobuf" else _read_message


def _read_value(value: Message, data: Any, depth: int) -> None:
    if type(data) is dict and len(data) == 1 and type(text := data.get("stringValue")) is str:
        value.string_value = text
    else:
        _read_message(value, data, depth)


def _read_well_known(message: Message, data: Any, depth: int) -> None:
    if message.DESCRIPTOR.full_name == TIMESTAMP:
        message.FromJsonString(data)
    else:
        json_format.ParseDict(data, message, descriptor_pool=protos.POOL)
    message.SetInParent()


def _scalar_reader(field: Any) -> Callable[[Any], Any]:
    if field.enum_type:
        numbers = {None: 0} | {value.name: value.number for value in field.enum_type.values}
        return lambda data: data if type(data) is int else numbers[data]
    if field.cpp_type in INT64 + INT32:
        return _read_integer
    if field.cpp_type in FLOAT:
        return _read_double
    if field.cpp_type == Field.CPPTYPE_BOOL:
        return _read_boolean
    return _read_bytes if field.type == Field.TYPE_BYTES else lambda data: data


def _read_integer(data: Any) -> int:
    if type(data) is bool or (type(data) is float and not data.is_integer()):
        raise ValueError
    return int(data)


def _read_double(data: Any) -> float:
    if type(data) is bool:
        raise ValueError
    return float(data)


def _read_boolean(data: Any) -> bool:
    return data if type(data) is bool else {"true": True, "false": False}[data]  # as text in a URL's query


def _read_bytes(data: Any) -> bytes:
    return base64.b64decode(data + "=" * (-len(data) % 4), altchars=b"-_", validate=True)


def _as_list(data: Any) -> list[Any]:
    if type(data) is not list:
        raise _Invalid("expected an array")
    return data
