"""Choosing what to scan.

A plan is a union of branches, usually one for each clause. A branch intersects scans whose keys, after a prefix, are
the positions of their documents, so everything merges in result order without looking at a document. Where no index
gives that order, the branch scans the narrowest thing it can and is sorted afterwards.
"""

from typing import NamedTuple

from firebrick.database import Snapshot
from firebrick.database.config import IndexField, IndexSpec, Mode
from firebrick.database.indexer import row_kinds
from firebrick.database.layout import CONTAINS, ORDERED, locator
from firebrick.database.tree import level_below
from firebrick.model import limits, order
from firebrick.model.paths import NAME, FieldPath
from firebrick.query import spans
from firebrick.query.filters import Clause
from firebrick.query.needs import Need, lent_by_groups, term_of
from firebrick.query.query import Order, Query
from firebrick.query.spans import Spans


class Scan(NamedTuple):
    spec: IndexSpec
    prefix: bytes
    reverse: bool = False  # its keys hold inverted positions
    documents: bool = False  # it is of the Documents table, so no look-up follows
    index_id: int = 0  # of a composite index
    stored: bool = True  # or else its field has no rows at the snapshot's time, and `stand_in` works them out


class Branch(NamedTuple):
    scans: tuple[Scan, ...]
    spans: Spans  # of positions, after the lead
    lead: bytes = b""
    ordered: bool = True  # or else its order is not the query's, and it must be sorted
    exact: bool = True  # or else its documents must be checked against the query


class Plan:
    def __init__(self, branches: tuple[Branch, ...], wants: tuple[IndexSpec, ...]) -> None:
        self.branches = branches
        self.wants = wants  # indexes that would serve better
        self.exact = all(branch.exact or not branch.ordered for branch in branches)
        self.direct = all(branch.ordered and branch.scans[0].documents for branch in branches)  # entries are documents
        self.stored = all(scan.stored for branch in branches for scan in branch.scans)


def plan(snapshot: Snapshot, query: Query, deepest: int) -> Plan:
    """A query of all descendants, of whatever collection, looks at each level down to `deepest`."""
    planner = _Planner(snapshot, query, deepest)
    branches = [branch for clause in query.clauses if not clause.is_empty for branch in planner.branches(clause)]
    if len(branches) > 1:
        branches = list(dict.fromkeys(branches))
    return Plan(tuple([branch for branch in branches if branch.spans]), tuple(dict.fromkeys(planner.wants)))


