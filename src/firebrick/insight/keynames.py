"""Stored keys in words, such as `events · createdAt = 2030-01-31T12:00:00Z · events/e17`.

This reads the layouts of `database.layout` and `model.order` backwards, for people only. A key may have been cut
anywhere, and its index may be gone: the name then says as much as is known and ends in an ellipsis.
"""

import json
import re
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from firebrick.database.config import Config, IndexSpec
from firebrick.database.indexer import row_kinds
from firebrick.database.layout import CONTAINS, Layout
from firebrick.database.snapshot import Snapshot
from firebrick.insight.tallies import pattern_of
from firebrick.model import clock, order, paths
from firebrick.model.paths import FieldPath
from firebrick.model.values import INT64_MIN
from firebrick.storage.topology import Range, Topology

_TEXT = re.compile(rb"((?:[^\x00]|\x00\xff)*)(\x00\x01)?", re.DOTALL)
_VALUE_CHARACTERS = 60


class KeyName(NamedTuple):
    group: str  # the collection or the index, with `*` for each document id above it
    text: str
    path: str = ""  # of the document, or else the collection, as far as the key tells


class IndexName(NamedTuple):
    collection: str  # its path, or its id for a collection group
    field: FieldPath  # the first
    automatic: bool
    elements: bool = False  # it holds the elements of an array
    spec: IndexSpec | None = None  # unless it is automatic


def describe_index(spec: IndexSpec) -> str:
    fields = ", ".join(
        f"{paths.format_field(field.path)} {field.mode}" for field in spec.fields if field.path != paths.NAME
    )
    return f"{spec.collection_id}{' group' if spec.group else ''} ({fields or '__name__ desc'})"


def name_key(key: bytes, config: Config) -> KeyName:
    """The name of a Documents or Indexes key, given without its database's prefix."""
    reader = _Reader(key[2:])
    if key[:1] == b"D":
        path = reader.path()
        return KeyName(pattern_of(path), path + reader.ellipsis, reader.place)
    parts = list(_index_parts(key[1:2], reader, config))
    return KeyName(parts[0], " · ".join(filter(None, parts[1:])) + reader.ellipsis, reader.place)


def named_ranges(snapshot: Snapshot, engine: Topology) -> list[tuple[str, Range]]:
    """The engine's ranges that hold some of a database, each with a name for where it starts."""
    low, high = snapshot.layout.prefix, order.after(snapshot.layout.prefix)
    spans = [span for span in engine.ranges if span.start < high and (span.end is None or span.end > low)]
    return [(name_bound(span.start, snapshot.layout, snapshot.config), span) for span in spans]


def name_bound(key: bytes, layout: Layout, config: Config) -> str:
    """Where one of the engine's ranges begins, as seen from one database."""
    if key < layout.documents:
        return "the database's start" if key <= layout.head else "the Changelog"
    if key.startswith((layout.documents, layout.indexes)) and len(key) > len(layout.documents) + 1:
        name = name_key(key.removeprefix(layout.base), config)
        return f"Documents: {name.text}" if key.startswith(layout.documents) else f"Indexes: {name.text}"
    tables = {layout.documents: "Documents", layout.history: "History", layout.indexes: "Indexes"}
    return next((name for prefix, name in tables.items() if key.startswith(prefix)), "the database's end")


def index_of(key: bytes, config: Config) -> IndexName | None:
    """The index that a single-field or composite key belongs to, unless it has been removed."""
    reader = _Reader(key[2:])
    if key[1:2] == b"\x01":
        collection, field = reader.path(), reader.names()
        indexed = any(row_kinds(config.overrides_of(paths.id_of(collection)), field))
        return IndexName(collection, field, True, reader.take(1) == CONTAINS) if indexed else None
    if (spec := _spec(reader, config)) is None:
        return None
    return IndexName(spec.collection_id if spec.group else reader.path(), spec.fields[0].path, False, spec=spec)


def _spec(reader: "_Reader", config: Config) -> IndexSpec | None:
    index_id = int.from_bytes(reader.take(4))
    return next((index.spec for index in config.indexes if index.id == index_id and not index.dropped), None)


