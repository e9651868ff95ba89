"""What `get`, `set`, `delete` and `query` share: paths and values as people type them, and showing documents."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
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
from firebrick.transfer.progress import counted

_TABLE_ROWS = 50  # unless --limit says otherwise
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
    return paths.parse_typed_field(checked(text))


def typed(text: str) -> Any:
    """JSON, or else the text itself, so that `city=Oslo` needs no quotes."""
    try:
        return msgspec.json.decode(checked(text))
    except (msgspec.DecodeError, RecursionError) as error:
        if text.lstrip().startswith(("{", "[", '"')):
            raise InvalidArgument(f"{excerpt(text, 60)} is not valid JSON: {error}") from None
        return text


def ask(target: Target, parent: str, verb: str, request: Message) -> Iterator[Any]:
    return target.stream(f"{target.documents(parent)}:{verb}", protojson.to_data(request))


def parsed(data: Any) -> Message:
    document = protos.Document()
    protojson.merge(document, data)
    return document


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
        query.limit.value = _TABLE_ROWS + 1
    responses = ask(target, parent, "runQuery", protos.RunQueryRequest(structured_query=query))
    found = (jsonl.describe(parsed(response["document"])) for response in responses if "document" in response)
    if as_json:
        _print_array(found)
        return
    rows = [(one["path"], {name: _cell(value) for name, value in one["data"].items()}) for one in found]
    _print_table(rows[:_TABLE_ROWS] if is_cut else rows)
    if is_cut and len(rows) > _TABLE_ROWS:
        click.echo(f"\nThese are the first {_TABLE_ROWS}. For more, use `firebrick query` with --limit, or --json.")


def _print_array(elements: Iterable[Any]) -> None:
    count = 0
    for count, element in enumerate(elements, 1):
        sys.stdout.buffer.write((b"[" if count == 1 else b",\n") + msgspec.json.encode(element))
    click.echo(b"]" if count else b"[]")


def _cell(value: Any) -> str:
    text = display.value(value[:_CELL_CHARACTERS] if isinstance(value, list | str) else value)
    return text if len(text) <= _CELL_CHARACTERS else text[: _CELL_CHARACTERS - 1] + "…"


def _print_table(rows: Sequence[tuple[str, dict[str, str]]]) -> None:
    if not rows:
        click.echo("No documents.")
        return
    names = list(dict.fromkeys(name for _, cells in rows for name in cells))
    shown = names[:_TABLE_FIELDS]
    display.table(["Path", *shown], ([path, *(cells.get(name, "") for name in shown)] for path, cells in rows))
    if hidden := len(names) - len(shown):
        click.echo(f"\nNot shown: {counted(hidden, 'more field')}. Choose with --select, or use --json.")
