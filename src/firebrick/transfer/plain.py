"""Values as JSON that people can read and type, with nothing lost.

What JSON has is written as it is, and `2.0` stays a double. The other types are maps with one reserved key, which no
document can have:

    {"__timestamp__": "2024-02-29T12:00:00.123456Z"}    {"__bytes__": "AP8Q"}    {"__double__": "NaN"}
    {"__reference__": "projects/p/databases/d/documents/users/ann"}    {"__geopoint__": [45.5, -73.6]}

Vectors and BSON values are the maps with reserved keys that they are in Firestore's own protocol. In a vector, `2` is
taken for `2.0`.
"""

import base64
import math
from datetime import datetime
from itertools import chain
from typing import Any

import msgspec

from firebrick.model import clock, codec, limits, paths
from firebrick.model.errors import InvalidArgument, excerpt
from firebrick.model.protos import Message
from firebrick.model.values import INT64_MAX, INT64_MIN, Fields, GeoPoint, Reference, Timestamp, Value

_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_AS_IN_JSON = frozenset({str, int, bool, type(None)})
_encode = msgspec.json.Encoder(order="sorted").encode
_EXAMPLES = {
    "__timestamp__": '"2024-02-29T12:00:00Z"',
    "__bytes__": "base64 text",
    "__double__": 'a number, "NaN", "Infinity" or "-Infinity"',
    "__reference__": "a document's path or name",
    "__geopoint__": "[latitude, longitude]",
}


def from_fields(entries: Message) -> dict[str, Any]:
    """The `fields` of a Document or MapValue, with their names in order."""
    return {name: from_value(entries[name]) for name in sorted(entries)}


def from_value(message: Message) -> Any:
    kind = message.WhichOneof("value_type")
    content = getattr(message, kind)
    match kind:
        case "string_value" | "integer_value" | "boolean_value":
            return content
        case "double_value":
            return content if math.isfinite(content) else {"__double__": _NOT_FINITE[str(content)]}
        case "map_value":
            return from_fields(content.fields)
        case "array_value":
            return [from_value(element) for element in content.values]
        case "timestamp_value":
            return {"__timestamp__": clock.rfc3339(clock.from_proto(content))}
        case "bytes_value":
            return {"__bytes__": base64.b64encode(content).decode()}
        case "reference_value":
            return {"__reference__": content}
        case "geo_point_value":
            return {"__geopoint__": [content.latitude, content.longitude]}
    return None


def to_json(value: Value) -> str:
    return _encode(_from_decoded(value)).decode()


def each_to_json(values: list[Value]) -> list[str]:
    return list(map(bytes.decode, map(_encode, values)) if _are_json(values) else map(to_json, values))


def _are_json(values: list[Value]) -> bool:
    """Looks at a whole level of nesting at a time, which is far quicker than visiting each value."""
    types = set(map(type, values))
    if not types <= _AS_IN_JSON | {float, list, dict}:
        return False
    if float in types and not all(map(math.isfinite, [each for each in values if type(each) is float])):
        return False
    inner: list[Any] = [each for each in values if type(each) is list] if list in types else []
    inner += [each.values() for each in values if type(each) is dict] if dict in types else []
    return not inner or _are_json(list(chain.from_iterable(inner)))


def _from_decoded(value: Value) -> Any:
    kind = type(value)
    if kind is dict:
        return {name: each if type(each) in _AS_IN_JSON else _from_decoded(each) for name, each in value.items()}
    if kind is list:
        return [each if type(each) in _AS_IN_JSON else _from_decoded(each) for each in value]
    if kind is Timestamp:
        return {"__timestamp__": clock.rfc3339(value.micros)}
    is_json = kind in _AS_IN_JSON or (kind is float and math.isfinite(value))
    return value if is_json else from_value(codec.encode(value))


def to_fields(data: dict[str, Any], database: str, into: Message) -> None:
    """Fill the `fields` of a Document. A reference given as a path is taken to be in `database`."""
    codec.encode_fields(_fields(data, database, 0), into)


def to_value(data: Any, database: str) -> Message:
    return codec.encode(_value(data, database, 0))


def _fields(data: dict[str, Any], database: str, depth: int) -> Fields:
    return {name: _value(value, database, depth) for name, value in data.items()}


def _value(data: Any, database: str, depth: int) -> Value:
    kind = type(data)
    if kind is int and not INT64_MIN <= data <= INT64_MAX:
        raise InvalidArgument(f"The integer {excerpt(str(data), 40)} does not fit in 64 bits; add '.0' for a double.")
    if kind is not dict and kind is not list:
        return data
    if depth > 2 * limits.NESTING_DEPTH:  # only keeps the stack short: the real limit is checked on the document
        raise InvalidArgument(f"Maps and arrays are nested more than {limits.NESTING_DEPTH} levels deep.")
    if kind is list:
        return [_value(element, database, depth + 1) for element in data]
    if data.get("__type__") == "__vector__" and type(numbers := data.get("value")) is list:
        elements = _value(numbers, database, depth)
        data = data | {"value": [float(each) if type(each) is int else each for each in elements]}
    if len(data) != 1 or (tag := next(iter(data))) not in _EXAMPLES:
        return _fields(data, database, depth + 1)
    try:
        return _tagged(tag, data[tag], database)
    except (ValueError, OverflowError):
        raise InvalidArgument(f"{tag} needs {_EXAMPLES[tag]}, not {excerpt(str(data[tag]), 60)}.") from None


def _tagged(tag: str, content: Any, database: str) -> Value:
    match tag, content:
        case "__timestamp__", str() if (moment := datetime.fromisoformat(content)).tzinfo:
            return Timestamp(clock.from_datetime(moment))
        case "__bytes__", str():
            return base64.b64decode(content, validate=True)
        case "__double__", str() | int() | float():
            return float(content)
        case "__reference__", str():
            whole = content.startswith("projects/") and "/documents/" in content
            return Reference(content if whole else paths.document_name(database, content.strip("/")))
        case "__geopoint__", [int() | float() as latitude, int() | float() as longitude]:
            return GeoPoint(float(latitude), float(longitude))
    raise ValueError
