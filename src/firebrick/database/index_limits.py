"""Hosted Firestore's limits on a document's index entries, which hold whether or not their rows are stored here.

Counting entries means decoding the whole document. So a bound comes first, from a walk of its bytes.
"""

import math
from typing import Final

from mypy_extensions import i64, mypyc_attr

from firebrick.database.config import Override, single_field_indexes
from firebrick.database.indexer import Group, value_keys
from firebrick.model import decoding, limits, order, paths, sizes
from firebrick.model.decoding import ARRAY, DOCUMENT_ENTRY, MAP, MAP_ENTRY
from firebrick.model.documents import HEADER_BYTES, Document
from firebrick.model.errors import InvalidArgument, excerpt
from firebrick.model.paths import NAME, FieldPath
from firebrick.model.values import Fields

_FIELD_AND_VALUE_BYTES: Final = limits.FIELD_PATH_BYTES + limits.INDEXED_VALUE_BYTES  # the most in one entry
_SURELY_SHORT_NAME_BYTES: Final = limits.SINGLE_FIELD_ENTRY_BYTES - _FIELD_AND_VALUE_BYTES
_ENTRIES_BYTES: Final = limits.INDEXED_DOCUMENT_BYTES - limits.DOCUMENT_BYTES
_CUT_KEY_BYTES: Final = limits.INDEXED_VALUE_BYTES + 16  # of an array or a map, with its digest


@mypyc_attr(acyclic=True)
class Census:
    """Upper bounds on a document's single-field rows, were every field indexed."""

    def __init__(self, document: Document, whole: bool) -> None:
        self.rows: i64 = 0
        self.size: i64 = 0  # of the field paths and values in them, as our keys or as hosted Firestore counts
        self._data = document.row
        self._whole = whole
        self._entries(decoding.past_name(self._data, HEADER_BYTES), len(self._data), DOCUMENT_ENTRY, 0)

    def _entries(self, at: i64, end: i64, tag: i64, path_bytes: i64) -> None:
        data = self._data
        while at < end and data[at] == tag:
            name_start, name_end, start, at = decoding.entry_spans(data, at)
            field_bytes = path_bytes + 2 * (name_end - name_start) + 4
            self._count(start, at, field_bytes)
            if data[start] == MAP:
                inner = decoding.past_varint(data, start + 1)
                if not decoding.doubles_of_vector(data, inner, at)[1]:
                    self._entries(inner, at, MAP_ENTRY, field_bytes)
            elif data[start] == ARRAY:
                element = decoding.past_varint(data, start + 1)
                while element < at:
                    start, element = decoding.span(data, element + 1)
                    self._count(start, element, field_bytes)

    def _count(self, start: i64, end: i64, field_bytes: i64) -> None:
        """A key may double each NUL of a text, and a place at 0, 0 takes 21 bytes for its four."""
        tag, stored = self._data[start], end - start
        size = 2 * stored + 24
        if tag == MAP or tag == ARRAY:  # noqa: SIM109 (this is hot)
            size = 6 * stored if self._whole else max(min(6 * stored, _CUT_KEY_BYTES), size)
        self.rows += 1
        self.size += field_bytes + size


def check(group: Group, old: Document | None, new: Document, census: Census, loosely: bool) -> None:
    """Refuse a document whose index entries a Standard database of hosted Firestore would refuse.

    `loosely`, for imports and derived fields, counts an array's elements once and lets names be long. So does a
    change to a stored document that is past the limits already.
    """
    if _is_surely_within(group, new.path, census):
        return
    refusal = _refusal(group, new, loosely)
    if refusal and old and _refusal(group, old, loosely=False):
        refusal = _refusal(group, new, loosely=True)
    if refusal:
        raise refusal


def _is_surely_within(group: Group, path: str, census: Census) -> bool:
    overhead = entry_overhead(path)
    if overhead >= _SURELY_SHORT_NAME_BYTES or any(index.origin != "auto" for index in group.composites):
        return False
    copies = 4 if group.overrides else 2  # entries for one row of ours: each direction, perhaps in each scope
    return (
        copies * census.rows <= limits.INDEX_ENTRIES_PER_DOCUMENT
        and copies * (census.size + census.rows * overhead) < _ENTRIES_BYTES
    )


def _refusal(group: Group, document: Document, loosely: bool) -> InvalidArgument | None:
    """Count a document's entries as hosted Firestore does."""
    path, fields = document.path, document.fields
    overhead = entry_overhead(path)
    # An element of an array has an entry for each direction of the document's name.
    entries = _single_field_sizes(fields, group.overrides, (), 1 if loosely else 2)
    too_large = not loosely and (
        paths.name_size(path) > limits.INDEXED_NAME_BYTES
        or (bool(entries) and overhead + max(entries) > limits.SINGLE_FIELD_ENTRY_BYTES)
    )
    for index in group.composites:
        if index.origin == "auto":
            continue
        values = [(document.get(f.path), f.mode == "contains") for f in index.spec.fields if f.path != NAME]
        if count := math.prod([len(value_keys(value, elements, False)) for value, elements in values]):
            size = sum([indexed_size(value) for value, elements in values if not elements])
            too_large = too_large or overhead + size > limits.INDEX_ENTRY_BYTES
            entries += [size] * count
    if too_large:
        return InvalidArgument(f"Index entry is too large. Shorten {excerpt(path)} or its indexed values.")
    if len(entries) > limits.INDEX_ENTRIES_PER_DOCUMENT:
        return InvalidArgument(
            f"too many index entries for entity {excerpt(path)}: a document may have "
            f"{limits.INDEX_ENTRIES_PER_DOCUMENT:,}, two for each field and each element of an array. Exempt its large "
            "arrays and maps from indexing."
        )
    if sum(entries) + overhead * len(entries) + sizes.document_size(path, fields) > limits.INDEXED_DOCUMENT_BYTES:
        return InvalidArgument(
            f"Transaction too big. Decrease transaction size: {excerpt(path)} and its index entries may take "
            f"{limits.INDEXED_DOCUMENT_BYTES:,} bytes. Exempt its largest fields from indexing."
        )
    return None


def _single_field_sizes(
    fields: Fields, overrides: tuple[Override, ...], within: FieldPath, per_element: int
) -> list[int]:
    entries: list[int] = []
    for name, value in fields.items():
        field = (*within, name)
        modes = [mode for _, mode in single_field_indexes(overrides, field)]
        name_size = len(".".join(field).encode()) + 1
        if directions := len(modes) - modes.count("contains"):
            entries += [name_size + indexed_size(value)] * directions
        if type(value) is dict:
            entries += _single_field_sizes(value, overrides, field, per_element)
        elif type(value) is list and (copies := per_element * modes.count("contains")):
            distinct = {order.key(element): element for element in value}.values()
            entries += [name_size + indexed_size(element) for element in distinct] * copies
    return entries


def entry_overhead(path: str) -> int:
    """What each index entry of a document takes besides its fields."""
    parent = paths.parent_of(paths.parent_of(path))
    return paths.name_size(path) + (paths.name_size(parent) if parent else 0) + 32


def indexed_size(value: object) -> int:
    return min(sizes.value_size(value), limits.INDEXED_VALUE_BYTES)
