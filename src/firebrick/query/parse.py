"""From the API's `StructuredQuery` to a `Query`."""

import math
from collections.abc import Sequence

from firebrick.model import admission, limits, paths, sizes
from firebrick.model.errors import FailedPrecondition, InvalidArgument, excerpt
from firebrick.model.paths import NAME, FieldPath
from firebrick.model.protos import Message
from firebrick.model.values import Reference, Value, Vector
from firebrick.query.filters import And, Filter, Operator, Or, Where
from firebrick.query.query import Cursor, Measure, Nearest, Order, Query

_FIELD_OPERATORS: dict[int, Operator] = {
    1: "<",
    2: "<=",
    3: ">",
    4: ">=",
    5: "==",
    6: "!=",
    7: "array-contains",
    8: "in",
    9: "array-contains-any",
    10: "not-in",
}
_UNARY_OPERATORS: dict[int, tuple[Operator, Value]] = {
    2: ("is", math.nan),
    3: ("is", None),
    4: ("is-not", math.nan),
    5: ("is-not", None),
}
_COMPOSITES: dict[int, type[And | Or]] = {1: And, 2: Or}
_MEASURES: dict[int, Measure] = {1: "euclidean", 2: "cosine", 3: "dot_product"}
_DESCENDING = 2
_PARTS_MAX = limits.DISJUNCTIONS * limits.QUERY_COMPONENTS  # filters, or orders, in any edition


def parse_query(message: Message, parent_name: str, enterprise: bool) -> Query:
    database, parent = paths.parse_parent(parent_name)
    parser = _Parser(database, enterprise)
    sources, order_by = message.from_, message.order_by
    if len(sources) > 1:
        raise InvalidArgument("A query may select from only one collection.")
    source = sources[0] if sources else None
    collection_id = source and source.collection_id
    if len(order_by) > _PARTS_MAX:
        raise InvalidArgument(f"A query may not order by more than {_PARTS_MAX} fields.")
    orders = [_order(each) for each in order_by[:]]
    selected = [field.field_path for field in message.select.fields] if message.HasField("select") else None
    return Query.build(
        parent,
        paths.check_id(collection_id) if collection_id else None,
        enterprise=enterprise,
        all_descendants=bool(source and source.all_descendants),
        where=parser.where(message.where) if message.HasField("where") else None,
        orders=orders,
        start=parser.cursor(message.start_at, orders) if message.HasField("start_at") else None,
        end=parser.cursor(message.end_at, orders) if message.HasField("end_at") else None,
        offset=message.offset,
        limit=message.limit.value if message.HasField("limit") else None,
        select=None if selected is None else paths.parse_fields(selected),
        nearest=parser.nearest(message.find_nearest) if message.HasField("find_nearest") else None,
        strict=not enterprise,
    )


def _field(reference: Message) -> FieldPath:
    return paths.parse_field(reference.field_path)


def _order(message: Message) -> Order:
    if not 0 <= message.direction <= _DESCENDING:
        raise InvalidArgument(f"The order by {excerpt(message.field.field_path)} has an unknown direction.")
    return Order(_field(message.field), message.direction == _DESCENDING)


class _Parser:
    def __init__(self, database: str, enterprise: bool) -> None:
        self._database = database
        self._enterprise = enterprise
        self._filters = 0

    def where(self, message: Message) -> Where:
        kind = message.WhichOneof("filter_type")
        if kind == "field_filter":
            return self._field_filter(message.field_filter)
        if kind == "unary_filter" and (unary := _UNARY_OPERATORS.get(message.unary_filter.op)):
            return Filter(_field(message.unary_filter.field), *unary)
        if kind == "composite_filter" and (composite := _COMPOSITES.get((inner := message.composite_filter).op)):
            self._filters += len(parts := inner.filters)
            if self._filters > _PARTS_MAX:
                raise InvalidArgument(f"A query may not have more than {_PARTS_MAX} filters.")
            return composite([self.where(part) for part in parts[:]])
        raise InvalidArgument(
            f"The {kind} of a query has no operator." if kind else "Unknown Filter type: it is empty."
        )

    def _field_filter(self, message: Message) -> Filter:
        field = _field(message.field)
        op = _FIELD_OPERATORS.get(message.op)
        if op is None:
            raise InvalidArgument(f"The filter on {excerpt(message.field.field_path)} has no operator.")
        if op in ("in", "not-in", "array-contains-any"):
            operands = message.value.array_value.values
            if len(operands) > limits.ENTERPRISE_DISJUNCTIONS:
                raise InvalidArgument(f"'{op}' was given {len(operands)} values, which is too many.")
            return Filter(field, op, [self._operand(operand, field, op) for operand in operands])
        return Filter(field, op, self._operand(message.value, field, op))

    def _operand(self, message: Message, field: FieldPath, op: Operator) -> Value:
        value = self._value(message, field)
        exact = op in ("==", "in") and field != NAME and not self._enterprise
        if exact and sizes.value_size(value) > limits.INDEXED_VALUE_BYTES:
            raise InvalidArgument(
                f"The value for {excerpt(paths.format_field(field))} is too large to be used in a query: "
                f"an index keeps {limits.INDEXED_VALUE_BYTES:,} bytes of a value."
            )
        return value

    def _value(self, message: Message, field: FieldPath) -> Value:
        if not message.HasField("reference_value"):
            return admission.admit(message, self._enterprise, field, use="operand")
        # A bound need not be a legal name: recursive deletes use one that holds a NUL.
        database, path = paths.split_name(message.reference_value)
        if database != self._database and field == NAME:
            raise InvalidArgument(f"Document {excerpt(message.reference_value)} is not in the database being queried.")
        if path and path.count("/") % 2 == 0 and not self._enterprise:
            raise InvalidArgument(f"The reference to {excerpt(path)} names a collection, not a document.")
        return Reference(message.reference_value)

    def cursor(self, message: Message, orders: Sequence[Order]) -> Cursor:
        values = [
            self._value(value, orders[at].field if at < len(orders) else ("cursor",))
            for at, value in enumerate(message.values[: _PARTS_MAX + 2])
        ]
        return Cursor(values, message.before)

    def nearest(self, message: Message) -> Nearest:
        field = _field(message.vector_field)
        if field == NAME:
            raise FailedPrecondition("Missing vector index configuration. There can be none on __name__.")
        vector = admission.admit(message.query_vector, self._enterprise, field)
        if type(vector) is not Vector:
            raise InvalidArgument("The query_vector of find_nearest must be a vector.")
        if message.distance_measure not in _MEASURES:
            raise InvalidArgument("find_nearest needs a distance_measure: EUCLIDEAN, COSINE or DOT_PRODUCT.")
        limit = message.limit.value
        if limit < 1 or (limit > limits.NEAREST_RESULTS and not self._enterprise):
            raise InvalidArgument(
                f"FindNearest.limit must be a positive integer of no more than {limits.NEAREST_RESULTS}."
            )
        if result_field := message.distance_result_field:
            admission.check_field_name((result_field,))
        threshold = message.distance_threshold.value if message.HasField("distance_threshold") else None
        if threshold is not None and not math.isfinite(threshold):
            raise InvalidArgument("The distance_threshold of find_nearest must be a finite number.")
        return Nearest(field, vector, _MEASURES[message.distance_measure], limit, threshold, result_field)
