"""A query without its values: what all runs of one line of an app's code have in common."""

import functools

from firebrick.insight.tallies import pattern_of
from firebrick.model import paths
from firebrick.model.paths import FieldPath
from firebrick.query import Query
from firebrick.query.query import Conditions, Order

_SHAPE_CHARACTERS = 500
_SHAPES_REMEMBERED = 256


def scope_of(query: Query) -> str:
    collection = query.collection
    return pattern_of(collection) if collection else f"**/{query.collection_id or '*'}"


def shape_of(query: Query) -> str:
    """For example `posts where author == ? order by date desc limit ?`. Every query needs it, for the bill."""
    nearest = query.nearest.field if query.nearest else None
    ending = " offset ?" * bool(query.offset) + " limit ?" * (query.limit is not None)
    wording = (_remembered_wording if query.is_small else _wording)(query.conditions, query.explicit_orders, nearest)
    return (scope_of(query) + wording + ending)[:_SHAPE_CHARACTERS]


def _wording(clauses: tuple[Conditions, ...], orders: tuple[Order, ...], nearest: FieldPath | None) -> str:
    alternatives = dict.fromkeys(map(_conditions, clauses))
    parts = (
        any(alternatives) and " where " + " or ".join(alternatives),
        orders and " order by " + ", ".join(paths.format_field(field) + " desc" * down for field, down in orders),
        nearest and f" nearest to {paths.format_field(nearest)}",
    )
    return "".join(part for part in parts if isinstance(part, str))


_remembered_wording = functools.lru_cache(_SHAPES_REMEMBERED)(_wording)


def _conditions(conditions: Conditions) -> str:
    return " and ".join(sorted(f"{paths.format_field(field)} {op} ?" for field, op in conditions))
