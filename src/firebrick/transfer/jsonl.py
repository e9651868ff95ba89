"""JSON Lines: one document a line, with its values as `plain` writes them.

    {"path": "users/ann", "data": {"age": 31}, "database": "projects/p/databases/(default)", "createTime": ...}

Only `path` and `data` are needed to import a line. As in Google's format, an import gives documents new times.
"""

import codecs
import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from firebrick.model import clock, limits, paths, protos
from firebrick.model.errors import InvalidArgument
from firebrick.model.protos import Message
from firebrick.transfer import files, plain
from firebrick.transfer.google_export import Write

SUFFIXES = (".jsonl", ".ndjson")
NO_PROJECT = "-"  # stands in where a line names no database, and nothing else names a project
LINE_BYTES_MAX = 32 * limits.DOCUMENT_BYTES  # room for the largest document, escaped and tagged throughout
_GZIP = b"\x1f\x8b"


class _Line(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    path: str
    data: dict[str, Any]
    database: str = ""
    create_time: str = ""
    update_time: str = ""


_decode = msgspec.json.Decoder(_Line).decode


def describe(document: Message) -> dict[str, Any]:
    """A `Document` message as the object that stands for it."""
    database, path = paths.split_name(document.name)
    updated = clock.rfc3339(clock.from_proto(document.update_time))
    if document.HasField("update_time") and not document.HasField("create_time"):  # see `changes.since`
        return {"path": path, "deleted": True, "database": database, "updateTime": updated}
    return {
        "path": path,
        "data": plain.from_fields(document.fields),
        "database": database,
        "createTime": clock.rfc3339(clock.from_proto(document.create_time)),
        "updateTime": updated,
    }


def to_document(text: bytes, default_database: str) -> Message:
    """A line as a `Document` message, which is yet to be checked against Firestore's limits."""
    try:
        line = _decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidArgument(str(error)) from None
    database = line.database or default_database
    paths.parse_database(database)
    document = protos.Document(name=paths.document_name(database, line.path.removeprefix("/")))
    plain.to_fields(line.data, database, document.fields)
    return document


def check_projects(databases: Iterable[str]) -> None:
    if any(paths.parse_database(name)[0] == NO_PROJECT for name in databases):
        raise InvalidArgument("Some lines name no database, so name a project for them with --project.")


def records(path: Path) -> Iterator[tuple[Path, int, bytes]]:
    """Each line that is not blank, after its file and number."""
    with path.open("rb") as file:
        if file.peek().startswith(_GZIP):
            raise InvalidArgument(f"{path} is compressed. Unpack it or, if it is a backup, use `firebrick restore`.")
        for number, line in enumerate(iter(lambda: file.readline(LINE_BYTES_MAX), b""), 1):
            if len(line) == LINE_BYTES_MAX:
                raise InvalidArgument(f"{path}:{number}: the line is longer than {LINE_BYTES_MAX} bytes")
            if text := line.removeprefix(codecs.BOM_UTF8).strip():
                yield path, number, text


@contextlib.contextmanager
def writing(path: Path) -> Iterator[Write]:
    """Write a file, which replaces an earlier one only if the block succeeds."""
    encode = msgspec.json.Encoder().encode_lines
    with files.replacing_file(path) as file:

        def write(documents: list[bytes]) -> None:
            file.write(encode([describe(protos.Document.FromString(document)) for document in documents]))

        yield write
