"""Changing fields that someone has looked at for a while, and values as the JSON that people type.

An edit says what each field held when it was shown. That is checked inside the commit, field by field, so an edit never
undoes another client's write, and is never refused for a write to some other field.
"""

import functools
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from firebrick.commits import Committer, Origin
from firebrick.console.api import Api
from firebrick.database import Database, mutations
from firebrick.database.draft import Draft
from firebrick.model import documents, limits, paths, protos
from firebrick.model.errors import Aborted, InvalidArgument, NotFound, excerpt
from firebrick.model.protos import Message
from firebrick.server import protojson
from firebrick.transfer import plain


class FieldEdit(Struct):
    """Values are as the REST API has them. None stands for a field that is absent."""

    field: str
    before: dict[str, Any] | None = None
    after: dict[str, Any] | None = None


class Edit(Struct):
    path: str
    fields: Annotated[list[FieldEdit], Meta(max_length=limits.MASK_FIELDS)]
    overwrite: bool = False  # whatever the fields hold by now
    creates: bool = False  # the document was shown as missing; otherwise an edit must not bring it back


class Fields(Struct):
    fields: dict[str, Any] = {}  # as the REST API has them


class Text(Struct):
    text: str  # a browser would round integers and turn 1.0 into one, so only the server reads or writes this JSON


def register(api: Api, committer: Committer) -> None:
    api.add_change("edit-document", Edit, functools.partial(edit, committer))
    api.add("POST", "to-json", Fields, to_json)
    api.add("POST", "from-json", Text, from_json)


async def edit(committer: Committer, database: Database, request: Edit) -> None:
    path = paths.check_document_path(request.path)
    mask = mutations.parse_mask([each.field for each in request.fields])
    shown, saved = protos.Document(), protos.Document(name=paths.document_name(database.name, path))
    for each in request.fields:
        field = paths.parse_field(each.field)
        for document, value in ((shown, each.before), (saved, each.after)):
            if value is not None:
                protojson.merge(documents.place(document.fields, field), value)
    mutation = mutations.parse_update(saved.SerializeToString(), database.name, database.config.enterprise)
    mutation.mask = mask

    async def stage(draft: Draft) -> None:
        await draft.stage((path,))
        stored = draft.staged[path].old
        if stored is None and not request.creates:
            raise NotFound("This document was deleted while you were editing it.")
        current = stored.message if stored else protos.Document()
        for field in () if request.overwrite else mask:
            now, before, after = (_json_at(each, field) for each in (current, shown, saved))
            if now not in (before, after):
                raise Aborted(_conflict(paths.format_field(field), before, now))
        await draft.apply([mutation])

    await committer.transact(database, Origin.CLIENT, stage)


def _json_at(document: Message, field: paths.FieldPath) -> str | None:
    """Equal only for values of the same types."""
    value = documents.find(document.fields, field)
    return None if value is None else msgspec.json.encode(plain.from_value(value)).decode()


def _conflict(field: str, before: str | None, now: str | None) -> str:
    if now is None:
        return f"{field} was deleted while you were editing it."
    value = now if len(now) <= 200 else f"{now[:200]}…"
    if before is None:
        return f"There already is a field named {field}. It is {value}"
    return f"{field} was changed while you were editing it. It is now {value}"


async def to_json(_: Database, request: Fields) -> str:
    document = protos.Document()
    protojson.merge(document, {"fields": request.fields})
    return msgspec.json.format(msgspec.json.encode(plain.from_fields(document.fields))).decode()


async def from_json(database: Database, request: Text) -> Any:
    document = protos.Document()
    plain.to_fields(parse_object(request.text), database.name, document.fields)
    return protojson.to_data(document).get("fields", {})


def parse_json(text: str, first_line: int = 1) -> Any:
    """With errors for the person who typed it."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        problem, _, byte = str(error).removeprefix("JSON is malformed: ").partition(" (byte ")
        before = text.encode()[: int(byte.rstrip(")"))] if byte else text.rstrip().encode()
        line = before.count(b"\n") + first_line
        raise InvalidArgument(f"Line {line} is not valid JSON: {problem.lower()}.") from None


def parse_object(text: str) -> dict[str, Any]:
    fields = parse_json(text)
    if not isinstance(fields, dict):
        raise InvalidArgument(f'Give the fields as a JSON object, such as {{"name": "Ann"}}, not {excerpt(text, 40)}.')
    return fields