class _Planner:
    def __init__(self, snapshot: Snapshot, query: Query, deepest: int) -> None:
        self.wants: list[IndexSpec] = []
        self._snapshot = snapshot
        self._query = query
        self._deepest = deepest
        self._collection = query.collection
        self._composites = {
            index.spec: index.id
            for index in snapshot.config.indexes
            if index.spec.collection_id == query.collection_id
            and 0 < index.ready_at <= snapshot.time
            and not index.dropped
        }

    def branches(self, clause: Clause) -> list[Branch]:
        query = self._query
        need = Need(query, clause, query.orders)
        if NAME in clause.equal:
            return self._lookup(clause, need)
        chosen, served = need.cover(self._composites, self._has_single)
        if not served and (need.terms or not need.by_name) and query.collection_id is not None:
            self.wants += self._lent(need) or need.ideal(chosen)
        # An unserved scan also finds other clauses' documents, which do not sort under this clause's lead.
        if served or (need.by_name and (not need.lead or len(query.clauses) == 1)):
            return self._branches(chosen, clause, need, served or not need.terms, True)
        # Nothing gives the order. Narrow by the terms, or else by one field's range, and sort.
        for field in (NAME, *clause.ranges, need.orders[0].path):
            need = Need(query, clause, [Order(field), Order(NAME)] if field != NAME else [Order(NAME)])
            if field != NAME:
                need.terms.clear()
            if chosen := need.cover(self._composites, self._has_single)[0]:
                return self._branches(chosen, clause, need, False, False)
        return self._branches([], clause, Need(query, clause, [Order(NAME)]), False, False)

    def _lent(self, need: Need) -> list[IndexSpec]:
        """The collection's own copies of the group indexes that would serve. A group's index is not scanned instead,
        since it mixes the rows of all collections with that id."""
        lent = lent_by_groups(self._snapshot.config)
        chosen, served = need.cover([*self._composites, *lent], self._has_single)
        return [spec for spec in chosen if served and spec in lent]

    def _has_single(self, field: FieldPath, mode: Mode) -> bool:
        """Whether a field has an automatic index at the snapshot's time, be its rows stored or not."""
        config, collection_id = self._snapshot.config, self._query.collection_id
        if self._collection is None or collection_id is None:
            return False
        reindex = config.reindexes.get(collection_id)
        if reindex is None:
            return True
        regimes = (config.overrides_of(collection_id), *reindex.earlier)
        return self._snapshot.time >= reindex.sound_from and all(
            row_kinds(r, field)[mode == "contains"] for r in regimes
        )

    def _branches(
        self, chosen: list[IndexSpec], clause: Clause, need: Need, covered: bool, ordered: bool
    ) -> list[Branch]:
        query, first = self._query, need.orders[0]
        allowed = spans.point(clause.equal[first.path]) if first.path in clause.equal else clause.ranges.get(first.path)
        allowed = allowed or spans.EVERYTHING
        if need.by_name:
            allowed = spans.intersect(allowed, self._scope())
        if first.mode == "desc":
            allowed = spans.flip_all(allowed)
        if ordered:
            allowed = spans.intersect(allowed, [spans.strip((query.start, query.end), need.lead)])
        later = [field.path for field in need.orders[1:]]
        exact = (
            covered
            and len(clause.contains) < 2
            and not query.required
            and clause.ranges.keys() <= {first.path}
            and not any(field in clause.equal for field in later)
            and (need.by_name or not (query.all_descendants and query.parent))
        )
        groups = [tuple([self._index_scan(spec, need) for spec in chosen])] if chosen else self._name_scans(first)
        return [Branch(scans, allowed, need.lead, ordered, exact) for scans in groups]

    def _scope(self) -> Spans:
        """The names that the query's collection or parent allows."""
        within = self._collection or self._query.parent
        prefix = order.path_prefix(within)
        return ((prefix + b"\x01", order.after(prefix)),) if within else spans.EVERYTHING

    def _index_scan(self, spec: IndexSpec, need: Need) -> Scan:
        layout = self._snapshot.layout
        fixed = spec.fields[: -len(need.orders)]
        if index_id := self._composites.get(spec):
            prefix = layout.composite(index_id) + (
                b"" if self._collection is None else order.path_key(self._collection)
            )
            for field in fixed:
                key = need.terms[term_of(field)]
                prefix += order.invert(key) if field.mode == "desc" else key
            return Scan(spec, prefix, index_id=index_id)
        assert self._collection is not None
        field = spec.fields[0]
        prefix = layout.single_field(self._collection, field.path, CONTAINS if field.mode == "contains" else ORDERED)
        prefix += need.terms[term_of(field)] if fixed else b""
        ready_at = self._snapshot.config.field_indexes.ready_at(spec.collection_id, field.path[0])
        stored = ready_at is not None and ready_at <= self._snapshot.time
        return Scan(spec, prefix, spec.fields[-1].mode == "desc", stored=stored)

    def _name_scans(self, name: IndexField) -> list[tuple[Scan, ...]]:
        query, layout = self._query, self._snapshot.layout
        spec = IndexSpec(query.collection_id or "", query.all_descendants, (name,))
        if query.all_descendants and query.collection_id is not None:
            return [(Scan(spec, layout.group(query.collection_id), name.mode == "desc"),)]
        first = level_below(query.parent)
        levels = range(first, max(first, self._deepest) + 1)
        return [
            (Scan(spec, layout.documents + bytes([level]), name.mode == "desc", documents=True),) for level in levels
        ]

    def _lookup(self, clause: Clause, need: Need) -> list[Branch]:
        """A clause that names its one document."""
        key = clause.equal[NAME]
        path = order.parse_path_key(key)
        if not self._query.in_scope(path) or path.count("/") % 2 == 0 or path.count("/") > 2 * limits.COLLECTION_DEPTH:
            return []
        spec = IndexSpec(need.collection_id, need.group, (IndexField(NAME, "asc"),))
        scan = Scan(spec, self._snapshot.layout.documents + locator(path)[:1], documents=True)
        ordered = need.orders == spec.fields and not need.lead
        return [Branch((scan,), spans.point(key), ordered=ordered, exact=False)]
