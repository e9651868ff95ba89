"""The reverse query matcher: given a document, which queries could it be in?

Each clause of a query is filed in a tree, along a route that spells out its conditions:

    rooms/a/messages where author.id == "ann" and tags array-contains "x" and sent > 5

    "rooms/a/messages" -name-> author -name-> id -equal-> "ann" -name-> tags -contains-> "x" -name-> sent: range (5, ∞)

A document follows only the branches that its own values name, so its cost does not depend on how many other queries
there are. That includes queries that differ in the field, such as `members.<uid> == true`. A route ends in at most one
range, which also covers the query's cursors. Conditions that are left out of a route make for false candidates, never
for missing ones: `Query.matches` has the last word.
"""

from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from firebrick.model import limits, order
from firebrick.model.documents import Document
from firebrick.model.paths import NAME, FieldPath
from firebrick.model.values import ABSENT, Value
from firebrick.query import Clause, Order, Query, filters, spans
from firebrick.realtime.intervals import Intervals

T = TypeVar("T")

_CONDITIONS_MAX = 8  # on one route; more would hardly narrow it, and each takes memory
_FEW_NAMES = 8  # looking up this many fields is quicker than decoding the whole document

_Step: TypeAlias = tuple[str, str | bytes]  # a table of `_Node`, and a key in it


class _Route(NamedTuple):
    steps: tuple[_Step, ...]
    orders: tuple[Order, ...] = ()  # if any, the document's position in this order must lie in `span`
    span: spans.Span = spans.EVERYTHING[0]


class _Node(Generic[T]):
    __slots__ = ("contains", "equal", "items", "names", "ranges")

    def __init__(self) -> None:
        self.names: dict[str, _Node[T]] = {}
        self.equal: dict[bytes, _Node[T]] = {}
        self.contains: dict[bytes, _Node[T]] = {}
        self.ranges: dict[tuple[Order, ...], tuple[Query, Intervals[T]]] = {}  # the query only computes positions
        self.items: dict[T, None] = {}

    def is_empty(self) -> bool:
        return not (self.names or self.equal or self.contains or self.ranges or self.items)


class Matcher(Generic[T]):
    """Items by query. Every query is on one collection, or on a collection group."""

    def __init__(self) -> None:
        self._root: _Node[T] = _Node()  # its names are collection paths, and "/" before a group's id

    def add(self, query: Query, item: T) -> None:
        for route in set(_routes(query)):
            node = self._root
            for table, key in route.steps:
                node = getattr(node, table).setdefault(key, _Node())
            if not route.orders:
                node.items[item] = None
                continue
            if route.orders not in node.ranges:
                node.ranges[route.orders] = Query("", None, False, (), route.orders, (), query.whole), Intervals()
            node.ranges[route.orders][1].add(*route.span, item)

    def remove(self, query: Query, item: T) -> None:
        for route in set(_routes(query)):
            node, trail = self._root, []
            for table, key in route.steps:
                trail.append((getattr(node, table), key))
                node = getattr(node, table)[key]
            if route.orders:
                intervals = node.ranges[route.orders][1]
                intervals.remove(*route.span, item)
                if not intervals:
                    del node.ranges[route.orders]
            else:
                del node.items[item]
            for siblings, key in reversed(trail):
                if not siblings[key].is_empty():
                    break
                del siblings[key]

    def candidates(self, path: str, versions: tuple[Document | None, ...], whole: bool) -> set[T]:
        """At least the items whose query matches any of these versions of a document."""
        found: set[T] = set()
        collection = path.rpartition("/")[0]
        for scope in (collection, "/" + collection.rpartition("/")[2]):
            if node := self._root.names.get(scope):
                for document in versions:
                    if document:
                        _search(node, document, whole, found)
        return found


def _search(node: _Node[T], document: Document, whole: bool, found: set[T]) -> None:
    """From a node where a condition may begin."""
    if node.items:
        found.update(node.items)
    names = node.names
    for name in names if len(names) <= _FEW_NAMES else names.keys() & [*document.fields, *NAME]:
        if name == NAME[0]:
            _search_name(names[name], document, whole, found)
        elif (value := document.get((name,))) is not ABSENT:
            _search_value(names[name], value, document, whole, found)


def _search_name(node: _Node[T], document: Document, whole: bool, found: set[T]) -> None:
    if node.equal and (child := node.equal.get(filters.document_key(document, NAME, whole) or b"")):
        _search(child, document, whole, found)
    _search_ranges(node, document, found)


def _search_value(node: _Node[T], value: Value, document: Document, whole: bool, found: set[T]) -> None:
    """From the node of a field, which the document has."""
    if node.equal and (child := node.equal.get(order.key(value, whole))):
        _search(child, document, whole, found)
    if node.ranges:
        _search_ranges(node, document, found)
    if node.contains and type(value) is list:
        for key in node.contains.keys() & {order.key(element, whole) for element in value}:
            _search(node.contains[key], document, whole, found)
    if node.names and type(value) is dict:
        for name in node.names.keys() & value.keys():
            _search_value(node.names[name], value[name], document, whole, found)


def _search_ranges(node: _Node[T], document: Document, found: set[T]) -> None:
    for ordering, intervals in node.ranges.values():
        if (position := ordering.position(document)) is not None:
            intervals.collect(position, found)


def _routes(query: Query) -> Iterator[_Route]:
    scope: _Step = ("names", query.collection or f"/{query.collection_id}")
    for clause in query.clauses:
        conditions = [(field, "equal", key) for field, key in clause.equal.items()]
        conditions += [(field, "contains", key) for field, key in clause.contains]
        steps = [scope]
        for field, table, key in sorted(conditions)[:_CONDITIONS_MAX]:
            steps += [*_steps_to(field), (table, key)]
        orders, span = _range(query, clause)
        if clause.is_empty or span[0] >= span[1] or query.limit == 0:
            continue
        if orders[0].field == NAME and span == spans.EVERYTHING[0]:
            yield _Route(tuple(steps))
        else:
            yield _Route((*steps, *_steps_to(orders[0].field)), orders, span)


def _steps_to(field: FieldPath) -> list[_Step]:
    # No document nests this deep, so a longer path matches nothing whether or not it is cut.
    return [("names", name) for name in field[: 2 * limits.NESTING_DEPTH]]


def _range(query: Query, clause: Clause) -> tuple[tuple[Order, ...], spans.Span]:
    """An order, and the positions in it that the matches of a clause lie between."""
    first, cursors = query.orders[0], (query.start, query.end)
    if allowed := clause.ranges.get(first.field):
        hull = allowed[0][0], allowed[-1][1]
        low, high = spans.flip(hull) if first.descending else hull
        return query.orders, (max(low, query.start), min(high, query.end))
    if cursors == spans.EVERYTHING[0]:
        for field, allowed in clause.ranges.items():
            if allowed:
                return (Order(field),), (allowed[0][0], allowed[-1][1])
    return query.orders, cursors
