"""A query in normal form.

Each matching document has a *position*: the keys of its ordered fields, inverted where descending, ending with its
name. Results are in order of position, and cursors are just bounds on it.
"""

import dataclasses
import functools
from collections import Counter
from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Final, Literal, NamedTuple, TypeAlias

from firebrick.model import limits, order, paths
from firebrick.model.documents import Document
from firebrick.model.errors import InvalidArgument, excerpt
from firebrick.model.paths import NAME, FieldPath
from firebrick.model.values import ABSENT, Reference, Value, Vector
from firebrick.query import filters
from firebrick.query.filters import INEQUALITIES, Clause, Filter, Where

Measure: TypeAlias = Literal["euclidean", "cosine", "dot_product"]
Conditions: TypeAlias = tuple[tuple[FieldPath, str], ...]  # a clause's fields and operators

_SMALL_BYTES: Final = 16 * limits.KIB
_NAME_OVERHEAD_BYTES: Final = 64


class Order(NamedTuple):
    field: FieldPath
    descending: bool = False


class Cursor(NamedTuple):
    values: Sequence[Value]
    before: bool  # just before those values, or else just after


class Nearest(NamedTuple):
    field: FieldPath
    vector: Vector
    measure: Measure
    limit: int
    threshold: float | None = None
    result_field: str = ""  # a name, not a path: dots in it do not nest


@dataclass(eq=False)
class Query:
    """Make one with `build`, and never change it. Equal queries have the same results."""

    parent: str  # a document, or the root
    collection_id: str | None  # None: every collection
    all_descendants: bool
    clauses: Sequence[Clause]  # a document must match one of them
    orders: tuple[Order, ...]  # with the implicit ones; `__name__` is last
    explicit_orders: tuple[Order, ...]
    whole: bool  # values are compared uncut, as in the Enterprise edition
    start: bytes = order.LOWEST
    end: bytes = order.HIGHEST
    offset: int = 0
    limit: int | None = None
    select: tuple[FieldPath, ...] | None = None
    nearest: Nearest | None = None
    cursor_names: bool = False  # a cursor reaches as far as `__name__`
    required: tuple[FieldPath, ...] = ()  # documents without these fields are left out

    @staticmethod
    def build(
        parent: str,
        collection_id: str | None,
        *,
        enterprise: bool,
        all_descendants: bool = False,
        where: Where | None = None,
        orders: Sequence[Order] = (),
        start: Cursor | None = None,
        end: Cursor | None = None,
        offset: int = 0,
        limit: int | None = None,
        select: Sequence[FieldPath] | None = None,
        nearest: Nearest | None = None,
        strict: bool = False,
    ) -> "Query":
        """`enterprise` is the database's edition. With `strict`, refuse what hosted Firestore's Standard would."""
        if offset < 0 or (limit is not None and limit < 0):
            raise InvalidArgument(f"The query's {'offset' if offset < 0 else 'limit'} is negative.")
        clauses = filters.expand(where, enterprise, strict)
        query = Query(
            parent,
            collection_id,
            all_descendants,
            clauses,
            _all_orders(orders, clauses, enterprise),
            tuple(orders),
            enterprise,
        )
        if start and start.values:
            query.start = query._bound(start, strict)
        if end and end.values:
            query.end = query._bound(end, strict)
        query.offset, query.limit, query.nearest = offset, limit, nearest
        query.select = None if select is None else tuple(select)
        if strict:
            _check_standard(query, where)
        return query

    def _bound(self, cursor: Cursor, strict: bool) -> bytes:
        if len(cursor.values) > len(self.explicit_orders if strict else self.orders):
            raise InvalidArgument("Cursor has too many values. It may have one for each field in the order_by.")
        self.cursor_names |= len(cursor.values) == len(self.orders)
        bound = b""
        for value, (field, descending) in zip(cursor.values, self.orders, strict=False):
            if field == NAME and type(value) is not Reference:
                raise InvalidArgument("Cursor __key__ value is not a document reference.")
            key = filters.field_key(field, value, self.whole)
            bound += order.invert(key) if descending else key
        return bound if cursor.before else order.after(bound)

    def after(self, position: bytes, limit: int | None) -> "Query":
        """The results that follow a position."""
        return dataclasses.replace(self, start=max(self.start, order.after(position)), offset=0, limit=limit)

    def orders_for_aggregates(self, fixed: Container[FieldPath] = ()) -> tuple[Order, ...]:
        """Hosted Firestore reads sums and averages from an index, so it also orders by their fields."""
        *before, name = self.orders
        ordered = {field for field, _ in before}
        extra = [
            Order(field, name.descending) for field in self.required if field not in ordered and field not in fixed
        ]
        return (*before, *extra, name)

    @property
    def collection(self) -> str | None:
        """The path of the one collection that is queried, if it is just one."""
        return (
            None if self.all_descendants or self.collection_id is None else paths.join(self.parent, self.collection_id)
        )

    @property
    def conditions(self) -> tuple[Conditions, ...]:
        """Its clauses without their values, each once."""
        each = [tuple([(condition.field, condition.op) for condition in clause.filters]) for clause in self.clauses]
        return tuple(each if len(each) == 1 else dict.fromkeys(each))

    @property
    def index_needs(self) -> Hashable:
        """Equal for queries that need the same indexes."""
        nearest = self.nearest and (self.nearest.field, self.nearest.vector.dimension)
        return self.collection_id, self.all_descendants, self.orders, self.required, nearest, self.conditions

    @property
    def is_small(self) -> bool:
        """Whether its fields take so little memory that a cache may keep them."""
        size = 0
        for field in self.fields:
            for name in field:
                size += len(name) + _NAME_OVERHEAD_BYTES
        return size <= _SMALL_BYTES

    @property
    def fields(self) -> list[FieldPath]:
        """Those whose indexes it may use, with repeats."""
        filtered = [condition.field for clause in self.clauses for condition in clause.filters]
        return [*filtered, *[field for field, _ in self.orders], *self.required]

    @property
    def has_cursor(self) -> bool:
        return self.start != order.LOWEST or self.end != order.HIGHEST

    def in_scope(self, path: str) -> bool:
        container, _, collection_id = path.rpartition("/")[0].rpartition("/")
        if self.collection_id is not None and collection_id != self.collection_id:
            return False
        return container == self.parent or (
            self.all_descendants and (not self.parent or container.startswith(self.parent + "/"))
        )

    def position(self, document: Document) -> bytes | None:
        """Where a document sorts, or None if it lacks an ordered field."""
        position = b""
        for field, descending in self.orders:
            key = filters.document_key(document, field, self.whole)
            if key is None:
                return None
            position += order.invert(key) if descending else key
        return position

    def locate(self, document: Document) -> bytes | None:
        """The position of a document that matches, offset and limit aside; or else None."""
        element_keys: dict[FieldPath, set[bytes]] = {}
        for clause in self.clauses:
            if clause.matches(document, element_keys):
                break
        else:
            return None
        if not self.in_scope(document.path) or (self.required and ABSENT in map(document.get, self.required)):
            return None
        position = self.position(document)
        return position if position is not None and self.start <= position < self.end else None

    def matches(self, document: Document) -> bool:
        return self.locate(document) is not None

    @functools.cached_property
    def _identity(self) -> object:
        scope = self.parent, self.collection_id, self.all_descendants
        window = self.orders, self.start, self.end, self.offset, self.limit
        clauses = sorted({clause.identity() for clause in self.clauses})
        return *scope, *window, self.select, self.nearest, self.required, *clauses

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Query) and self._identity == other._identity


