"""What one clause needs of indexes, and which indexes meet that need.

An index serves a clause if it starts with some of the clause's *terms* (equalities and array-contains) and goes on
with exactly the query's order. Several such indexes serve it together, by a zig-zag merge, if their terms add up.
"""

from collections.abc import Callable, Iterable, Sequence

from firebrick.database.config import Config, IndexField, IndexSpec, Mode
from firebrick.model import order
from firebrick.model.paths import NAME, FieldPath
from firebrick.query.filters import Clause
from firebrick.query.query import Nearest, Order, Query

Term = tuple[FieldPath, bool]
"""A field, and whether the condition is on its elements."""


def term_of(field: IndexField) -> Term:
    return field.path, field.mode == "contains"


def lent_by_groups(config: Config) -> list[IndexSpec]:
    """Collection indexes that need no declaring, since Google reads one collection through a group's composite."""
    return [
        IndexSpec(index.spec.collection_id, False, index.spec.fields)
        for index in config.indexes
        if index.spec.group and index.spec.has_rows and index.origin != "auto" and not index.dropped
    ]


class Need:
    def __init__(self, query: Query, clause: Clause, orders: Sequence[Order]) -> None:
        self.collection_id = query.collection_id or ""
        self.group = query.all_descendants
        self.lead = b""  # how every position begins, because the first ordered fields are fixed
        self.lead_fields: set[FieldPath] = set()
        while orders[0].field in clause.equal and orders[0].field != NAME:
            self.lead_fields.add(orders[0].field)
            key = clause.equal[orders[0].field]
            self.lead += order.invert(key) if orders[0].descending else key
            orders = orders[1:]
        self.orders = tuple([IndexField(field, "desc" if descending else "asc") for field, descending in orders])
        ordered = {field for field, _ in orders}
        self.terms: dict[Term, bytes] = {(field, True): key for field, key in clause.contains[:1]}
        for field in sorted(clause.equal):
            if field not in ordered:
                self.terms[field, False] = clause.equal[field]

    @property
    def by_name(self) -> bool:
        return len(self.orders) == 1

    def single_field_specs(self) -> list[IndexSpec]:
        """The single-field indexes that could serve."""
        direction = self.orders[-1].mode
        if self.by_name:
            fields = [IndexField(field, "contains" if contains else direction) for field, contains in self.terms]
        else:
            fields = [self.orders[0]] if len(self.orders) == 2 and self.orders[0].mode == direction else []
        return [IndexSpec(self.collection_id, self.group, (field, self.orders[-1])) for field in fields]

    def fits(self, spec: IndexSpec) -> bool:
        if spec.collection_id != self.collection_id or spec.group != self.group:
            return False
        split = len(spec.fields) - len(self.orders)
        return (
            split >= 0
            and spec.fields[split:] == self.orders
            and all(term_of(f) in self.terms for f in spec.fields[:split])
        )

    def cover(
        self, composites: Iterable[IndexSpec], has_single: Callable[[FieldPath, Mode], bool]
    ) -> tuple[list[IndexSpec], bool]:
        """As few indexes as cover as many terms as can be, and whether they serve the clause in full."""
        usable = sorted(filter(self.fits, composites), key=lambda spec: -len(spec.fields))
        usable += [spec for spec in self.single_field_specs() if has_single(spec.fields[0].path, spec.fields[0].mode)]
        chosen: list[IndexSpec] = []
        open_terms = set(self.terms)
        for spec in usable:
            terms = {term_of(field) for field in spec.fields[: -len(self.orders)]}
            if terms & open_terms or not (chosen or open_terms):
                chosen.append(spec)
                open_terms -= terms
        return chosen, bool(chosen) and not open_terms

    def ideal(self, chosen: Sequence[IndexSpec]) -> list[IndexSpec]:
        """The indexes to add to those that `cover` chose."""
        singles = self.single_field_specs()
        if self.by_name and self.terms:
            covered = {term_of(field) for spec in chosen for field in spec.fields}
            return [spec for spec in singles if term_of(spec.fields[0]) not in covered]
        return [self.whole_index()]

    def vector_index(self, nearest: Nearest) -> IndexSpec:
        vector = IndexField(nearest.field, "vector", nearest.vector.dimension)
        return IndexSpec(self.collection_id, self.group, (*self.whole_index().fields, vector))

    def whole_index(self) -> IndexSpec:
        prefix = [IndexField(field, "contains" if contains else "asc") for field, contains in self.terms]
        return IndexSpec(self.collection_id, self.group, (*prefix, *self.orders))
