"""Resource names and field paths.

A *name* is absolute: `projects/p/databases/d/documents/users/ann`. A *path* is the part after `documents/`:
`users/ann` for a document, `users` for a collection and the empty string for the root.
"""

import functools
import re
import secrets
import string
from collections.abc import Sequence
from typing import Final, TypeAlias

from mypy_extensions import i64

from firebrick.model import limits, order
from firebrick.model.errors import InvalidArgument, excerpt

FieldPath: TypeAlias = tuple[str, ...]

NAME: FieldPath = ("__name__",)
DEFAULT_DATABASE = "(default)"

_ID_BYTES: Final = limits.ID_BYTES
_SEGMENTS_MAX: Final = 2 * limits.COLLECTION_DEPTH
_SLASH: Final = 0x2F
_DOT: Final = 0x2E
_UNDERSCORE: Final = 0x5F
_ID_ALPHABET: Final = string.ascii_letters + string.digits
_DATABASE: Final = re.compile(r"projects/[^/\x00]{1,256}/databases/[^/\x00]{1,256}")
_RESOURCE: Final = re.compile(rf"({_DATABASE.pattern})/documents(?:/(.+))?", re.DOTALL)
_PLAIN_FIELD = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_FIELD_SEGMENT = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)|`((?:[^`\\]|\\.)+)`", re.DOTALL)
_FIELD_PATH = re.compile(rf"(?:{_FIELD_SEGMENT.pattern})(?:\.(?:{_FIELD_SEGMENT.pattern}))*", re.DOTALL)


def database_name(project: str, database: str = DEFAULT_DATABASE) -> str:
    return f"projects/{project}/databases/{database}"


def document_name(database: str, path: str) -> str:
    return f"{database}/documents/{path}"


@functools.lru_cache(maxsize=1024)
def _is_database(name: str) -> bool:
    return bool(_DATABASE.fullmatch(name))


def parse_database(name: str) -> tuple[str, str]:
    """The project id and database id in a database's name."""
    if not _DATABASE.fullmatch(name):
        raise InvalidArgument(f"{excerpt(name)} is not a database name: use projects/PROJECT/databases/DATABASE.")
    _, project, _, database = name.split("/")
    return project, database


def split_name(name: str) -> tuple[str, str]:
    """The database name and the path in a resource name. The path is not checked."""
    database, _, path = name.partition("/documents/")
    if path and len(database) < 600 and _is_database(database):  # nearly always, and quicker than the whole pattern
        return database, path
    match = _RESOURCE.fullmatch(name)
    if not match:
        raise InvalidArgument(
            f"{excerpt(name)} is not a resource name: use projects/PROJECT/databases/DATABASE/documents/PATH."
        )
    return match[1], match[2] or ""


def parse_parent(name: str) -> tuple[str, str]:
    """The database name and the path of a document or of the root."""
    database, path = split_name(name)
    return database, path and check_document_path(path)


def parse_document(name: str, database: str) -> str:
    """The path of a document, which must be in `database`."""
    start = database + "/documents/"
    if name.startswith(start):
        return check_document_path(name[len(start) :])
    other, path = split_name(name)
    if other != database:
        raise InvalidArgument(f"Document {excerpt(name)} is not in database {excerpt(database)}.")
    return check_document_path(path)


def check_document_path(path: str) -> str:
    if _is_ordinary(path):
        return path
    if name_size(path) > limits.DOCUMENT_NAME_BYTES:
        raise InvalidArgument(f"The name of {excerpt(path)} is longer than {limits.DOCUMENT_NAME_BYTES} bytes.")
    segments = path.split("/")
    for segment in segments:
        check_id(segment, path)
    if len(segments) % 2:
        raise InvalidArgument(f"{excerpt(path)} is not a document path: it needs an even number of segments.")
    if len(segments) > 2 * limits.COLLECTION_DEPTH:
        raise InvalidArgument(f"{excerpt(path)} is more than {limits.COLLECTION_DEPTH} collections deep.")
    return path


def _is_ordinary(path: str) -> bool:
    """Most paths are well within every limit, and have no id that is empty or starts with "." or "_"."""
    data = path.encode()
    if len(data) > 2 * _ID_BYTES:
        return False
    segments: i64 = 0
    start: i64 = 0
    for at in range(i64(len(data) + 1)):
        if at == len(data) or data[at] == _SLASH:
            if not 0 < at - start <= _ID_BYTES or data[start] == _DOT or data[start] == _UNDERSCORE:
                return False
            segments, start = segments + 1, at + 1
    return segments % 2 == 0 and segments <= _SEGMENTS_MAX


def check_id(segment: str, within: str = "") -> str:
    """Check one collection id or document id."""
    if segment in ("", ".", ".."):
        problem = "is not allowed: an id may not be empty, '.' or '..'"
    elif "/" in segment:
        problem = "is invalid because it contains '/'"
    elif len(segment.encode()) > limits.ID_BYTES:
        problem = f"is longer than {limits.ID_BYTES} bytes"
    elif is_reserved(segment) and order.numeric_id(segment) is None:
        problem = "is invalid because it is reserved"
    else:
        return segment
    raise InvalidArgument(f"The id {excerpt(segment)}{within and ' in ' + excerpt(within)} {problem}.")


def new_id() -> str:
    """A random document id, such as the SDKs make."""
    return "".join(secrets.choice(_ID_ALPHABET) for _ in range(20))


def is_reserved(name: str) -> bool:
    return len(name) > 4 and name.startswith("__") and name.endswith("__")


def name_size(path: str) -> int:
    """What a document's name counts toward Firestore's size limits."""
    if "__id" not in path:
        return len(path.encode()) + 17
    return 16 + sum(len(s.encode()) + 1 if order.numeric_id(s) is None else 8 for s in path.split("/"))


def parent_of(path: str) -> str:
    """The collection that holds a document, or the document (or root) that holds a collection."""
    return path.rpartition("/")[0]


def id_of(path: str) -> str:
    return path.rpartition("/")[2]


def join(parent: str, child: str) -> str:
    return f"{parent}/{child}" if parent else child


def parse_field(text: str) -> FieldPath:
    """A field path such as ``a.b.`c d` ``."""
    # Backticks and escapes can triple the text of a path that is within the limit.
    if len(text) > 3 * limits.FIELD_PATH_BYTES:
        raise _field_path_too_long(text)
    return _parse_field(text)


def parse_typed_field(text: str) -> FieldPath:
    """As people type one, and as the SDKs take it: `first-name` needs no backticks."""
    return parse_field(text if "`" in text else format_field(tuple(text.split("."))))


