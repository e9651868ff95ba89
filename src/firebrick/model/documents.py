"""A version of a document, and what a commit did to one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Final

from librt.strings import BytesWriter, read_i64_be, write_i64_be
from mypy_extensions import i64, mypyc_attr

from firebrick.model import codec, decoding, normal_form, protos, wire
from firebrick.model.decoding import DOCUMENT_ENTRY, Decoder
from firebrick.model.paths import FieldPath
from firebrick.model.protos import Message
from firebrick.model.values import ABSENT, Fields, Value, lookup

HEADER_BYTES: Final = 24
"""A stored document is the time of its commit, its create and update times, and a serialized `Document` message."""

NO_TIMES: Final = bytes(HEADER_BYTES)
_SEARCHES_MAX: Final = 4  # for fields of one document; after that it pays to note where all of them are


@mypyc_attr(acyclic=True)
class Times:
    """The parts of a row that tell its times. The documents that one commit creates all have the same."""

    __slots__ = ("_header", "_trailer")

    def __init__(self, create: i64, update: i64, commit: i64) -> None:
        header, trailer = BytesWriter(), BytesWriter()
        write_i64_be(header, commit)
        write_i64_be(header, create)
        write_i64_be(header, update)
        wire.write_timestamp(trailer, 3, create)
        wire.write_timestamp(trailer, 4, update)
        self._header, self._trailer = header.getvalue(), trailer.getvalue()

    def around(self, body: bytes) -> bytes:
        return b"%b%b%b" % (self._header, body, self._trailer)


@mypyc_attr(acyclic=True)
class Document:
    """A stored row, decoded only as far as it is used. Treat it and its values as immutable."""

    __slots__ = ("_fields", "_path", "_searches", "_spans", "row")

    def __init__(self, row: bytes, path: str | None = None, fields: Fields | None = None) -> None:
        self.row = row
        self._path = path
        self._fields = fields
        self._spans: dict[bytes, tuple[int, int]] | None = None
        self._searches = 0

    @staticmethod
    def build(body: bytes, create_time: int, update_time: int, commit_time: int = 0) -> bytes:
        """The row for `body`, a serialized `Document` message that has only a name and fields."""
        return Times(create_time, update_time, commit_time or update_time).around(body)

    def with_row(self, row: bytes) -> "Document":
        """The same document with other times."""
        return Document(row, self._path, self._fields)

    def has_body(self, body: bytes) -> bool:
        """Whether its name and fields are exactly this serialized `Document` message."""
        if not self.row.startswith(body, HEADER_BYTES):
            return False
        return self.row == Document.build(body, self.create_time, self.update_time, self.commit_time)

    @property
    def commit_time(self) -> int:
        """When this version was stored. That is its update time, unless it was restored from a backup."""
        return int(read_i64_be(self.row, 0))

    @property
    def update_time(self) -> int:
        return int(read_i64_be(self.row, 16))

    @property
    def create_time(self) -> int:
        return int(read_i64_be(self.row, 8))

    @property
    def wire(self) -> bytes:
        """The serialized `Document` message, ready to be spliced into a response."""
        return self.row[HEADER_BYTES:]

    def wire_for_listeners(self, earliest: int = 0) -> bytes:
        """Updated no earlier than this, nor than its restore, since apps ignore what is older than their own copy."""
        updated, version = self.update_time, max(self.commit_time, earliest)
        if version == updated:
            return self.wire
        return self.wire.removesuffix(wire.timestamp(4, updated)) + wire.timestamp(4, version)

    @property
    def message(self) -> Message:
        """A new `Document` message, which is the caller's to change."""
        return protos.Document.FromString(self.row[HEADER_BYTES:])

    @property
    def name(self) -> str:
        start, end = decoding.span(self.row, HEADER_BYTES + 1)
        return self.row[start:end].decode()

    @property
    def path(self) -> str:
        if self._path is None:
            self._path = self.name.split("/", 5)[5]
        return self._path

    @property
    def fields(self) -> Fields:
        if self._fields is None:
            row = self.row
            self._fields = Decoder(row).fields(decoding.past_name(row, HEADER_BYTES), len(row), DOCUMENT_ENTRY)
        return self._fields

    def get(self, field: FieldPath) -> Value:
        """The value at a field path, or ABSENT. Only that top-level field is decoded."""
        if self._fields is not None:
            return lookup(self._fields, field)
        start, end = self.span_of(field[0].encode())
        if not end:
            return ABSENT
        value = Decoder(self.row).value(start, end)
        return value if len(field) == 1 else lookup({field[0]: value}, field)

    def span_of(self, name: bytes) -> tuple[i64, i64]:
        """Where in `row` the `Value` message of a top-level field lies, or (0, 0)."""
        self._searches += 1
        if self._searches > _SEARCHES_MAX:
            start, end = self._all_spans().get(name, (0, 0))
            return start, end
        row = self.row
        return decoding.find(row, decoding.past_name(row, HEADER_BYTES), len(row), DOCUMENT_ENTRY, name)

    def _all_spans(self) -> dict[bytes, tuple[int, int]]:
        if self._spans is None:
            row = self.row
            self._spans = decoding.spans(row, decoding.past_name(row, HEADER_BYTES), len(row), DOCUMENT_ENTRY)
            self._searches = _SEARCHES_MAX
        return self._spans

    def body_with(self, values: dict[bytes, bytes]) -> bytes | None:
        """Its name and fields, in normal form, with these serialized values for top-level fields.

        Entries keep their places. To add one they have to be sorted, which gives None unless the document is ordinary.
        """
        row, parts, added = self.row, [], values.copy()
        copied: i64 = HEADER_BYTES
        wanted: i64 = 0  # a bit for each name, by which most others are passed over
        for name in values:
            wanted |= _bit_of(name, 0, len(name))
        at = decoding.past_name(row, copied)
        while at < len(row) and row[at] == DOCUMENT_ENTRY:
            name_start, name_end, _, end = decoding.entry_spans(row, at)
            if wanted & _bit_of(row, name_start, name_end) and (name := row[name_start:name_end]) in added:
                parts.append(row[copied:at])
                parts.append(entry(name, added.pop(name)))
                copied = end
            at = end
        parts.append(row[copied:at])
        body = b"".join(parts)
        if not added:
            return body
        ordinary = normal_form.of_document(body + b"".join([entry(name, value) for name, value in added.items()]))
        return ordinary[1] if ordinary else None

    def project(self, mask: Iterable[FieldPath]) -> bytes:
        """Like `wire`, with only the fields in `mask`."""
        source = self.message
        result = protos.Document(name=source.name)
        for field in mask:
            if (value := find(source.fields, field)) is not None:
                place(result.fields, field).CopyFrom(value)
        times = wire.timestamp(3, self.create_time) + wire.timestamp(4, self.update_time)
        return bytes(result.SerializeToString() + times)

    def __repr__(self) -> str:
        return f"Document({self.path!r}, {self.fields!r})"


