"""Reading one vector out of a stored document, without making a message of each of its numbers."""

from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from firebrick.model import codec
from firebrick.model.documents import Document
from firebrick.model.paths import FieldPath
from firebrick.model.values import Value, Vector

_VECTOR_TYPE = codec.encode("__vector__").SerializeToString()
_ELEMENT_BYTES, _NUMBER_AT = 11, 3  # of a double in a serialized ArrayValue
_DOUBLE_TAG = 0x19


def _shallow_messages() -> list[Any]:
    """Document, MapValue and Value as they are on the wire, except that what they nest stays serialized."""
    file = descriptor_pb2.FileDescriptorProto(name="shallow.proto", syntax="proto3")
    for name, number in (("Document", 2), ("Map", 1)):
        message = file.message_type.add(name=name)
        entry = message.nested_type.add(name="FieldsEntry", options={"map_entry": True})
        entry.field.add(name="key", number=1, type="TYPE_STRING")
        entry.field.add(name="value", number=2, type="TYPE_BYTES")
        message.field.add(name="fields", number=number, label="LABEL_REPEATED", type_name=f".{name}.FieldsEntry")
    value = file.message_type.add(name="Value")
    value.field.add(name="map_value", number=6, type="TYPE_BYTES")
    value.field.add(name="array_value", number=9, type="TYPE_BYTES")
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(message.name)) for message in file.message_type]


_Document, _Map, _Value = _shallow_messages()


def read(document: Document, field: FieldPath) -> Value:
    """As `document.get(field)`, and several times faster for a vector of doubles."""
    entries = _Document.FromString(document.wire).fields
    for name in field:
        entries = _Map.FromString(_Value.FromString(entries.get(name, b"")).map_value).fields
    if entries.get("__type__") == _VECTOR_TYPE:
        elements = _Value.FromString(entries["value"]).array_value
        count, rest = divmod(len(elements), _ELEMENT_BYTES)
        if not rest and elements[_NUMBER_AT - 1 :: _ELEMENT_BYTES].count(_DOUBLE_TAG) == count:
            return Vector(np.ndarray(count, np.float64, elements, _NUMBER_AT, (_ELEMENT_BYTES,)).tobytes())
    return document.get(field)
