"""`search` and `find_nearest`: what they mean for any rows, and how a source does their work through an index.

The stages are ordinary filters and sorts. Where they follow a collection, the planner also gives that a `Finder`, which
lets out only the documents that can reach the result. The operators after it still put those in order.
"""

from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from firebrick.database.config import EVERY_FIELD
from firebrick.model import limits
from firebrick.model.documents import Document
from firebrick.model.errors import InvalidArgument
from firebrick.model.values import ABSENT, Value
from firebrick.pipeline import columns
from firebrick.pipeline.expressions import Constant, CurrentDocument, Expression, Field, Operand, call
from firebrick.pipeline.operators import Let, Where, passing
from firebrick.pipeline.pages import Frame, Needs, Page, Pages
from firebrick.pipeline.plans import Operator
from firebrick.pipeline.sorting import Ordering, Sort
from firebrick.pipeline.sources import Finder, Scan
from firebrick.pipeline.values import Column, RowError, type_name
from firebrick.query import Execution, Nearest
from firebrick.search.candidates import Accept
from firebrick.search.definitions import Text

if TYPE_CHECKING:  # tantivy and NumPy are slow to import
    from firebrick.search.text.queries import Wording

NEWEST = (Ordering(Field((columns.CREATE_TIME,)), descending=True), Ordering(Field((columns.NAME,))))


class Matches(Expression):
    """`document_matches`."""

    def __init__(self, text: Text, is_stemmed: bool, query: Expression) -> None:
        self.text, self.query = text, query
        self.is_scored = False
        self.column = f"__score_{id(self)}__"
        """Where a source that has done the search leaves the scores. It is no field of the rows."""
        self._is_stemmed = is_stemmed
        self._searched = CurrentDocument() if EVERY_FIELD in text.fields else call("array", *map(Field, text.fields))
        self._adopt(self._searched, query)
        self.wording = self._worded(query.value) if isinstance(query, Constant) else None

    def _worded(self, query: Value) -> "Wording | RowError | None":
        from firebrick.search.text import queries, syntax

        if query is None or query is ABSENT:
            return None
        if type(query) is RowError:
            return query
        if type(query) is not str:
            return RowError(f"document_matches: the query must be a string, not {type_name(query)}.")
        try:
            return queries.Wording(syntax.parse(query), self.text.stemmer, self._is_stemmed)
        except InvalidArgument as error:
            return RowError(f"document_matches: {error}.")

    async def evaluate(self, page: Page) -> Column:
        found = await self.scores(page, False)
        return [score is not False if type(score) in (float, bool) else score for score in found]

    async def scores(self, page: Page, are_wanted: bool) -> Column:
        """False for a row that does not match. Each score rests on its row alone."""
        from firebrick.search.text import judging, queries

        if self.column in page.columns:
            return page.columns[self.column]
        results, values = list(await self.query.evaluate(page)), await self._searched.evaluate(page)
        alike: dict[object, list[int]] = {}
        for row, query in enumerate(results):
            alike.setdefault(query if type(query) is str else id(query), []).append(row)
        for rows in alike.values():
            wording = self.wording or self._worded(results[rows[0]])
            found: Column = [wording] * len(rows)
            if isinstance(wording, queries.Wording):
                scores = await judging.judge(
                    [values[row] for row in rows], wording, queries.ALONE if are_wanted else None
                )
                found = [False if score is None else score for score in scores]
            for row, result in zip(rows, found, strict=True):
                results[row] = result
            await page.frame.budget.pause()
        return results

    def __str__(self) -> str:
        return f"document_matches({self.query})"


class Score(Expression):
    """BM25 has no upper limit, and programs written for hosted Firestore expect small numbers. This keeps its order."""

    def __init__(self, matches: Matches) -> None:
        self.matches = matches
        matches.is_scored = True
        self._adopt(matches)

    async def evaluate(self, page: Page) -> Column:
        scores = await self.matches.scores(page, True)
        return [score / (score + 1) if type(score) in (float, bool) else score for score in scores]

    def __str__(self) -> str:
        return "score()"


@dataclass(eq=False)
class Distances(Let):
    """It begins a `find_nearest`. A filter and a sort follow."""

    nearest: Nearest | None = None
    """If a query could ask the same. Its limit is yet to be set."""