@mypyc_attr(acyclic=True)
@dataclass(slots=True, init=False)
class Change:
    """What one commit did to one document. `old` is None for a creation, and `new` for a deletion."""

    path: str
    old: Document | None
    new: Document | None

    def __init__(self, path: str, old: Document | None, new: Document | None) -> None:
        """The one that `dataclass` makes would not be compiled."""
        self.path = path
        self.old = old
        self.new = new


def _bit_of(data: bytes, start: i64, end: i64) -> i64:
    last: i64 = data[end - 1] if end > start else 0
    return 1 << (last + end - start) % 61


def entry(name: bytes, value: bytes) -> bytes:
    """One of the `fields` of a serialized `Document`, from a serialized `Value`."""
    name_size, value_size = wire.varint(len(name)), wire.varint(len(value))
    size = wire.varint(2 + len(name_size) + len(name) + len(value_size) + len(value))
    return b"\x12%b\x0a%b%b\x12%b%b" % (size, name_size, name, value_size, value)


def find(entries: Message, field: Sequence[str]) -> Message | None:
    """The `Value` message at a field path in the `fields` of a Document, if there is one."""
    for name in field[:-1]:
        if name not in entries or not _is_map(entries[name]):
            return None
        entries = entries[name].map_value.fields
    return entries[field[-1]] if field[-1] in entries else None  # noqa: SIM401 (`get` is slower on these maps)


def place(entries: Message, field: FieldPath) -> Message:
    """The `Value` message at a field path, made if need be. Whatever is in the way becomes a map."""
    for name in field[:-1]:
        parent = entries[name]
        if not _is_map(parent):
            parent.Clear()
        entries = parent.map_value.fields
    return entries[field[-1]]


def remove(entries: Message, field: FieldPath) -> None:
    if find(entries, field) is not None:
        for name in field[:-1]:
            entries = entries[name].map_value.fields
        del entries[field[-1]]


def _is_map(value: Message) -> bool:
    return bool(value.HasField("map_value")) and not codec.is_special(value.map_value.fields)
