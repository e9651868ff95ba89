"""A pipeline's way to its documents: the query layer, on one snapshot."""

from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from firebrick.database import Database, Snapshot
from firebrick.model.documents import Document
from firebrick.model.paths import NAME
from firebrick.pipeline import bounds
from firebrick.query import Execution, Query

Documents = AsyncGenerator[list[Document], None]


class Reader:
    """The service overrides the first four methods, to apply rules, to have indexes built and to keep statistics."""

    def __init__(self, database: Database, snapshot: Snapshot, is_private: bool) -> None:
        self.snapshot = snapshot
        self.is_private = is_private
        """Whether rules may hide documents from the caller."""
        self._database = database
        self.enterprise = snapshot.config.enterprise
        self.documents_read = 0

    async def admit(self, query: Query) -> None:
        """Is awaited before reading a collection whose path was not known when the request began."""

    def looked_up(self, paths: Sequence[str]) -> None:
        """Is told of documents read by name."""

    def starting(self, execution: Execution) -> None:
        """Is told of each query that is about to run."""

    def scanned(self, execution: Execution, first: Sequence[Document]) -> None:
        """Is told of each query that has run, and of its first page."""

    async def plan(self, query: Query) -> Execution:
        return await Execution.start(self.snapshot, query)

    async def read(self, execution: Execution, expected: int | None = None) -> Documents:
        """All the results of a query. If `expected` of them may well be enough, no more are read at first."""
        query = execution.query
        if expected and expected < bounds.PAGE_ROWS:
            opening = Execution(self.snapshot, replace(query, limit=expected), execution.plan)
            async for page in self._pages(opening):
                yield page
            if opening.stats.returned < expected:
                return
            execution = await self.plan(query.after(query.position(page[-1]) or b"", None))
        async for page in self._pages(execution):
            yield page

    async def _pages(self, execution: Execution) -> Documents:
        execution.seconds_allowed = float("inf")  # the pipeline's own deadline applies
        self.starting(execution)
        first: list[Document] = []
        try:
            async for page in execution.pages():
                first = first or page
                self.documents_read += len(page)
                yield page
        finally:
            self.scanned(execution, first)

    @contextmanager
    def searching(self, execution: Execution) -> Iterator[Database]:
        """Around a search among a query's results, which reads as many of them as it needs."""
        execution.seconds_allowed = float("inf")
        self.starting(execution)
        try:
            yield self._database
        finally:
            self.documents_read += execution.stats.documents
            self.scanned(execution, ())

    async def get(self, paths: Sequence[str]) -> Documents:
        """Those of the documents that exist."""
        self.looked_up(paths)
        for start in range(0, len(paths), bounds.LOOKUP_ROWS):
            found = [d for d in await self.snapshot.get_many(paths[start : start + bounds.LOOKUP_ROWS]) if d]
            self.documents_read += len(found)
            yield found


def is_served(execution: Execution) -> bool:
    """Whether indexes give a query's results in order, without reading a whole collection to filter it."""
    by_name = all(NAME in clause.equal or NAME in clause.ranges for clause in execution.query.clauses)
    return all(
        branch.ordered and (by_name or branch.exact or len(branch.scans[0].spec.fields) > 1)
        for branch in execution.plan.branches
    )


async def in_full_pages(pages: Documents) -> Documents:
    """The same documents, gathered so that the cost of a page is shared by many."""
    gathered: list[Document] = []
    size = 0
    async for page in pages:
        gathered += page
        size += sum([len(document.row) for document in page])
        if len(gathered) >= bounds.PAGE_ROWS or size >= bounds.PAGE_BYTES:
            yield gathered
            gathered, size = [], 0
    if gathered:
        yield gathered
