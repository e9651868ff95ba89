"""Random queries that can be listened to, and their form in a request."""

import contextlib

from firebrick.model import codec, paths
from firebrick.model.errors import InvalidArgument
from firebrick.query import And, Filter, Query
from tests.query import oracle
from tests.support import embedded
from tests.support.listening import document_target

OPERATORS = {
    "==": "EQUAL",
    "!=": "NOT_EQUAL",
    "<": "LESS_THAN",
    ">": "GREATER_THAN",
    "in": "IN",
    "not-in": "NOT_IN",
    "<=": "LESS_THAN_OR_EQUAL",
    ">=": "GREATER_THAN_OR_EQUAL",
    "array-contains": "ARRAY_CONTAINS",
    "array-contains-any": "ARRAY_CONTAINS_ANY",
}


def filter_message(where):
    if not isinstance(where, Filter):
        op = "AND" if isinstance(where, And) else "OR"
        return {"composite_filter": {"op": op, "filters": list(map(filter_message, where.parts))}}
    field = {"field_path": paths.format_field(where.field)}
    if where.op in ("is", "is-not"):
        op = where.op.upper().replace("-", "_") + ("_NULL" if where.value is None else "_NAN")
        return {"unary_filter": {"field": field, "op": op}}
    return {"field_filter": {"field": field, "op": OPERATORS[where.op], "value": codec.encode(where.value)}}


def target_message(subject):
    if isinstance(subject, list):
        return document_target(embedded.NAME, *subject)
    cursors = [
        c and {"values": list(map(codec.encode, c.values)), "before": c.before}
        for c in map(subject.get, ("start", "end"))
    ]
    query = {
        "from_": [{"collection_id": subject["collection_id"], "all_descendants": subject["all_descendants"]}],
        "where": subject["where"] and filter_message(subject["where"]),
        "order_by": [
            {"field": {"field_path": paths.format_field(field)}, "direction": 1 + descending}
            for field, descending in subject["orders"]
        ],
        "start_at": cursors[0],
        "end_at": cursors[1],
        "offset": subject["offset"],
        "limit": subject["limit"] and {"value": subject["limit"]},
    }
    return {
        "query": {"parent": f"{embedded.NAME}/documents/{subject['parent']}".rstrip("/"), "structured_query": query}
    }


def random_query(random):
    """Arguments for `Query.build`."""
    while True:
        arguments = oracle.random_query(random)
        if random.random() < 0.4:  # most random filters match little
            arguments["where"] = None
        if arguments["collection_id"] and not (arguments["all_descendants"] and arguments["parent"]):
            with contextlib.suppress(InvalidArgument):
                Query.build(**arguments, enterprise=False, strict=True)
                return arguments
