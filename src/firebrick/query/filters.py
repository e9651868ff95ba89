"""Filters, and what they match.

A query's filter is expanded to an OR of `Clause`s. A clause is a set of conditions on `order` keys: this field has that
key, lies in these spans, or is an array with an element of that key. Index scans, listeners and locks all work from
those conditions, so they cannot disagree.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from firebrick.model import limits, order, paths
from firebrick.model.documents import Document
from firebrick.model.errors import InvalidArgument
from firebrick.model.paths import NAME, FieldPath
from firebrick.model.values import ABSENT, Reference, Value
from firebrick.query import spans
from firebrick.query.spans import Spans

Operator: TypeAlias = Literal[
    "==", "!=", "<", "<=", ">", ">=", "in", "not-in", "array-contains", "array-contains-any", "is", "is-not"
]
"""`is` and `is-not` take null or NaN. In the Standard edition nothing equals those two for any other operator."""

INEQUALITIES = frozenset({"<", "<=", ">", ">=", "!=", "not-in", "is-not"})
_NEGATIONS = ("!=", "not-in", "is-not")
_LIST_OPERATORS = {"in": "'IN'", "not-in": "'NOT_IN'", "array-contains-any": "'ARRAY_CONTAINS_ANY'"}
_EXPANDS_TO: dict[Operator, Operator] = {"in": "==", "array-contains-any": "array-contains"}


@dataclass(slots=True)
class Filter:
    field: FieldPath
    op: Operator
    value: Value  # a list for `in`, `not-in` and `array-contains-any`; a Reference for `__name__`


@dataclass(slots=True)
class And:
    parts: Sequence["Where"]


@dataclass(slots=True)
class Or:
    parts: Sequence["Where"]


Where: TypeAlias = Filter | And | Or


def field_key(field: FieldPath, value: Value, whole: bool) -> bytes:
    """The key that an operand or a cursor value is compared by. A document's name is compared as its path."""
    if field != NAME:
        return order.key(value, whole)
    if type(value) is not Reference:
        raise InvalidArgument("__key__ filter value must be a Key: compare __name__ with a document reference.")
    return order.path_key(paths.split_name(value.name)[1])


def document_key(document: Document, field: FieldPath, whole: bool) -> bytes | None:
    """The key of a document's field, or None if it has no such field."""
    if field == NAME:
        return order.path_key(document.path)
    value = document.get(field)
    return None if value is ABSENT else order.key(value, whole)


class Clause:
    """Filters that must all hold. None of them is `in` or `array-contains-any`."""

    __slots__ = ("contains", "equal", "filters", "is_empty", "ranges", "whole")

    def __init__(self, filters: Sequence[Filter], whole: bool, known: dict[int, list[bytes]]) -> None:
        """`known` keeps the keys of operands, by their filter's id, for the other clauses that share it."""
        self.filters = filters
        self.whole = whole
        self.equal: dict[FieldPath, bytes] = {}
        self.ranges: dict[FieldPath, Spans] = {}  # of fields that are not in `equal`
        self.contains: list[tuple[FieldPath, bytes]] = []
        self.is_empty = False  # nothing can match
        for condition in filters:
            if id(condition) not in known:
                operands = condition.value if condition.op == "not-in" else [condition.value]
                known[id(condition)] = [field_key(condition.field, operand, whole) for operand in operands]
            self._add(condition.field, condition.op, known[id(condition)])
        for field in self.ranges.keys() & self.equal.keys():
            self.is_empty |= not spans.hold(self.ranges.pop(field), self.equal[field])

    def _add(self, field: FieldPath, op: Operator, keys: list[bytes]) -> None:
        if op in _NEGATIONS:
            self.is_empty |= op != "is-not" and order.NULL in keys and not self.whole
            return self._narrow(field, spans.without([order.NULL, *keys]))
        (key,) = keys
        odd = key in (order.NULL, order.NAN)
        self.is_empty |= odd and op != "is" and not self.whole
        if op == "array-contains":
            if (field, key) not in self.contains:
                self.contains.append((field, key))
        elif op in ("==", "is"):
            self.is_empty |= self.equal.setdefault(field, key) != key
        else:
            first, last = spans.EVERYTHING[0] if field == NAME else order.type_range(key)
            edge = key if op in ("<", ">=") else order.after(key)
            self._narrow(field, ((first, edge),) if op[0] == "<" else ((edge, last),))
        return None

    def _narrow(self, field: FieldPath, allowed: Spans) -> None:
        self.ranges[field] = spans.intersect(self.ranges.get(field, spans.EVERYTHING), allowed)
        self.is_empty |= not self.ranges[field]

    def matches(self, document: Document, element_keys: dict[FieldPath, set[bytes]]) -> bool:
        """`element_keys` keeps what was worked out of this document's arrays, for the other clauses."""
        if self.is_empty:
            return False
        whole = self.whole
        for field, key in self.equal.items():
            if document_key(document, field, whole) != key:
                return False
        for field, allowed in self.ranges.items():
            found = document_key(document, field, whole)
            if found is None or not spans.hold(allowed, found):
                return False
        for field, key in self.contains:
            if field not in element_keys:
                elements = document.get(field)
                element_keys[field] = {order.key(one, whole) for one in elements} if type(elements) is list else set()
            if key not in element_keys[field]:
                return False
        return True

    def identity(self) -> tuple[Any, ...]:
        """Equal for clauses that match the same documents for the same reasons."""
        parts = self.equal.items(), self.ranges.items(), self.contains
        return self.is_empty, *(tuple(sorted(part)) for part in parts)  # a listener keeps this, and sets are large


