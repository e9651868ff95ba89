"""The documents among a query's results that match a search."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from functools import partial
from itertools import groupby, islice
from operator import itemgetter
from typing import NamedTuple

import tantivy

from firebrick.database import Database
from firebrick.model import order
from firebrick.model.documents import Document
from firebrick.model.limits import MIB
from firebrick.query import Execution
from firebrick.search import candidates, threads
from firebrick.search.candidates import HITS_PER_READ, Accept, Hits
from firebrick.search.definitions import Text
from firebrick.search.shelf import shelf_of
from firebrick.search.text import queries
from firebrick.search.text.analysis import NUMBER, PATH
from firebrick.search.text.files import TextView, searched, suspecting_damage
from firebrick.search.text.judging import judge
from firebrick.search.text.queries import ALONE, Statistics, Wording

_FIRST_HITS, _MORE_HITS = 600, 16  # asking again, for so many times as many, repeats the whole search
_FEW = 32  # documents that a filter leaves, which are judged without asking the index
_JUDGED_DOCUMENTS, _JUDGED_BYTES = 1024, MIB  # at a time

_Scored = list[tuple[Document, float]]
_Hit = tuple[float, int, tantivy.DocAddress]  # its score, or 0 if that is not the order, and when it was created


class Wish(NamedTuple):
    """What is to become of the matches."""

    limit: int | None  # only so many of the first are needed
    by_score: bool  # best first and then newest, or else just newest; and at last by name
    scores: bool
    is_private: bool  # no score may depend on another document


async def matches(
    database: Database, execution: Execution, text: Text, wording: Wording, wish: Wish, accept: Accept, confirm: Accept
) -> AsyncGenerator[_Scored, None]:
    """With their scores, in no order. The first `wish.limit` are among them.

    `confirm` is shown only matches, since its conditions may fail for a document, and with that the whole request.
    """
    index = None
    if shelf := shelf_of(database):
        await shelf.want(execution.snapshot, text)
        index = await shelf.consult(execution.snapshot, text, wait_for_build=True)  # a scan would take as long
    statistics: Statistics = ALONE
    same_score = wording.same_score()
    by_score = not same_score and (wish.by_score or (wish.scores and wish.limit is None))
    if index and isinstance(view := index.view, TextView):
        statistics = ALONE if wish.is_private else view
        hits = _hits(view, wording, statistics if by_score else None, min(wish.limit or HITS_PER_READ, HITS_PER_READ))
        found = candidates.from_index(execution, accept, index, hits, _FEW)
    else:
        found = candidates.scanned(execution, accept)
    is_settled = not wish.scores or same_score or by_score  # by being a hit

    async def confirmed(found: _Scored) -> _Scored:
        kept = {document.path for document in await confirm([document for document, _ in found])}
        return [(document, score) for document, score in found if document.path in kept]

    async def judged(doubtful: list[Document], unscored: list[Document]) -> _Scored:
        documents = [*doubtful, *unscored]
        values = [searched(text, document) for document in documents]
        scores = await judge(values, wording, statistics if wish.scores else None)
        scored = [(document, score) for document, score in zip(documents, scores, strict=True) if score is not None]
        newly_matched = len(scored) - len(unscored)
        return await confirmed(scored[:newly_matched]) + scored[newly_matched:]

    doubtful: list[Document] = []
    unscored: list[Document] = []  # hits
    hit_count = waiting_bytes = 0
    async with aclosing(found):
        async for page in found:
            sure = await confirmed([(document, same_score or score) for document, score in page if score is not None])
            hit_count += len(sure)
            if is_settled and sure:
                yield sure
            else:
                unscored += [document for document, _ in sure]
            doubtful += [document for document, score in page if score is None]
            waiting_bytes += sum(len(document.row) for document, score in page if score is None or not is_settled)
            if wish.limit is not None and hit_count >= wish.limit:
                break
            if len(doubtful) + len(unscored) >= _JUDGED_DOCUMENTS or waiting_bytes >= _JUDGED_BYTES:
                yield await judged(doubtful, unscored)
                doubtful, unscored, waiting_bytes = [], [], 0
    if doubtful or unscored:
        yield await judged(doubtful, unscored)


async def _hits(view: TextView, wording: Wording, statistics: Statistics | None, step: int) -> Hits:
    """By their scores under some statistics, if any are given; then newest first, and then by name."""
    with suspecting_damage():
        query = queries.build(wording, view, statistics)
        limit, given = _FIRST_HITS, 0
        while True:
            hits, is_all = await threads.aside(partial(_first, view.searcher, query, limit, statistics))
            named = _named(view.searcher, hits[given:])
            while some := dict(islice(named, step)):
                yield some
                step = min(2 * step, HITS_PER_READ)
            if is_all:
                return
            limit, given = limit * _MORE_HITS, len(hits)


def _first(
    searcher: tantivy.Searcher, query: tantivy.Query, limit: int, statistics: Statistics | None
) -> tuple[list[_Hit], bool]:
    """In order, and whether that is all. Tantivy breaks ties as it likes, so those at the limit are left out."""
    most = min(limit, searcher.num_docs)
    found = (
        queries.best(searcher, query, most, statistics)
        if statistics
        else searcher.search(query, most, False, NUMBER).hits
    )
    is_all = len(found) < limit
    if not statistics:
        return [(0.0, int(created), address) for created, address in found if is_all or created != found[-1][0]], is_all
    scores = {score: queries.rounded(score) for score in {score for score, _ in found}}
    kept = [hit for hit in found if is_all or scores[hit[0]] != scores[found[-1][0]]]
    times = searcher.fast_field_values(NUMBER, [address for _, address in kept])
    hits = [(scores[score], int(time or 0), address) for (score, address), time in zip(kept, times, strict=True)]
    return sorted(hits, key=itemgetter(0, 1), reverse=True), is_all


def _named(searcher: tantivy.Searcher, hits: list[_Hit]) -> Iterator[tuple[str, float]]:
    for (score, _), tied in groupby(hits, itemgetter(0, 1)):
        for path in sorted((searcher.doc(address)[PATH][0] for _, _, address in tied), key=order.path_key):
            yield path, score
