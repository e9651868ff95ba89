"""Which conditions of a pipeline the query layer can apply, and what they are called there.

A query's filter must match every document that the condition holds for. It may match more, because the source checks
the condition itself too. So `not_equal`, which holds for a missing field, is never handed down; nor is a value so
long that the Standard edition would compare only its start.
"""

import math
from collections.abc import Iterable, Sequence

from firebrick.model import order, paths
from firebrick.model.errors import InvalidArgument
from firebrick.model.paths import NAME, FieldPath
from firebrick.model.values import ABSENT, Reference, Value
from firebrick.pipeline import bounds
from firebrick.pipeline.columns import METADATA
from firebrick.pipeline.expressions import Constant, Expression, Field, name_of
from firebrick.query.filters import And, Filter, Operator, Or, Where

_RANGES: dict[str | None, Operator] = {
    "less_than": "<",
    "less_than_or_equal": "<=",
    "greater_than": ">",
    "greater_than_or_equal": ">=",
}
_MIRRORED: dict[Operator, Operator] = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def stored_field(expression: Expression) -> FieldPath | None:
    """The field that an expression is, if queries know it."""
    if isinstance(expression, Field) and (expression.path == NAME or expression.path[0] not in METADATA):
        return expression.path
    return None


def required_field(condition: Expression) -> FieldPath | None:
    """The field in `exists(field)`."""
    return stored_field(condition.children[0]) if name_of(condition) == "exists" else None


def document_path(value: Value, database: str) -> str | None:
    """The path of the document that a value refers to, if there can be one in this database."""
    try:
        return paths.parse_document(value.name, database) if type(value) is Reference else None
    except InvalidArgument:
        return None


def equality(field: FieldPath, value: Value, database: str, contains: bool = False) -> Filter | None:
    """The filter for a field that equals a value, or is an array that contains it."""
    if value is ABSENT or (field == NAME and (contains or not document_path(value, database))):
        return None
    if order.key(value) in (order.NULL, order.NAN):
        return None if contains else Filter(field, "is", value)
    return Filter(field, "array-contains" if contains else "==", value)


def translate(condition: Expression, database: str) -> Where | None:
    """The filter for a condition that cannot fail, or None if there is none."""
    name, children = name_of(condition), condition.children
    if name == "or":
        return _combine(Or, [translate(child, database) for child in children])
    if name == "and":  # SDKs that turn a query into a pipeline put an `exists` beside each comparison
        return _combine(And, [translate(child, database) for child in children if not required_field(child)])
    if name is None or len(children) != 2:
        return None
    mirrored = isinstance(children[0], Constant) and (name == "equal" or name in _RANGES)
    subject, operand = children[::-1] if mirrored else children
    field = stored_field(subject)
    if field is None or not isinstance(operand, Constant):
        return None
    value, contains = operand.value, name.startswith("array_contains")
    if name in ("equal", "array_contains"):
        return equality(field, value, database, contains)
    if name in ("equal_any", "array_contains_any", "array_contains_all") and type(value) is list:
        parts = [equality(field, element, database, contains) for element in value[: bounds.PUSHED_DISJUNCTIONS + 1]]
        return _combine(And if name == "array_contains_all" else Or, parts)
    if name in _RANGES and (same := equality(field, value, database)) and same.op == "==" and not order.is_cut(value):
        return Filter(field, _MIRRORED[_RANGES[name]] if mirrored else _RANGES[name], value)
    return None


def ranged_field(where: Where) -> FieldPath | None:
    """The field of a range, or of ranges combined. A query with such a filter is ordered by that field."""
    if isinstance(where, Filter):
        return where.field if where.op in _MIRRORED else None
    return ranged_field(where.parts[0])


def _combine(kind: type[And] | type[Or], parts: Sequence[Where | None]) -> Where | None:
    """A range loses the documents that lack its field, so it can be combined only with ranges of that field."""
    usable = [part for part in parts if part is not None]
    if len(usable) < len(parts) or len(set(map(ranged_field, usable))) != 1:
        return None
    return kind(usable) if _disjunctions(kind(usable)) <= bounds.PUSHED_DISJUNCTIONS else None


def all_of(filters: Iterable[Where]) -> Where | None:
    """As many of the filters as can be planned together."""
    parts: list[Where] = []
    count = 1
    for part in filters:
        if count * _disjunctions(part) <= bounds.PUSHED_DISJUNCTIONS and len(parts) < bounds.PUSHED_FILTERS:
            parts.append(part)
            count *= _disjunctions(part)
    return And(parts) if parts else None


def _disjunctions(where: Where) -> int:
    if isinstance(where, Filter):
        return 1
    counts = map(_disjunctions, where.parts)
    return sum(counts) if isinstance(where, Or) else math.prod(counts)
