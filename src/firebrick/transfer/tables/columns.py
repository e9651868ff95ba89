"""From documents to typed columns, with no value lost.

A field is a column of the type that most of its values have. A map's fields are columns too, such as `address.city`.
Whatever does not fit goes to one more column, as JSON:

    {"total": 5, "to": {"city": "Oslo"}}          total   to.city   __other__
    {"total": 2.5, "to": null}                    5.0     Oslo
    {"total": "n/a"}                              2.5               {"to":null}
                                                                    {"total":"n/a"}

So the columns are known only once every document has been seen, by a `Survey`. Its `Grid` then fills them. Both work
on a batch of documents a column at a time, which leaves the loops to the interpreter's own functions.
"""

import collections
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any, NamedTuple

from firebrick.model.paths import FieldPath
from firebrick.model.values import ABSENT, Fields, GeoPoint, Int32, Reference, Timestamp, Value, Vector, number_of
from firebrick.transfer import plain
from firebrick.transfer.tables import cells

FIELDS_MAX = 1000  # PostgreSQL takes 1,600 columns
MAP_FIELDS_MAX = 100  # a map with more is keyed by ids, which make no columns

_Absent = type(ABSENT)
_SCALARS = {
    str: "text",
    int: "integer",
    float: "double",
    bool: "boolean",
    Timestamp: "timestamp",
    bytes: "bytes",
    Reference: "reference",
}
_COMPOUNDS = {GeoPoint: "geopoint", Vector: "vector", list: "array"}  # these have types in Parquet alone
_TYPES = {kind: type_ for type_, kind in (_SCALARS | _COMPOUNDS).items()}
_NOTHING: Fields = {}


class Column(NamedTuple):
    name: str
    kind: str  # one of `_TYPES`, or "json"; or "micros", for a time that is not a field
    element: str = ""  # the kind of an array's
    first_text: str = ""


@dataclass
class _Field:
    """What has been seen at one field path."""

    types: collections.Counter[type] = field(default_factory=collections.Counter)
    elements: set[type] = field(default_factory=set)
    first_text: str = ""
    fields: "dict[str, _Field] | None" = field(default_factory=dict)  # of its maps; None if they have too many

    @property
    def size(self) -> int:
        return 1 + sum(each.size for each in (self.fields or {}).values())

    def commonest(self) -> type:
        """All numbers count together."""
        counts = self.types.copy()
        del counts[_Absent], counts[type(None)]
        if numbers := sum(counts.pop(each, 0) for each in (int, float, Int32)):
            counts[float if float in self.types else int] = numbers
        return max(counts, key=lambda each: (counts[each], each in (int, float)), default=str)


class Survey:
    def __init__(self) -> None:
        self._fields: dict[str, _Field] = {}
        self._room = FIELDS_MAX

    def add(self, documents: list[Fields]) -> None:
        self._add(self._fields, documents, dict.fromkeys(chain.from_iterable(documents)))

    def _add(self, fields: dict[str, _Field], maps: list[Fields], names: dict[str, None]) -> None:
        for name in names:
            if name not in fields and self._room > 0:
                fields[name], self._room = _Field(), self._room - 1
        for name in names.keys() & fields.keys():
            self._note(fields[name], _values(maps, name))

    def _note(self, seen: _Field, values: list[Value]) -> None:
        types = collections.Counter(map(type, values))
        seen.types += types
        if str in types and not seen.first_text:
            seen.first_text = next((value for value in values if type(value) is str and value), "")
        if list in types:
            seen.elements.update(map(type, chain.from_iterable(value for value in values if type(value) is list)))
        if dict in types and seen.fields is not None:
            maps = [value for value in values if type(value) is dict]
            names = dict.fromkeys(chain.from_iterable(maps))
            if len(names.keys() - seen.fields.keys()) <= min(self._room, MAP_FIELDS_MAX - len(seen.fields)):
                self._add(seen.fields, maps, names)
            else:
                self._room, seen.fields = self._room + seen.size - 1, None

    def grid(self, is_csv: bool) -> "Grid":
        return Grid(_plan(self._fields, (), is_csv), is_csv)


class _Map(NamedTuple):
    path: FieldPath
    parts: "dict[str, _Map | Column]"


