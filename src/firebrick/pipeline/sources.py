"""The operators that begin a pipeline."""

from collections.abc import Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Protocol

from firebrick.model import paths
from firebrick.model.documents import Document
from firebrick.model.paths import NAME
from firebrick.model.values import ABSENT
from firebrick.pipeline import bounds, pushdown
from firebrick.pipeline.expressions import Expression, Variable
from firebrick.pipeline.operators import Assignments, assign, evaluate_all, passing
from firebrick.pipeline.pages import Frame, Needs, Page, Pages
from firebrick.pipeline.plans import Operator
from firebrick.pipeline.reader import Documents, Reader, is_served
from firebrick.pipeline.sorting import Sort
from firebrick.pipeline.values import RowError
from firebrick.query import Execution, Query, explain
from firebrick.query.filters import Filter, Where
from firebrick.query.query import Order

PARENT = Variable("parent")
"""The `__name__` of the row that a sub-query runs for."""


class DocumentSource(Operator):
    needs: Needs = frozenset()
    """What to decode."""


@dataclass(eq=False, kw_only=True)
class FilteredSource(DocumentSource):
    """It lets out only documents that meet its conditions, so rules and locks need to cover no others."""

    conditions: list[Expression] = field(default_factory=list)
    filters: list[Where] = field(default_factory=list)
    """The conditions, in the terms of the query layer."""

    async def page(self, frame: Frame, documents: list[Document], owners: list[int] | None = None) -> Page:
        return await passing(Page.of(frame, documents, self.needs, owners), self.conditions)

    def expressions(self) -> Iterable[Expression]:
        return self.conditions

    def _described_conditions(self) -> str:
        return f" where {' and '.join(map(str, self.conditions))}" if self.conditions else ""


class Finder(Protocol):
    """What does a Scan's reading when a search follows. See `searching`."""

    def run(self, scan: "Scan", execution: Execution, frame: Frame) -> Pages: ...

    def expressions(self) -> Iterable[Expression]: ...


@dataclass(eq=False)
class Scan(FilteredSource):
    """A collection, a collection group or the database."""

    parent: str
    collection_id: str | None
    all_descendants: bool
    use_indexes: bool = True
    sort: Sort | None = None
    """One that follows, and that an index may make light work of."""
    expected: int | None = None
    """How many rows a limit that follows can use."""
    present: frozenset[paths.FieldPath] = frozenset()
    """Fields that a later filter requires."""
    finder: Finder | None = None
    _execution: Execution | None = None
    _then_missing: paths.FieldPath | None = None

    def query(self, enterprise: bool, filters: Iterable[Where] | None = None, orders: Sequence[Order] = ()) -> Query:
        where = pushdown.all_of(self.filters if filters is None else filters)
        return Query.build(
            self.parent,
            self.collection_id,
            enterprise=enterprise,
            all_descendants=self.all_descendants,
            where=where,
            orders=orders,
        )

    async def choose(self, reader: Reader) -> Execution:
        """Decide how to read: in the order of the sort, through the most filters that indexes serve, or in full."""
        if self._execution is None and self.use_indexes:
            self._execution = await self._in_order(reader) or await self._narrowed(reader)
        self._execution = self._execution or await reader.plan(self.query(reader.enterprise, ()))
        return self._execution

    async def _narrowed(self, reader: Reader) -> Execution | None:
        ranges: dict[paths.FieldPath | None, list[Where]] = {}
        for part in self.filters[: bounds.PUSHED_FILTERS]:
            ranges.setdefault(pushdown.ranged_field(part), []).append(part)
        equalities = ranges.pop(None, [])
        for filters in (*(equalities + one for one in ranges.values()), equalities, *ranges.values()):
            if filters and is_served(execution := await reader.plan(self.query(reader.enterprise, filters))):
                return execution
        return None

    async def _in_order(self, reader: Reader) -> Execution | None:
        """An index has only the documents that have its fields, whereas a sort takes a missing field for null."""
        orders = self._orders()
        fields = {order.field for order in orders}
        filters = self.filters[: bounds.PUSHED_FILTERS]
        if not self.sort or not orders or set(map(pushdown.ranged_field, filters)) - {None, *fields}:
            return None
        execution = await reader.plan(self.query(reader.enterprise, filters, orders))
        if not is_served(execution):
            return None
        if doubtful := fields - self.present - {part.field for part in filters if isinstance(part, Filter)} - {NAME}:
            if doubtful == {orders[0].field} and orders[0].descending:
                self._then_missing = orders[0].field  # they sort last, and a limit is usually reached before
            elif not await self._misses_nothing(reader, execution, filters):
                return None
        self.sort.presorted = True
        return execution

    def _orders(self) -> list[Order]:
        """The sort as a query's order, if it can be one."""
        orders: list[Order] = []
        for expression, descending in self.sort.orderings if self.sort else ():
            path = pushdown.stored_field(expression)
            if path is None or any(order.field in (path, NAME) for order in orders):
                return []
            orders.append(Order(path, descending))
        return orders

    async def _misses_nothing(self, reader: Reader, ordered: Execution, filters: list[Where]) -> bool:
        """Counting keys is several times cheaper than reading documents."""
        unordered = await reader.plan(self.query(reader.enterprise, filters))
        if not (ordered.plan.exact and unordered.plan.exact and is_served(unordered)):
            return False
        return await (await reader.plan(ordered.query)).count() == await unordered.count()

    async def run(self, pages: Pages, frame: Frame) -> Pages:
        reader = frame.reader
        chosen = await self.choose(reader)
        if self.finder:
            execution = Execution(reader.snapshot, chosen.query, chosen.plan)
            async with aclosing(self.finder.run(self, execution, frame)) as found_pages:
                async for page in found_pages:
                    yield page
            return
        expected = self.expected if self.sort is None or self.sort.presorted else None
        async with aclosing(reader.read(Execution(reader.snapshot, chosen.query, chosen.plan), expected)) as found:
            async for documents in found:
                yield await self.page(frame, documents)
        if self._then_missing:
            execution = await self._narrowed(reader) or await reader.plan(self.query(reader.enterprise, ()))
            async with aclosing(reader.read(execution)) as found:
                async for documents in found:
                    yield await self.page(frame, [d for d in documents if d.get(self._then_missing) is ABSENT])

    def expressions(self) -> Iterable[Expression]:
        return [*self.conditions, *(self.finder.expressions() if self.finder else ())]

    def __str__(self) -> str:
        if self.collection_id is None:
            text = "Scan database"
        elif self.all_descendants:
            text = f"Scan collection group {self.collection_id}"
        else:
            text = f"Scan collection /{paths.join(self.parent, self.collection_id)}"
        branches = self._execution.plan.branches if self._execution else ()
        indexes = dict.fromkeys(scan.spec for branch in branches for scan in branch.scans if scan.spec.fields[1:])
        if indexes:
            text += f" by index {', '.join(map(explain.describe, indexes))}"
        return text + self._described_conditions() + (f"; {self.finder}" if self.finder else "")


