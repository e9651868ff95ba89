"""The documents that a search has to look at: an index's hits, checked against the snapshot, or else a scan's."""

import dataclasses
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import TypeAlias

from firebrick.database.pacing import Pacer
from firebrick.model.documents import Document
from firebrick.model.paths import NAME
from firebrick.query import Execution
from firebrick.search.files import Damaged
from firebrick.search.keeper import Consulted

Accept: TypeAlias = Callable[[list[Document]], Awaitable[list[Document]]]
"""Keeps the documents that meet the conditions which the query does not hold."""

Hits: TypeAlias = AsyncGenerator[dict[str, float], None]
"""Paths with what the index says of each, best first, and at most `HITS_PER_READ` at a time."""

Candidates: TypeAlias = AsyncGenerator[list[tuple[Document, float | None]], None]
"""Each with what the index said of it, or with None if it has to be judged without."""

HITS_PER_READ = 64  # bounds memory when the documents are large
_FIRST_MISSES = 256  # hits that are turned down before the query's own indexes are considered again
_WORTH_A_FIELD_INDEX = 1000  # misses. Only a scan has a field indexed on first use.


async def accept_all(documents: list[Document]) -> list[Document]:
    return documents


async def scanned(execution: Execution, accept: Accept, but: set[str] | None = None) -> Candidates:
    async for page in execution.pages():
        page = [document for document in page if document.path not in but] if but else page
        yield [(document, None) for document in await accept(page)]


async def from_index(execution: Execution, accept: Accept, index: Consulted, hits: Hits, few: int) -> Candidates:
    """Each match of the query at most once, until `hits` ends. It is quicker to scan `few` than to ask the index.

    Nobody knows beforehand how many hits a filter will turn down. So as the misses mount, the query's matches are
    counted up to a multiple of them, and scanned if that is all there are. That costs a few times the better way.
    """
    query, pacer, seen = execution.query, Pacer(), set[str]()

    async def checked(found: dict[str, float] | dict[str, None]) -> list[tuple[Document, float | None]]:
        if pacer.due():
            await pacer.rest()
        paths = [path for path in found if path not in seen and query.in_scope(path)]
        seen.update(paths)
        documents = list(filter(None, await execution.snapshot.get_many(paths))) if paths else []
        execution.stats.documents += len(documents)
        return [(document, found[document.path]) for document in await accept(list(filter(query.matches, documents)))]

    is_narrowed = query.parent or any(clause.filters for clause in query.clauses)
    if not (is_narrowed and await _has_fewer(execution, few)):
        changed = list(index.changed)
        for start in range(0, len(changed), HITS_PER_READ):
            yield await checked(dict.fromkeys(changed[start : start + HITS_PER_READ]))
        misses, patience = 0, _FIRST_MISSES
        try:
            async with aclosing(hits):
                async for found in hits:
                    yield (page := await checked(found))
                    if (misses := misses + len(found) - len(page)) > patience:
                        patience *= 4
                        if await _is_scan_better(execution, misses, index.view.size):
                            break
                else:
                    return
        except Damaged as damage:
            index.report_damage(damage)
    async with aclosing(scanned(execution, accept, but=seen)) as pages:
        async for page in pages:
            yield page


async def _is_scan_better(execution: Execution, misses: int, size: int) -> bool:
    if not execution.plan.stored:
        return misses > _WORTH_A_FIELD_INDEX
    return misses > size // 4 or await _has_fewer(execution, 2 * misses)


async def _has_fewer(execution: Execution, most: int) -> bool:
    """Whether a scan is known to read fewer documents than this. Finding out reads only keys."""
    query, plan = execution.query, execution.plan
    if all(NAME in clause.equal for clause in query.clauses):
        return len(query.clauses) < most
    if not (plan.stored and all(branch.ordered and branch.exact for branch in plan.branches)):
        return False
    return await Execution(execution.snapshot, dataclasses.replace(query, limit=most), plan).count() < most
