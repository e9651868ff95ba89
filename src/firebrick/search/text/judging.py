"""Matching and scoring texts without the collection's index, in a small one that is made for them."""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from itertools import chain

import tantivy

from firebrick.database.pacing import Pacer
from firebrick.model.values import Value
from firebrick.search import threads
from firebrick.search.text import analysis, queries
from firebrick.search.text.analysis import NUMBER
from firebrick.search.text.queries import ALONE, IndexStatistics, Statistics, Wording

_WRITER_BYTES = 15_000_000  # the least that tantivy takes
_GLANCED_CHARACTERS = 10_000  # a longer text would hold up the event loop
_PRECISION = 2000  # an average length is matched to one part in this


async def judge(values: Sequence[Value], wording: Wording, statistics: Statistics | None) -> list[float | None]:
    """The score of the strings in each value, or None if they do not match. Without statistics, any number."""
    scores: list[float | None] = [None] * len(values)
    pacer, texts, is_plain = Pacer(), [], True
    for value in values:
        texts.append(analysis.texts_in(value))
        is_plain = is_plain and all(map(analysis.is_plain, texts[-1]))
        if pacer.due():
            await pacer.rest()
    if not await _may_match(chain.from_iterable(texts), wording):
        return scores
    index, fields = tantivy.Index(analysis.schema()), wording.fields()
    index.config_reader("manual")
    analysis.use_analyzers(index, wording.stemmer, for_plain=is_plain)
    writer = index.writer(_WRITER_BYTES, 1)
    writer.add_document(analysis.probe())
    for number, own_texts in enumerate(texts, 1):
        # Here, since on a thread each call would wait its turn for the GIL.
        writer.add_document(analysis.entry(own_texts, number, fields))
        if pacer.due():
            await pacer.rest()

    def commit() -> IndexStatistics:
        writer.commit()
        index.reload()
        return IndexStatistics(index.searcher(), fields[0])

    def search(own: IndexStatistics, wanted: Statistics | None) -> list[tuple[float, int]]:
        hits = queries.best(own.searcher, queries.build(wording, own, wanted), own.searcher.num_docs, wanted)
        numbers = own.searcher.fast_field_values(NUMBER, [address for _, address in hits])
        return [(score, int(number)) for (score, _), number in zip(hits, numbers, strict=True) if number]

    def match() -> tuple[IndexStatistics, list[tuple[float, int]]]:
        return (own := commit()), search(own, ALONE if statistics == ALONE else None)

    own, found = await threads.aside(match)
    if found and isinstance(statistics, IndexStatistics):
        await _pad(writer, own, statistics.average_words, fields)
        found = await threads.aside(lambda: search(commit(), statistics))
    for score, number in found:
        scores[number - 1] = wording.same_score() or queries.rounded(score)
    return scores


async def _may_match(texts: Iterable[str], wording: Wording) -> bool:
    """Making an index takes milliseconds, and the few documents that have just changed seldom have a word of it."""
    wanted, pacer = wording.clues(), Pacer()
    for text in texts:
        if wanted is None or len(text) > _GLANCED_CHARACTERS:
            return True
        if any(wanted.intersection(analysis.words_in(text, field, wording.stemmer)) for field in wording.fields()):
            return True
        if pacer.due():
            await pacer.rest()
    return False


async def _pad(writer: tantivy.IndexWriter, own: IndexStatistics, average_words: float, fields: Sequence[str]) -> None:
    """Add empty texts and one long one, so that the average length becomes this."""
    average = Fraction(max(average_words, 0.1)).limit_denominator(math.ceil(_PRECISION / max(average_words, 10)))
    words = round(own.average_words * own.documents)
    least = max(own.documents + 1, math.ceil(words / average))
    documents = least + -least % average.denominator
    filler, pacer = analysis.entry(["0 " * int(documents * average - words)], 0, fields), Pacer()
    for number in range(own.documents, documents):
        writer.add_document(filler if number == own.documents else tantivy.Document())
        if pacer.due():
            await pacer.rest()
