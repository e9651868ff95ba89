"""The kinds of field that JSON treats specially."""

from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Field

INT64 = (Field.CPPTYPE_INT64, Field.CPPTYPE_UINT64)
INT32 = (Field.CPPTYPE_INT32, Field.CPPTYPE_UINT32)
FLOAT = (Field.CPPTYPE_DOUBLE, Field.CPPTYPE_FLOAT)
VALUE = "google.firestore.v1.Value"
NULL = "google.protobuf.NullValue"
TIMESTAMP = "google.protobuf.Timestamp"


def is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)
