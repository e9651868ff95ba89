"""A query without its values: what all runs of one line of an app's code have in common."""

from collections.abc import Hashable

from firebrick.insight.keynames import pattern_of
from firebrick.model import paths
from firebrick.model.paths import FieldPath
from firebrick.query import Query
from firebrick.query.filters import Clause

_SHAPE_CHARACTERS = 500


def index_needs(query: Query) -> Hashable:
    """Equal for queries that need the same indexes. It is much cheaper than a shape."""
    conditions = [(condition.field, condition.op) for clause in query.clauses for condition in clause.filters]
    return query.collection_id, query.all_descendants, query.orders, query.required, not query.nearest, *conditions


def fields_of(query: Query) -> set[FieldPath]:
    """The fields whose indexes a query may use."""
    filtered = {condition.field for clause in query.clauses for condition in clause.filters}
    return {*filtered, *(field for field, _ in query.orders), *query.required}


def scope_of(query: Query) -> str:
    collection = query.collection
    return pattern_of(collection) if collection else f"**/{query.collection_id or '*'}"


def shape_of(query: Query) -> str:
    """For example `posts where author == ? order by date desc limit ?`."""
    alternatives = dict.fromkeys(map(_conditions, query.clauses))
    orders = [paths.format_field(field) + " desc" * descending for field, descending in query.explicit_orders]
    parts = (
        scope_of(query),
        any(alternatives) and "where " + " or ".join(alternatives),
        orders and "order by " + ", ".join(orders),
        query.nearest and f"nearest to {paths.format_field(query.nearest.field)}",
        query.offset and "offset ?",
        query.limit is not None and "limit ?",
    )
    return " ".join(part for part in parts if isinstance(part, str))[:_SHAPE_CHARACTERS]


def _conditions(clause: Clause) -> str:
    return " and ".join(
        sorted(f"{paths.format_field(condition.field)} {condition.op} ?" for condition in clause.filters)
    )