def _plan(fields: dict[str, _Field], path: FieldPath, is_csv: bool) -> _Map:
    parts: dict[str, _Map | Column] = {}
    for name, seen in sorted(fields.items()):
        type_, column = seen.commonest(), cells.column_name((*path, name))
        if type_ is dict and seen.fields:
            parts[name] = _plan(seen.fields, (*path, name), is_csv)
        elif type_ in _SCALARS:
            parts[name] = Column(column, _SCALARS[type_], first_text=seen.first_text)
        elif is_csv or type_ not in _COMPOUNDS or (type_ is list and not _element_kind(seen.elements)):
            parts[name] = Column(column, "json")
        else:
            parts[name] = Column(column, _COMPOUNDS[type_], _element_kind(seen.elements))
    return _Map(path, parts)


def _element_kind(types: set[type]) -> str:
    if types == {int, float}:
        return "double"
    return next((_SCALARS[each] for each in (str, int, float, bool) if types <= {each}), "")


class Grid:
    def __init__(self, root: _Map, is_csv: bool) -> None:
        self._root = root
        self._is_csv = is_csv
        self.columns = list(_columns(root))
        self.misfits: collections.Counter[str] = collections.Counter()
        """By column name, how many values of another type have gone to `cells.OTHER`."""

    def split(self, documents: list[Fields]) -> list[list[Any]]:
        """The cells of each column, with None for an empty one, and last those of `cells.OTHER`."""
        others: dict[int, Fields] = collections.defaultdict(dict)
        columns = list(self._split(self._root, documents, others))
        return [*columns, [plain.to_json(others[row]) if row in others else None for row in range(len(documents))]]

    def _split(self, plan: _Map, maps: list[Fields], others: dict[int, Fields]) -> Iterator[list[Any]]:
        if unplanned := set(chain.from_iterable(maps)).difference(plan.parts):
            for row, each in enumerate(maps):
                for name in sorted(unplanned.intersection(each)):
                    others[row][cells.column_name((*plan.path, name))] = each[name]
        for name, part in plan.parts.items():
            values = _values(maps, name)
            if isinstance(part, Column):
                yield self._cells(part, values, others)
                continue
            inner, column = (
                [value if type(value) is dict else _NOTHING for value in values],
                cells.column_name(part.path),
            )
            for row, value in enumerate(values):
                if not inner[row] and value is not ABSENT:
                    others[row][column] = value
            yield from self._split(part, inner, others)

    def _all_at_once(self, column: Column, values: list[Value]) -> list[Any] | None:
        """The cells, in the usual case that all values fit."""
        types = set(map(type, values))
        if _Absent in types:
            if (present := self._all_at_once(column, [value for value in values if value is not ABSENT])) is None:
                return None
            rest = iter(present)
            return [None if value is ABSENT else next(rest) for value in values]
        if column.kind == "json":
            return plain.each_to_json(values) if types <= {dict, *_COMPOUNDS} else None
        if not types <= {_TYPES[column.kind]} or (column.kind, column.element) == ("array", "double"):
            return None
        if self._is_csv and column.kind in ("text", "bytes", "double"):
            return values if all(map(math.isfinite, values) if column.kind == "double" else values) else None
        return values

    def _cells(self, column: Column, values: list[Value], others: dict[int, Fields]) -> list[Any]:
        if (found := self._all_at_once(column, values)) is not None:
            return found
        found = [None if value is ABSENT else self._cell(column, value) for value in values]
        for row, value in enumerate(values):
            if found[row] is None and value is not ABSENT:
                others[row][column.name] = value
                if value is not None and value != "":
                    self.misfits[column.name] += 1
        return found

    def _cell(self, column: Column, value: Value) -> Any:
        """None if the value does not fit. An empty cell of a CSV file stands for a field that is not there."""
        kind, type_ = column.kind, type(value)
        if type_ in (int, Int32):
            return number_of(value) if kind == "integer" else _double(number_of(value)) if kind == "double" else None
        if kind == "json":
            return None if value is None or type_ in _SCALARS else plain.to_json(value)
        if type_ is not _TYPES[kind]:
            return None
        if type_ is list and column.element == "double":
            doubles = [_double(each) if type(each) is int else each for each in value]
            return None if None in doubles else doubles
        if self._is_csv and type_ in (str, bytes, float):
            return value if (math.isfinite(value) if type_ is float else value) else None
        return value


def _values(maps: list[Fields], name: str) -> list[Value]:
    return list(map(dict.get, maps, repeat(name), repeat(ABSENT)))


def _double(number: int) -> float | None:
    return float(number) if abs(number) <= cells.EXACT_MAX else None


def _columns(plan: _Map) -> Iterator[Column]:
    for part in plan.parts.values():
        yield from [part] if isinstance(part, Column) else _columns(part)