def _index_parts(table: bytes, reader: "_Reader", config: Config) -> Iterator[str]:
    """The group, and then the parts of the text."""
    if table == b"\x00":
        collection_id = reader.names(1)
        yield from (f"{''.join(collection_id)} · __name__", "__name__", reader.path())
    elif table == b"\x01":
        collection, field = reader.path(), paths.format_field(reader.names())
        relation = "contains" if reader.take(1) == CONTAINS else "="
        value = reader.value()
        yield from (f"{pattern_of(collection)} · {field}", f"{field} {relation} {value}" if value else field)
        yield reader.path() or collection
    else:
        spec = _spec(reader, config)
        if spec is None:
            yield from ("a deleted index", "a deleted index")
            return
        yield describe_index(spec)
        collection = "" if spec.group else reader.path()
        for column in spec.fields:
            named = column.path == paths.NAME
            read = reader.path if named else reader.value
            text = reader.inverted(read) if column.mode == "desc" else read()
            yield (text or collection) if named else text and f"{paths.format_field(column.path)} = {text}"


class _Reader:
    """Takes parts off the front of a key. Past its end, or past something unreadable, every part is empty."""

    def __init__(self, key: bytes) -> None:
        self._rest = key
        self.ellipsis = ""
        self.place = ""  # the last path that was read whole

    def take(self, count: int) -> bytes:
        taken, self._rest = self._rest[:count], self._rest[count:]
        if len(taken) < count:
            self.ellipsis = "…"
        return taken

    def inverted(self, read: Callable[[], str]) -> str:
        self._rest = order.invert(self._rest)
        text = read()
        self._rest = order.invert(self._rest)
        return text

    def names(self, most: int = 1000) -> tuple[str, ...]:
        names: list[str] = []
        while len(names) < most and self._rest[:1] == b"\x03":
            self.take(1)
            names.append(self._text().decode(errors="replace"))
        return tuple(names)

    def path(self) -> str:
        path = self._segments()
        self.place = self.place if self.ellipsis or not path else path
        return path

    def _segments(self) -> str:
        segments: list[str] = []
        while (tag := self.take(1)) in (b"\x02", b"\x03"):
            if tag == b"\x03":
                segments.append(self._text().decode(errors="replace"))
            else:
                segments.append(f"__id{self._integer()}__")
        return "/".join(segments)

    def value(self) -> str:
        text = self._value()
        return text if len(text) <= _VALUE_CHARACTERS else text[:_VALUE_CHARACTERS] + "…"

    def _value(self) -> str:
        match tag := self.take(1):
            case b"\x05" | b"\x10" | b"\x11" | b"\x20":
                return {b"\x05": "null", b"\x10": "false", b"\x11": "true", b"\x20": "NaN"}[tag]
            case b"\x21" | b"\x22" if len(self._rest) >= 9:
                return self._number(tag)
            case b"\x28" if len(self._rest) >= 8:
                return clock.rfc3339(self._integer())
            case b"\x30":
                return json.dumps(self._text().decode(errors="replace"), ensure_ascii=False)
            case b"\x38":
                return "0x" + self._text().hex()
            case b"\x40":
                return self._segments().split("/", 5)[-1]
            case b"\x50" if len(self._rest) >= 20:
                return f"({self._value()}, {self._value()})"
            case b"\x60":
                return f"[{', '.join(self._until_end(self._value))}]"
            case b"\x70":
                return "{" + ", ".join(self._until_end(self._entry)) + "}"
        self._rest, self.ellipsis = b"", "…"
        return ""

    def _entry(self) -> str:
        return f"{paths.format_field(self.names(1))}: {self._value()}"

    def _until_end(self, read: Callable[[], str]) -> Iterator[str]:
        while self._rest[:1] not in (b"", b"\x00"):
            yield read()
        self.take(1)

    def _number(self, tag: bytes) -> str:
        negative = tag == b"\x21"
        (size,) = struct.unpack(">d", order.invert(self.take(8)) if negative else self.take(8))
        exact = self.take(1) == b"\x00"
        if not exact:  # no double holds it, so its exponent and digits follow
            self._rest = self._rest[2:].partition(b"\xff" if negative else b"\x00")[2]
        return f"{'' if exact else '≈'}{-size if negative else size!r}".removesuffix(".0")

    def _integer(self) -> int:
        return int.from_bytes(self.take(8)) + INT64_MIN

    def _text(self) -> bytes:
        match = _TEXT.match(self._rest)
        assert match, "the pattern matches the empty string"
        self.take(match.end() + (0 if match[2] else 2))
        return match[1].replace(b"\x00\xff", b"\x00")
