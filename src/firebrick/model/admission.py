"""Checks on values that arrive from a caller, and the normal form in which they are stored."""

import math

from firebrick.model import codec, limits, paths, sizes
from firebrick.model.errors import InvalidArgument, excerpt
from firebrick.model.paths import FieldPath
from firebrick.model.protos import Message
from firebrick.model.values import Fields, Regex, Value, Vector

_FIRST_SECOND, _LAST_SECOND = -62_135_596_800, 253_402_300_799  # the years 1 to 9999
_SHORT_NAME = limits.FIELD_PATH_BYTES // 4  # characters that fit the limit whatever their encoding
_ALWAYS_VALID = codec.PLAIN_KINDS - {"double_value"}


def admit_fields(entries: Message, enterprise: bool, within: FieldPath = (), depth: int = 0) -> Fields:
    """Check and decode the `fields` of a Document or MapValue, normalising the message in place."""
    fields = {}
    for name in entries:
        if within or not 0 < len(name) <= _SHORT_NAME or name[0] == "_":
            check_field_name((*within, name))
        message = entries[name]
        kind = message.WhichOneof("value_type")
        if kind in _ALWAYS_VALID:
            fields[name] = getattr(message, kind)
        else:
            fields[name] = _admit(message, kind, enterprise, (*within, name), depth)
    return fields


def admit(message: Message, enterprise: bool, at: FieldPath, depth: int = 0) -> Value:
    """Check and decode one value, which is `depth` maps and arrays deep in the field `at`."""
    return _admit(message, message.WhichOneof("value_type"), enterprise, at, depth)


def _admit(message: Message, kind: str | None, enterprise: bool, at: FieldPath, depth: int) -> Value:
    if kind == "double_value":
        number = message.double_value
        if number != number:
            message.double_value = math.nan
        return number
    if kind == "timestamp_value":
        moment = message.timestamp_value
        nanos = moment.nanos
        if not (_FIRST_SECOND <= moment.seconds <= _LAST_SECOND and 0 <= nanos < 1_000_000_000):
            raise _invalid(at, "holds a timestamp outside the years 1 to 9999")
        if nanos % 1000:
            moment.nanos = nanos - nanos % 1000
    elif kind == "array_value":
        return admit_array(message.array_value.values, enterprise, at, depth)
    elif kind == "map_value":
        return _admit_map(message.map_value.fields, enterprise, at, depth)
    elif kind == "reference_value":
        path = paths.split_name(message.reference_value)[1]
        paths.check_document_path(path)
    elif kind == "geo_point_value":
        point = message.geo_point_value
        if not (-90 <= point.latitude <= 90 and -180 <= point.longitude <= 180):
            raise _invalid(at, "holds a geopoint outside latitude -90 to 90 and longitude -180 to 180")
    elif kind == "null_value":
        message.null_value = 0
    elif kind not in _ALWAYS_VALID:
        raise _invalid(at, f"holds a {kind}, which is not data" if kind else "holds a value with no type set")
    return codec.decode(message)


def admit_array(messages: Message, enterprise: bool, at: FieldPath, depth: int) -> list[Value]:
    _check_depth(at, depth)
    if len(messages) > limits.FIELD_VALUE_BYTES:
        raise _invalid(at, f"holds an array of {len(messages):,} elements, which no document has room for")
    elements = []
    for message in messages:
        kind = message.WhichOneof("value_type")
        if kind in _ALWAYS_VALID:
            elements.append(getattr(message, kind))
        elif kind == "array_value" and not enterprise:
            raise _invalid(at, "holds an array directly inside an array. Nested arrays are not allowed")
        else:
            elements.append(_admit(message, kind, enterprise, at, depth + 1))
    return elements


def _admit_map(entries: Message, enterprise: bool, at: FieldPath, depth: int) -> Value:
    special = codec.decode_special(entries)
    if special is None:
        _check_depth(at, depth)
        return admit_fields(entries, enterprise, at, depth + 1)
    if type(special) is not Vector:
        if not enterprise:
            raise _invalid(at, f"holds a BSON {type(special).__name__}, which needs the Enterprise edition")
        if type(special) is Regex and not set(special.options) <= set("imsux"):
            raise InvalidArgument(f"Invalid regex option in {excerpt(special.options)}: use i, m, s, u and x.")
    elif not 0 < special.dimension <= limits.VECTOR_DIMENSIONS:
        raise _invalid(at, f"holds a vector of {special.dimension} dimensions; use 1 to {limits.VECTOR_DIMENSIONS}")
    return special


def _check_depth(at: FieldPath, depth: int) -> None:
    if depth >= limits.NESTING_DEPTH:
        raise _invalid(at, f"nests maps and arrays more than {limits.NESTING_DEPTH} levels deep")


def check_field_name(path: FieldPath) -> None:
    """Check the last name of a field path that is to be written."""
    name = path[-1]
    if not name:
        raise _invalid(path, "has an empty name")
    if paths.is_reserved(name):
        raise _invalid(path, "has a reserved name: names may not both start and end with '__'")
    if len(".".join(path).encode()) > limits.FIELD_PATH_BYTES:
        raise _invalid(path, f"has a path longer than {limits.FIELD_PATH_BYTES} bytes")


def check_field_path(path: FieldPath) -> None:
    """Check a field path that a mask or a transform writes to."""
    _check_depth(path, len(path) - 2)
    for length in range(1, len(path) + 1):
        if path[length - 1].startswith("__"):
            check_field_name(path[:length])


def check_document_size(name: str, path: str, fields: Fields) -> None:
    size = sizes.document_size(path, fields)
    if size <= limits.FIELD_VALUE_BYTES:
        return
    for field, value in fields.items():
        if sizes.value_size(value) - (type(value) is str) > limits.FIELD_VALUE_BYTES:
            raise InvalidArgument(f'The value of property "{field}" is longer than {limits.FIELD_VALUE_BYTES} bytes.')
    if size > limits.DOCUMENT_BYTES:
        raise InvalidArgument(
            f"Document {excerpt(name, 500)} cannot be written because its size ({size:,} bytes) exceeds the maximum "
            f"allowed size of {limits.DOCUMENT_BYTES:,} bytes."
        )


def _invalid(at: FieldPath, problem: str) -> InvalidArgument:
    return InvalidArgument(f"The field {excerpt(paths.format_field(at))} {problem}.")
