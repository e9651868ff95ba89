"""Matching and scoring texts without the collection's index, in a small one that is made for them."""

import math
from collections.abc import Sequence
from fractions import Fraction

import tantivy

from firebrick.database.pacing import Pacer
from firebrick.model.values import Value
from firebrick.search import threads
from firebrick.search.text import analysis, queries
from firebrick.search.text.analysis import NUMBER
from firebrick.search.text.queries import IndexStatistics, Statistics, Wording

_WRITER_BYTES = 15_000_000  # the least that tantivy takes
_DENOMINATOR_MAX = 100  # of the fraction that stands for an average length


async def judge(values: Sequence[Value], wording: Wording, statistics: Statistics | None) -> list[float | None]:
    """The score of the strings in each value, or None if they do not match. Without statistics, any number."""
    scores: list[float | None] = [None] * len(values)
    if not values:
        return scores
    index = analysis.prepared(tantivy.Index(analysis.schema()), wording.stemmer)
    writer, pacer = index.writer(_WRITER_BYTES, 1), Pacer()
    writer.add_document(analysis.probe())
    for number, value in enumerate(values, 1):
        if entry := analysis.entry(value, number, wording.stemmer):
            writer.add_document(entry)  # here, since on a thread each call would wait its turn for the GIL
        if pacer.due():
            await pacer.rest()

    def commit() -> IndexStatistics:
        writer.commit()
        index.reload()
        return IndexStatistics(index.searcher())

    def search(own: IndexStatistics, wanted: Statistics | None) -> list[tuple[float, int]]:
        hits = own.searcher.search(queries.build(wording, own, wanted), own.searcher.num_docs, count=False).hits
        numbers = own.searcher.fast_field_values(NUMBER, [address for _, address in hits])
        return [(score, int(number)) for (score, _), number in zip(hits, numbers, strict=True) if number]

    own = await threads.aside(commit)
    found = await threads.aside(lambda: search(own, None))
    if found and statistics:
        await _pad(writer, own, statistics.average_words, wording.stemmer)
        found = await threads.aside(lambda: search(commit(), statistics))
    await threads.aside(writer.wait_merging_threads)
    for score, number in found:
        scores[number - 1] = queries.rounded(score)
    return scores


async def _pad(writer: tantivy.IndexWriter, own: IndexStatistics, average_words: float, stemmer: str) -> None:
    """Add empty texts and one long one, so that the average length becomes this."""
    average = Fraction(max(average_words, 0.1)).limit_denominator(_DENOMINATOR_MAX)
    words = round(own.average_words * own.documents)
    least = max(own.documents + 1, math.ceil(words / average))
    documents = least + -least % average.denominator
    filler, pacer = analysis.entry("0 " * int(documents * average - words), 0, stemmer), Pacer()
    for number in range(own.documents, documents):
        writer.add_document(filler if filler and number == own.documents else tantivy.Document())
        if pacer.due():
            await pacer.rest()