def use_search_index(steps: list[Operator]) -> None:
    """Give the source a Finder if it can use one. That takes over the filter which follows."""
    scan, *rest = steps
    if not (isinstance(scan, Scan) and scan.collection_id and scan.use_indexes and rest):
        return
    conditions: Sequence[Expression] = ()
    if isinstance(where := rest[0], Where):
        conditions, rest = where.conditions, rest[1:]
    if finder := _text_finder(conditions, rest) or _nearest_finder(conditions, rest):
        scan.finder, steps[1:] = finder, rest


def _nearest_finder(conditions: Sequence[Expression], rest: list[Operator]) -> Finder | None:
    match rest:
        case [Distances(nearest=Nearest() as nearest), Where(conditions=[_]), Sort(keep=int(keep)), *_]:
            if 0 < keep <= limits.NEAREST_RESULTS:
                return _NearestFinder(conditions, nearest._replace(limit=keep))
    return None


def _text_finder(conditions: Sequence[Expression], rest: list[Operator]) -> Finder | None:
    """A filter on the score has to come after the search, and then every match is needed."""
    bare = [each.children[0] if isinstance(each, Operand) else each for each in conditions]
    usable = [each for each in bare if isinstance(each, Matches) and isinstance(each.wording, tuple)]
    if not usable:
        return None
    matches = max(usable, key=lambda each: each.is_scored)
    others = [each for each, inner in zip(conditions, bare, strict=True) if inner is not matches]
    if late := [each for each in others if any(isinstance(node, Score) for node in each.walk())]:
        rest.insert(0, Where(late))
    finder = _TextFinder([each for each in others if each not in late], matches)
    if rest and isinstance(sort := rest[0], Sort):
        first, *later = sort.orderings
        finder.by_score = isinstance(first.expression, Score) and first.expression.matches is matches
        if tuple(later if finder.by_score else sort.orderings) == NEWEST:
            finder.count = sort.keep
    return finder


def _accepting(conditions: Sequence[Expression], frame: Frame) -> Accept:
    needs: Needs = frozenset().union(*(condition.fields for condition in conditions))

    async def accept(documents: list[Document]) -> list[Document]:
        await frame.budget.pause()
        if not (conditions and documents):
            return documents
        page = Page.of(frame, documents, needs).with_variables({"row": list(range(len(documents)))})
        return [documents[row] for row in (await passing(page, conditions)).variable("row")]

    return accept


@dataclass(eq=False)
class _Finder:
    conditions: Sequence[Expression]
    """Those that the query layer cannot apply."""

    def expressions(self) -> Iterable[Expression]:
        return self.conditions

    def _described(self, what: str) -> str:
        return f"search for {what}" + "".join(f" and {condition}" for condition in self.conditions)


@dataclass(eq=False)
class _NearestFinder(_Finder):
    nearest: Nearest

    async def run(self, scan: Scan, execution: Execution, frame: Frame) -> Pages:
        from firebrick.search.vectors import nearest

        accept = _accepting([*scan.conditions, *self.conditions], frame)
        with frame.reader.searching(execution) as database:
            found = await nearest.search(database, execution, self.nearest, accept)
        yield Page.of(frame, found, scan.needs)

    def __str__(self) -> str:
        return self._described(f"the nearest {self.nearest.limit} by {Field(self.nearest.field)}")


@dataclass(eq=False)
class _TextFinder(_Finder):
    matches: Matches
    by_score: bool = False
    count: int | None = None

    async def run(self, scan: Scan, execution: Execution, frame: Frame) -> Pages:
        async with aclosing(self._matches(scan, execution, frame)) as pages:
            async for found in pages:
                page = Page.of(frame, [document for document, _ in found], scan.needs)
                yield replace(page, columns={**page.columns, self.matches.column: [score for _, score in found]})

    async def _matches(
        self, scan: Scan, execution: Execution, frame: Frame
    ) -> AsyncGenerator[list[tuple[Document, float]], None]:
        from firebrick.search.text import matches

        text, wording = self.matches.text, self.matches.wording
        assert isinstance(wording, tuple), "the planner has seen to that"
        wish = matches.Wish(self.count, self.by_score, self.matches.is_scored, frame.reader.is_private)
        accept, confirm = _accepting(scan.conditions, frame), _accepting(self.conditions, frame)
        with frame.reader.searching(execution) as database:
            found = matches.matches(database, execution, text, wording, wish, accept, confirm)
            async with aclosing(found):
                while (page := await frame.budget.in_time(anext(found, None))) is not None:
                    yield page

    def __str__(self) -> str:
        first = "" if self.count is None else f"the {'best' if self.by_score else 'newest'} {self.count} with "
        return self._described(f"{first}{self.matches}")
