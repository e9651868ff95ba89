"""The index rows that a document has under a Config.

Fields are found and compared in the stored bytes. Only one that has rows, and that a write has changed, is decoded.
"""

import functools
import itertools
from collections.abc import Collection
from typing import Final

from mypy_extensions import i64

from firebrick.database.config import Config, Index, Override, single_field_indexes
from firebrick.database.layout import CONTAINS, ORDERED, Layout
from firebrick.model import decoding, order, paths
from firebrick.model.decoding import DOCUMENT_ENTRY, Decoder
from firebrick.model.documents import HEADER_BYTES, Document
from firebrick.model.paths import NAME, FieldPath
from firebrick.model.values import ABSENT, Value

_CACHED_MAX: Final = 8192
_NEVER: Final = 1 << 61
_name_keys: Final[dict[bytes, bytes]] = {}  # compiled code looks in a dict directly, but must call an `lru_cache`


def _name_key(name: bytes) -> bytes:
    if len(_name_keys) > _CACHED_MAX:
        _name_keys.clear()
    key = _name_keys[name] = order.text(name.decode())
    return key


@functools.lru_cache(maxsize=_CACHED_MAX)
def row_kinds(overrides: tuple[Override, ...], field: FieldPath) -> tuple[bool, bool]:
    """Whether a field has a row for its value, which serves both directions, and rows for its elements."""
    indexes = single_field_indexes(overrides, field)
    return (False, "asc") in indexes or (False, "desc") in indexes, (False, "contains") in indexes


def value_keys(value: Value, elements: bool, whole: bool) -> Collection[bytes]:
    """What stands for a field in an index of its value, or of its elements."""
    if elements:
        return {order.key(element, whole) for element in value} if type(value) is list else ()
    return () if value is ABSENT else (order.key(value, whole),)


class _Fields:
    """A choice of single-field rows."""

    def __init__(self, names: Collection[str] | None, overrides: tuple[Override, ...], whole: bool) -> None:
        self._names = None if names is None else {name: name.encode() for name in names}  # top-level; None for all
        self._encoded = list(self._names.values()) if self._names else []
        self._overrides = overrides
        self._whole = whole

    def rows(self, document: Document, prefix: bytes, name_key: bytes, only: Collection[str] | None) -> list[bytes]:
        rows: list[bytes] = []
        data = document.row
        decoder = Decoder(data)
        if only is None and self._names is None:
            at = decoding.past_name(data, HEADER_BYTES)
            while at < len(data) and data[at] == DOCUMENT_ENTRY:
                name, start, at = decoding.entry(data, at)
                self._add(rows, name, decoder.value(start, at), prefix, name_key)
            return rows
        for name in self._among(only):
            start, end = document.span_of(name)
            if end:
                self._add(rows, name, decoder.value(start, end), prefix, name_key)
        return rows

    def changed_rows(
        self, old: Document, new: Document, prefix: bytes, name_key: bytes, touched: Collection[str] | None
    ) -> tuple[list[bytes], list[bytes]]:
        """The rows of each version, leaving out fields that are the same in both."""
        if touched is None and self._names is None:
            return self._side_by_side(old.row, new.row, prefix, name_key)
        before: list[bytes] = []
        after: list[bytes] = []
        for name in self._among(touched):
            old_start, old_end = old.span_of(name)
            start, end = new.span_of(name)
            if old.row[old_start:old_end] != new.row[start:end]:
                if old_end:
                    self._add(before, name, Decoder(old.row).value(old_start, old_end), prefix, name_key)
                if end:
                    self._add(after, name, Decoder(new.row).value(start, end), prefix, name_key)
        return before, after

    def _side_by_side(self, old: bytes, new: bytes, prefix: bytes, name_key: bytes) -> tuple[list[bytes], list[bytes]]:
        """Fields are stored much in the order of their names. A pair that this misses only has its rows in both."""
        before: list[bytes] = []
        after: list[bytes] = []
        old_decoder, decoder = Decoder(old), Decoder(new)
        old_at, at = decoding.past_name(old, HEADER_BYTES), decoding.past_name(new, HEADER_BYTES)
        while True:
            old_name, old_start, old_end = _entry_if_any(old, old_at)
            name, start, end = _entry_if_any(new, at)
            if not (old_end or end):
                return before, after
            if old_name == name and old[old_start:old_end] == new[start:end]:
                old_at, at = old_end, end
                continue
            is_paired = old_name == name
            is_old_first = not is_paired and old_name < name
            if is_paired or is_old_first:
                self._add(before, old_name, old_decoder.value(old_start, old_end), prefix, name_key)
                old_at = old_end
            if not is_old_first:
                self._add(after, name, decoder.value(start, end), prefix, name_key)
                at = end

    def _among(self, only: Collection[str] | None) -> list[bytes]:
        if only is None:
            return self._encoded
        if (names := self._names) is None:
            return [name.encode() for name in only]
        return [names[name] for name in only if name in names]

    def _add(self, rows: list[bytes], name: bytes, value: Value, prefix: bytes, name_key: bytes) -> None:
        name_part = _name_keys.get(name) or _name_key(name)
        if self._overrides:
            self._add_nested(rows, value, prefix + name_part, name_key, (name.decode(),))
        elif type(value) is dict or type(value) is list:
            self._add_nested(rows, value, prefix + name_part, name_key, ())
        else:
            rows.append(b"%b%b%b%b%b" % (prefix, name_part, ORDERED, order.key(value, self._whole), name_key))

    def _add_nested(self, rows: list[bytes], value: Value, prefix: bytes, name_key: bytes, field: FieldPath) -> None:
        """`field` is empty if no override could apply to it."""
        whole = self._whole
        ordered = contains = True
        if field:
            ordered, contains = row_kinds(self._overrides, field)
        if type(value) is list and contains:
            keys = [order.key(element, whole) for element in value]
            for key in dict.fromkeys(keys):
                rows.append(b"%b%b%b%b" % (prefix, CONTAINS, key, name_key))
            if ordered:
                rows.append(b"%b%b%b%b" % (prefix, ORDERED, order.array_key(keys, whole), name_key))
        elif ordered:
            rows.append(b"%b%b%b%b" % (prefix, ORDERED, order.key(value, whole), name_key))
        if type(value) is dict:
            for name, inner in value.items():
                self._add_nested(rows, inner, prefix + order.text(name), name_key, (*field, name) if field else ())