def expand(where: Where | None, whole: bool, strict: bool) -> list[Clause]:
    """The clauses of a filter. With `strict`, refuse what the Standard edition refuses."""
    if where is None:
        return [Clause((), whole, {})]
    most = limits.DISJUNCTIONS if strict else limits.ENTERPRISE_DISJUNCTIONS
    count = _count(where)
    if strict:
        _check_operators(where)
    if count > most:
        raise InvalidArgument(
            f"Too many disjunctions after normalization. Result had {count} disjunctions which is more than the "
            f"maximum of {most}: each value of 'in' or 'array-contains-any' counts as one."
        )
    if not strict and count > 1 and count * _widest(where) > limits.EXPANDED_FILTERS:
        raise InvalidArgument(
            f"The filter is too complex: it expands to more than {limits.EXPANDED_FILTERS} conditions."
        )
    known: dict[int, list[bytes]] = {}
    clauses = [Clause(filters, whole, known) for filters in _expand(where, whole)]
    if strict and any(sum(f.op == "array-contains" for f in clause.filters) > 1 for clause in clauses):
        raise InvalidArgument(
            "A maximum of 1 'ARRAY_CONTAINS' filter is allowed per disjunction. 'ARRAY_CONTAINS_ANY' counts as one."
        )
    return clauses


def _count(where: Where) -> int:
    """How many clauses there will be. This also refuses what no edition accepts."""
    if not isinstance(where, Filter):
        if isinstance(where, Or) and not where.parts:
            raise InvalidArgument("Composite filter must have at least one sub-filter.")
        counts = [_count(part) for part in where.parts]
        return sum(counts) if isinstance(where, Or) else math.prod(counts)
    if where.field == NAME and where.op.startswith("array-"):
        raise InvalidArgument(f"'{where.op}' cannot be used on __name__.")
    if where.op in _LIST_OPERATORS and not (type(where.value) is list and where.value):
        raise InvalidArgument(f"{_LIST_OPERATORS[where.op]} requires a non-empty ArrayValue.")
    return len(where.value) if where.op in _EXPANDS_TO else 1


def _widest(where: Where) -> int:
    """The most filters that one clause will have."""
    if isinstance(where, Filter):
        return 1
    widths = [_widest(part) for part in where.parts]
    return max(widths) if isinstance(where, Or) else sum(widths)


def _expand(where: Where, whole: bool) -> list[tuple[Filter, ...]]:
    if isinstance(where, Or):
        return [clause for part in where.parts for clause in _expand(part, whole)]
    if isinstance(where, And):
        parts = [_expand(part, whole) for part in where.parts]
        if len(parts) == 1:
            return parts[0]
        return [tuple(itertools.chain.from_iterable(choice)) for choice in itertools.product(*parts)]
    if single := _EXPANDS_TO.get(where.op):
        return [(Filter(where.field, single, value),) for value in where.value]
    if where.op in ("!=", "not-in") and where.field != NAME and not whole:
        # NaN rules nothing out. Left in, it would let rules prove that the field is not NaN.
        operands = where.value if where.op == "not-in" else [where.value]
        ordinary = [operand for operand in operands if order.key(operand) != order.NAN]
        if len(ordinary) < len(operands):
            return [(Filter(where.field, "not-in", ordinary),)]
    return [(where,)]


def walk(where: Where) -> list[Where]:
    return [where] if isinstance(where, Filter) else [where, *[node for part in where.parts for node in walk(part)]]


def _check_operators(where: Where) -> None:
    nodes = walk(where)
    for node in nodes:
        if isinstance(node, Filter) and node.op in _LIST_OPERATORS:
            most = limits.NOT_IN_VALUES if node.op == "not-in" else limits.DISJUNCTIONS
            if len(node.value) > most:
                raise InvalidArgument(f"{_LIST_OPERATORS[node.op]} supports up to {most} comparison values.")
    negations = [node for node in nodes if isinstance(node, Filter) and node.op in _NEGATIONS]
    if len(negations) > 1:
        raise InvalidArgument(
            "Only a single 'NOT_EQUAL', 'NOT_IN', 'IS_NOT_NAN', or 'IS_NOT_NULL' filter allowed per query."
        )
    disjunctive = any(isinstance(node, Or) or (isinstance(node, Filter) and node.op in _EXPANDS_TO) for node in nodes)
    if disjunctive and negations and negations[0].op == "not-in":
        raise InvalidArgument("'NOT_IN' cannot be used in the same query with 'IN', 'ARRAY_CONTAINS_ANY' or 'OR'.")
