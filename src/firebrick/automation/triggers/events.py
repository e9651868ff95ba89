"""An event, and the HTTP request that carries it.

Google sends a CloudEvent in binary mode: its attributes are `ce-` headers, and the body is a DocumentEventData
message (1 value, 2 old_value, 3 update_mask), whose Document has the same fields as the API's. The Functions emulator
wants that body as base64 text, and first-generation functions take the same data as JSON beside a context.

That emulator does not decode headers, so an event whose path cannot stand in one goes in structured mode, all as JSON.
"""

import base64
import string
import uuid
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec
from google.protobuf import json_format

from firebrick.automation.identical import identical
from firebrick.automation.triggers.definitions import EVENT_TYPE_PREFIX, Format
from firebrick.model import clock, paths, wire
from firebrick.model.documents import Change
from firebrick.model.paths import FieldPath
from firebrick.model.values import ABSENT, Fields

AUTH_CONTEXT_SUFFIX = ".withAuthContext"
LOCATION = "us-central1"  # Firebrick has no locations; this is where Cloud Functions run by default
FIRST_GENERATION_TYPES = {
    "created": "providers/cloud.firestore/eventTypes/document.create",
    "updated": "providers/cloud.firestore/eventTypes/document.update",
    "deleted": "providers/cloud.firestore/eventTypes/document.delete",
    "written": "providers/cloud.firestore/eventTypes/document.write",
}

_SCHEMA = "https://github.com/googleapis/google-cloudevents/blob/main/proto/google/events/cloud/firestore/v1/data.proto"
_UNESCAPED = string.punctuation.replace('"', "").replace("%", "")  # as the CloudEvents HTTP binding has it


class Event(NamedTuple):
    type: str
    time: int
    change: Change
    author: str = ""


def event_id(document_name: str, time: int, event_type: str) -> str:
    """The same on every attempt and on every server, so that a handler can recognise a repeat."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{document_name}@{time}/{event_type}"))


def attributes_of(event: Event, database_name: str) -> dict[str, str]:
    path, (project, database) = event.change.path, paths.parse_database(database_name)
    return {
        "specversion": "1.0",
        "id": event_id(paths.document_name(database_name, path), event.time, event.type),
        "type": EVENT_TYPE_PREFIX + event.type,
        "source": f"//firestore.googleapis.com/{database_name}",
        "subject": f"documents/{path}",
        "time": clock.rfc3339(event.time),
        "dataschema": _SCHEMA,
        "project": project,
        "location": LOCATION,
        "database": database,
        "namespace": "(default)",
        "document": path,
    }


def first_generation(event: Event, database_name: str) -> dict[str, Any]:
    """The two arguments of such a function."""
    name = paths.document_name(database_name, event.change.path)
    context = {
        "eventId": event_id(name, event.time, event.type),
        "timestamp": clock.rfc3339(event.time),
        "eventType": FIRST_GENERATION_TYPES[event.type],
        "resource": name,
    }
    return {"data": {"value": {}, "oldValue": {}, "updateMask": {}, **_as_json(event.change)}, "context": context}


def encode(event: Event, database_name: str, form: Format, with_auth_context: bool) -> tuple[dict[str, str], bytes]:
    """The headers and body of the request."""
    if form in ("first-generation", "emulator-v1"):
        arguments = first_generation(event, database_name)
        if form == "emulator-v1":
            context = arguments["context"]
            context["resource"] = {"name": context["resource"], "service": "firestore.googleapis.com"}
        return {"content-type": "application/json"}, msgspec.json.encode(arguments)

    attributes = attributes_of(event, database_name)
    if with_auth_context:
        attributes |= {"type": attributes["type"] + AUTH_CONTEXT_SUFFIX, "authtype": "unknown"}
    escaped = {key: quote(value, safe=_UNESCAPED) for key, value in attributes.items()}
    if form == "emulator-v2" and escaped != attributes:
        structured = attributes | {"datacontenttype": "application/json", "data": _as_json(event.change)}
        return {"content-type": "application/cloudevents+json"}, msgspec.json.encode(structured)
    headers = {f"ce-{key}": value for key, value in escaped.items()}
    if form == "json":
        # Node's functions framework fills in `datacontenttype` only from a header of that name.
        headers |= dict.fromkeys(["content-type", "ce-datacontenttype"], "application/json")
        return headers, msgspec.json.encode(_as_json(event.change))
    body = as_protobuf(event.change)
    headers["content-type"] = "application/protobuf"
    return headers, base64.b64encode(body) if form == "emulator-v2" else body


def as_protobuf(change: Change) -> bytes:
    parts = [wire.field(number, document.wire) for number, document in ((1, change.new), (2, change.old)) if document]
    if mask := _update_mask(change):
        parts.append(wire.field(3, b"".join(wire.fields(1, [field.encode() for field in mask]))))
    return b"".join(parts)


def _as_json(change: Change) -> dict[str, Any]:
    versions = {"value": change.new, "oldValue": change.old}
    data = {key: json_format.MessageToDict(document.message) for key, document in versions.items() if document}
    if mask := _update_mask(change):
        data["updateMask"] = {"fieldPaths": mask}
    return data


def _update_mask(change: Change) -> list[str]:
    if change.old is None or change.new is None:
        return []
    return [paths.format_field(field) for field in _differences(change.old.fields, change.new.fields, ())]


def _differences(old: Fields, new: Fields, within: FieldPath) -> Iterator[FieldPath]:
    for name in sorted(old.keys() | new.keys()):
        before, after = old.get(name, ABSENT), new.get(name, ABSENT)
        if type(before) is dict and type(after) is dict:
            yield from _differences(before, after, (*within, name))
        elif not identical(before, after):
            yield (*within, name)
