"""The protobuf messages of Google's export files, which no maintained package defines.

The entity messages are App Engine's. The meanings in the two metadata messages are inferred from real exports. Values
are declared as bytes, so that `entities` can translate them without building a message for each.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# For each message, "name number type" for each field. A type ending in "*" repeats, and one starting with "~" is a
# proto2 group. A text is declared as bytes, because proto2 would not check its UTF-8 either.
_MESSAGES = {
    "Overall": ["parts 1 Part*"],
    "Part": ["filter 1 Filter", "metadata_file 2 bytes", "entity_count 3 int64", "byte_count 4 int64"],
    "Filter": ["kinds 1 int64", "namespaces 3 int64"],
    "PartMetadata": ["export 1 Export", "outputs 2 Outputs*"],
    "Export": ["name 1 bytes", "start_micros 2 int64", "end_micros 3 int64"],
    "Outputs": ["kind 1 bytes", "files 2 bytes*"],
    "Entity": ["key 13 Key", "indexed 14 bytes*", "unindexed 15 bytes*"],
    "Key": ["app 13 bytes", "path 14 Path", "namespace 20 bytes", "database 23 bytes"],
    "Path": ["steps 1 ~Step*"],
    "Step": ["collection 2 bytes", "number 3 int64", "name 4 bytes"],
    "Property": ["meaning 1 int64", "name 3 bytes", "multiple 4 bool", "value 5 bytes"],
    "PropertyValue": ["number 1 int64", "text 3 bytes", "point 5 ~Point", "reference 12 ~Reference"],
    "Point": ["latitude 6 double", "longitude 7 double"],
    "Reference": ["app 13 bytes", "steps 14 ~ReferenceStep*", "namespace 20 bytes", "database 23 bytes"],
    "ReferenceStep": ["collection 15 bytes", "number 16 int64", "name 17 bytes"],
    # Firestore's Document, MapValue and ArrayValue, with their values left unparsed.
    "Named": ["name 1 string"],
    "Stamps": ["documents 1 Stamped*"],
    "Stamped": ["name 1 string", "created 3 Time", "updated 4 Time"],
    "Time": ["seconds 1 int64", "nanos 2 int32"],
    "RawDocument": ["name 1 string", "entries 2 RawEntry*"],
    "RawValue": ["map 6 RawMap", "array 9 RawArray"],
    "RawMap": ["entries 1 RawEntry*"],
    "RawArray": ["values 1 bytes*"],
    "RawEntry": ["name 1 bytes", "value 2 bytes"],
}


def _build() -> dict[str, Any]:
    file: Any = descriptor_pb2.FileDescriptorProto(name="export.proto", syntax="proto2")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, number, kind in map(str.split, fields):
            label = "LABEL_REPEATED" if kind.endswith("*") else "LABEL_OPTIONAL"
            field = message.field.add(name=name, number=int(number), label=label)
            if (bare := kind.strip("~*")) in _MESSAGES:
                field.type, field.type_name = field.TYPE_GROUP if kind[0] == "~" else field.TYPE_MESSAGE, f".{bare}"
            else:
                field.type = f"TYPE_{bare.upper()}"
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _MESSAGES}


def __getattr__(name: str) -> Any:  # tells type checkers that the classes below exist
    raise AttributeError(name)


globals().update(_build())
