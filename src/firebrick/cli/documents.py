"""What `get`, `set`, `delete` and `query` share: paths and values as people type them, and showing documents."""

import re
from collections.abc import Sequence
from typing import Any

import click
import msgspec

from firebrick.cli import display
from firebrick.cli.client import Target
from firebrick.model import paths, protos
from firebrick.model.errors import InvalidArgument, excerpt
from firebrick.model.protos import Message
from firebrick.server import protojson
from firebrick.transfer import jsonl

TABLE_ROWS = 50  # unless --limit says otherwise

_TABLE_FIELDS = 8
_CELL_CHARACTERS = 60


def checked(text: str) -> str:
    """Python passes on bytes that it could not decode as lone surrogates."""
    if re.search(r"[\ud800-\udfff]", text):
        raise InvalidArgument(f"{excerpt(text, 60)} is not UTF-8 text.")
    return text


def path(text: str) -> tuple[str, bool]:
    """A path without its outer slashes, and whether it is a document's."""
    segments = checked(text).strip("/").split("/")
    for segment in segments:
        paths.check_id(segment, text)
    return "/".join(segments), len(segments) % 2 == 0


def field(text: str) -> paths.FieldPath:
    """As in the API, but `first-name` needs no backticks."""
    return paths.parse_field(text if "`" in checked(text) else paths.format_field(tuple(text.split("."))))


def typed(text: str) -> Any:
    """JSON, or else the text itself, so that `city=Oslo` needs no quotes."""
    try:
        return msgspec.json.decode(checked(text))
    except (msgspec.DecodeError, RecursionError) as error:
        if text.lstrip().startswith(("{", "[", '"')):
            raise InvalidArgument(f"{excerpt(text, 60)} is not valid JSON: {error}") from None
        return text


def post(target: Target, parent: str, verb: str, request: Message) -> Any:
    return target.call("POST", f"{target.documents(parent)}:{verb}", rest_form(request))


def rest_form(message: Message) -> Any:
    return msgspec.to_builtins(protojson.to_data(message))


def parsed(data: Any) -> Message:
    document = protos.Document()
    protojson.merge(document, data)
    return document


def run(target: Target, parent: str, query: Message) -> list[Message]:
    responses = post(target, parent, "runQuery", protos.RunQueryRequest(structured_query=query))
    return [parsed(response["document"]) for response in responses if "document" in response]


def show_one(document: Message, as_json: bool) -> None:
    described = jsonl.describe(document)
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(described)))
        return
    click.echo(f"{display.printable(described['path'])}, updated {described['updateTime']}\n")
    display.table(["Field", "Value"], [(name, display.value(value)) for name, value in described["data"].items()])


def show_query(target: Target, parent: str, query: Message, as_json: bool) -> None:
    is_cut = not as_json and not query.HasField("limit")
    if is_cut:
        query.limit.value = TABLE_ROWS + 1
    found = [jsonl.describe(document) for document in run(target, parent, query)]
    if as_json:
        click.echo(b"[" + b",\n".join(map(msgspec.json.encode, found)) + b"]")
    elif not found:
        click.echo("No documents.")
    elif is_cut and len(found) > TABLE_ROWS:
        _table(found[:TABLE_ROWS])
        click.echo(f"\nThese are the first {TABLE_ROWS}. For more, use `firebrick query` with --limit, or --json.")
    else:
        _table(found)


def _table(found: Sequence[dict[str, Any]]) -> None:
    def cell(data: dict[str, Any], name: str) -> str:
        text = display.value(data[name]) if name in data else ""
        return text if len(text) <= _CELL_CHARACTERS else text[: _CELL_CHARACTERS - 1] + "…"

    names = list(dict.fromkeys(name for document in found for name in document["data"]))
    shown = names[:_TABLE_FIELDS]
    display.table(["Path", *shown], ([one["path"], *(cell(one["data"], name) for name in shown)] for one in found))
    if len(names) > len(shown):
        click.echo(f"\n{len(names) - len(shown)} more fields are not shown. Choose with --select, or use --json.")