def parse_fields(texts: Sequence[str]) -> list[FieldPath]:
    """A mask or a projection."""
    if len(texts) > limits.MASK_FIELDS:
        raise InvalidArgument(f"A mask or a projection may name {limits.MASK_FIELDS:,} fields, not {len(texts):,}.")
    return [parse_field(text) for text in texts]


@functools.lru_cache(maxsize=4096)
def _parse_field(text: str) -> FieldPath:
    if not _FIELD_PATH.fullmatch(text):
        raise InvalidArgument(
            f"Invalid property path {excerpt(text)}: join names with '.', and put backticks around any name that is "
            "not made of letters, digits and '_' or that starts with a digit."
        )
    path = tuple(bare or re.sub(r"(?s)\\(.)", r"\1", quoted) for bare, quoted in _FIELD_SEGMENT.findall(text))
    if len(".".join(path).encode()) > limits.FIELD_PATH_BYTES:
        raise _field_path_too_long(text)
    return path


def _field_path_too_long(text: str) -> InvalidArgument:
    return InvalidArgument(f"The field path {excerpt(text)} is longer than {limits.FIELD_PATH_BYTES} bytes.")


def format_field(path: FieldPath) -> str:
    return ".".join(
        name if _PLAIN_FIELD.fullmatch(name) else "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"
        for name in path
    )