@dataclass(eq=False)
class Lookup(DocumentSource):
    paths: Sequence[str]

    async def run(self, pages: Pages, frame: Frame) -> Pages:
        async for documents in frame.reader.get(self.paths):
            yield Page.of(frame, documents, self.needs)

    def __str__(self) -> str:
        return f"Look up /{self.paths[0]}" + (f" and {len(self.paths) - 1} more" if self.paths[1:] else "")


@dataclass(eq=False)
class Subcollection(FilteredSource):
    """For each owner, one range of keys."""

    path: str

    async def run(self, pages: Pages, frame: Frame) -> Pages:
        documents: list[Document] = []
        owners: list[int] = []
        size = 0
        for owner, name in enumerate(await PARENT.evaluate(frame.blank_page())):
            parent = pushdown.document_path(name, frame.reader.snapshot.database)
            if parent is None:
                frame.fail(owner, RowError("subcollection needs rows that still have their __name__."))
                continue
            async with aclosing(self._read(frame.reader, parent)) as found:
                async for page in found:
                    documents += page
                    owners += [owner] * len(page)
                    size += sum([len(document.row) for document in page])
                    if len(documents) >= bounds.PAGE_ROWS or size >= bounds.PAGE_BYTES:
                        yield await self.page(frame, documents, owners)
                        documents, owners, size = [], [], 0
            await frame.budget.pause()
        yield await self.page(frame, documents, owners)

    async def _read(self, reader: Reader, parent: str) -> Documents:
        container, _, collection_id = f"{parent}/{self.path}".rpartition("/")
        scan = Scan(container, collection_id, all_descendants=False, filters=self.filters)
        await reader.admit(scan.query(reader.enterprise))
        async for page in reader.read(await scan.choose(reader)):
            yield page

    def expressions(self) -> Iterable[Expression]:
        return [PARENT, *self.conditions]

    def __str__(self) -> str:
        return f"Scan subcollection {self.path}{self._described_conditions()}"


@dataclass(eq=False)
class Literals(Operator):
    documents: Sequence[Assignments]

    async def run(self, pages: Pages, frame: Frame) -> Pages:
        rows, owners = [], []
        for assignments in self.documents:
            page, columns = await evaluate_all(frame.blank_page(), assignments.values())
            rows += assign(self, page, assignments, columns).maps()
            owners += page.owners
            if len(rows) >= bounds.PAGE_ROWS:
                yield Page(frame, owners, base=rows)
                rows, owners = [], []
        yield Page(frame, owners, base=rows)

    def expressions(self) -> Iterable[Expression]:
        return [expression for assignments in self.documents for expression in assignments.values()]

    def shape(self, before: frozenset[str] | None) -> frozenset[str]:
        return frozenset(path[0] for assignments in self.documents for path in assignments)

    def __str__(self) -> str:
        return f"Literals ({len(self.documents)})"