def _inequality_fields(clause: Clause) -> set[FieldPath]:
    """Enterprise orders by a field only so that its index can narrow the scan, which a negation hardly does."""
    ordering = ("<", "<=", ">", ">=") if clause.whole else INEQUALITIES
    return {condition.field for condition in clause.filters if condition.op in ordering}


def _all_orders(explicit: Sequence[Order], clauses: Sequence[Clause], enterprise: bool) -> tuple[Order, ...]:
    named = [field for field, _ in explicit]
    if len(set(named)) < len(named):
        repeated = Counter(named).most_common(1)[0][0]
        raise InvalidArgument(
            f"order by clause cannot contain duplicate fields {excerpt(paths.format_field(repeated))}"
        )
    if enterprise and NAME in named:
        return tuple(explicit[: named.index(NAME) + 1])
    # Enterprise promises no implicit order, and must not lose a document that lacks another clause's field.
    combine = set.intersection if enterprise else set.union
    implicit = sorted(combine(*map(_inequality_fields, clauses)) - {NAME, *named})
    if NAME in named[:-1] or (NAME in named and implicit):
        raise InvalidArgument("order by clause cannot contain more fields after the key")
    descending = bool(explicit) and explicit[-1].descending
    return (*explicit, *[Order(field, descending) for field in (implicit if NAME in named else [*implicit, NAME])])


def check_unreserved(fields: Iterable[FieldPath]) -> None:
    for field in fields:
        for name in field:
            if paths.is_reserved(name) and field != NAME:
                raise InvalidArgument(f"Invalid reserved name in field path {excerpt(paths.format_field(field))}.")


def _check_standard(query: Query, where: Where | None) -> None:
    conditions = [node for node in filters.walk(where) if isinstance(node, Filter)] if where else []
    filtered = [condition.field for condition in conditions]
    check_unreserved([*filtered, *[field for field, _ in query.explicit_orders], *(query.select or ())])
    if query.collection_id is None:
        if any(field != NAME for field in filtered):
            raise InvalidArgument("A kind is required for filters on fields: give the query a collection id.")
        if query.orders != (Order(NAME),):
            raise InvalidArgument(
                "A kind is required for all orders except __key__ ascending: give the query a collection id."
            )
    inequalities = {condition.field for condition in conditions if condition.op in INEQUALITIES}
    if len(inequalities) > limits.INEQUALITY_FIELDS:
        raise InvalidArgument(f"A query may not have more than {limits.INEQUALITY_FIELDS} distinct inequality fields.")
    if inequalities and NAME not in inequalities and NAME in filtered:
        raise InvalidArgument(
            "Equality on key is not allowed if there are other inequality fields and key does not appear in "
            "inequalities."
        )
    components = len(conditions) + len(query.explicit_orders) + bool(query.parent)
    if components > limits.QUERY_COMPONENTS:
        raise InvalidArgument(
            f"The query may not have more than {limits.QUERY_COMPONENTS} filters + sort orders + ancestor total. "
            f"It has {components}."
        )
    if query.nearest and (query.limit is not None or query.offset or query.has_cursor):
        raise InvalidArgument("A query limit, offset or cursor cannot be used with FindNearest.")