def _entry_if_any(row: bytes, at: i64) -> tuple[bytes, i64, i64]:
    """Past the last field, a name that sorts after all others."""
    return decoding.entry(row, at) if at < len(row) and row[at] == DOCUMENT_ENTRY else (order.HIGHEST, 0, 0)


class Group:
    """What is indexed in the collections of one id."""

    def __init__(self, config: Config, layout: Layout, collection_id: str, every_field: bool) -> None:
        self.prefix = layout.group(collection_id)
        self.overrides = config.overrides_of(collection_id)
        self.composites = [
            index
            for index in config.indexes
            if index.spec.collection_id == collection_id and index.spec.has_rows and not index.dropped
        ]
        state, reindex = config.field_indexes, config.reindexes.get(collection_id)
        names = None if every_field else state.used.get(collection_id, {})
        self.kept = _Fields(names, self.overrides, config.enterprise)
        # While a job is removing rows, a stored document may have more than those that are kept.
        self.possible = _Fields(names if state.settled else None, (), config.enterprise)
        self.has_strays = not (every_field or state.settled) or (reindex is not None and not reindex.done)


class Indexer:
    def __init__(self, config: Config, layout: Layout, every_field: bool = False) -> None:
        """With `every_field`, it gives the rows that there would be if no field waited for its first use."""
        self.config = config
        self.layout = layout
        self.every_field = every_field or config.field_indexes.every
        self.uniques: dict[str, list[Index]] = {}  # by collection id
        for index in config.indexes:
            if index.spec.unique and not (index.dropped or index.is_halted):
                self.uniques.setdefault(index.spec.collection_id, []).append(index)
        self.added_at: dict[bytes, int] = {}  # the rows that recent updates added, which `endings` keeps
        self.replaced_at = _NEVER  # no later commit has deleted a document and written it again; see `endings`
        self._whole = config.enterprise
        self._groups: dict[str, Group] = {}
        self._collections: dict[str, tuple[Group, bytes]] = {}
        self._of_every_field: Indexer | None = None

    def of_every_field(self) -> "Indexer":
        """Limits, and whatever describes hosted Firestore, go by this one's rows."""
        if self.every_field:
            return self
        self._of_every_field = self._of_every_field or Indexer(self.config, self.layout, every_field=True)
        return self._of_every_field

    def place_of(self, path: str) -> tuple[Group, bytes]:
        """What is indexed of a document, and how the keys of its single-field rows begin."""
        collection = path[: path.rfind("/")]
        if (known := self._collections.get(collection)) is not None:
            return known
        if len(self._collections) > _CACHED_MAX // 8:
            self._collections.clear()
            self._groups.clear()
        collection_id = paths.id_of(collection)
        if collection_id not in self._groups:
            self._groups[collection_id] = Group(self.config, self.layout, collection_id, self.every_field)
        place = self._groups[collection_id], self.layout.single_fields + order.path_key(collection)
        self._collections[collection] = place
        return place

    def rows(
        self, document: Document, name_key: bytes, only: Collection[str] | None = None, exempt: bool = True
    ) -> list[bytes]:
        """The keys of a document's index rows, where `name_key` is its `order.path_key`.

        With `only`, just the rows that depend on those top-level fields. Without `exempt`, also those that it may still
        have from before an exemption, or from when every field was indexed.
        """
        group, prefix = self.place_of(document.path)
        rows = (group.kept if exempt else group.possible).rows(document, prefix, name_key, only)
        if only is None:
            rows.append(group.prefix + name_key)
        for index in group.composites:
            if only is None or _depends_on(index, only):
                rows += self.composite_rows(index, document, name_key)
        return rows

    def field_rows(self, document: Document, name_key: bytes, names: Collection[str]) -> list[bytes]:
        """The single-field rows of some top-level fields."""
        group, prefix = self.place_of(document.path)
        return group.kept.rows(document, prefix, name_key, names)

    def composite_rows(self, index: Index, document: Document, name_key: bytes) -> list[bytes]:
        prefix = self.layout.composite(index.id)
        if not index.spec.group:
            prefix += order.path_key(paths.parent_of(document.path))
        columns: list[Collection[bytes]] = [(prefix,)]
        for field in index.spec.fields:
            keys: Collection[bytes] = (name_key,)
            if field.path != NAME:
                keys = value_keys(document.get(field.path), field.mode == "contains", self._whole)
            if not keys:
                return []
            columns.append([order.invert(key) for key in keys] if field.mode == "desc" else keys)
        return list(map(b"".join, itertools.product(*columns)))

    def difference(
        self, old: Document | None, new: Document | None, name_key: bytes, touched: Collection[str] | None
    ) -> tuple[list[bytes], list[bytes]]:
        """The rows to add and to drop. `touched`, if known, names the top-level fields that may differ."""
        if old is None:
            return ([] if new is None else self.rows(new, name_key)), []
        group, prefix = self.place_of(old.path)
        if new is None:
            return [], self.rows(old, name_key, None, not group.has_strays)
        before, after = group.kept.changed_rows(old, new, prefix, name_key, touched)
        for index in group.composites:
            if (touched is None or _depends_on(index, touched)) and _differs(index, old, new):
                before += self.composite_rows(index, old, name_key)
                after += self.composite_rows(index, new, name_key)
        added, dropped = _without_common(after, before)
        if group.has_strays:
            had, may_have = group.possible.changed_rows(old, new, prefix, name_key, touched)
            dropped = list({*dropped, *_without_common(had, may_have)[0]})
        return added, dropped


def _depends_on(index: Index, names: Collection[str]) -> bool:
    return any(field.path[0] in names for field in index.spec.fields)


def _differs(index: Index, old: Document, new: Document) -> bool:
    for field in index.spec.fields[:-1]:
        name = field.path[0].encode()
        old_start, old_end = old.span_of(name)
        start, end = new.span_of(name)
        if old.row[old_start:old_end] != new.row[start:end]:
            return True
    return False


def _without_common(these: list[bytes], those: list[bytes]) -> tuple[list[bytes], list[bytes]]:
    if not these or not those:
        return these, those
    if len(these) * len(those) <= 4 and not any(key in those for key in these):  # as in most updates
        return these, those
    common = set(these).intersection(those)
    if not common:
        return these, those
    return [key for key in these if key not in common], [key for key in those if key not in common]
