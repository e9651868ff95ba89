"""A search as a tantivy query.

BM25 weighs a word by how rare it is, and a text by how long it is beside the average. Tantivy takes both from the index
that it searches. But a document that is judged apart from the collection's index must get the score that it would get
there. So a query can be asked to score by other statistics than its index's own: each word is boosted by the ratio of
the two weights.

For an end user, neither scores nor the choice of the best may depend on other documents, and no boost takes the average
length out of BM25. So `ALONE` gives fixed points, which tantivy multiplies by the logarithm of the text's brevity.
Every index then gives a text the very same score.
"""

import functools
import json
import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, Final, Literal, NamedTuple, TypeAlias

from tantivy import DocAddress, Occur, Query, Searcher

from firebrick.search.text import analysis
from firebrick.search.text.analysis import BREVITY, FIELDS, PROBE, STEMS, WORDS
from firebrick.search.text.syntax import Either, Search, Term

ALONE: Final = "alone"

# Sums of these are exact in any order. Tantivy's order follows how many documents have each word.
_POINTS, _COMMON_WORD_POINTS = 1 / 16, 1 / 2048
_REPEAT_POINTS = {2**20: 3 / 128, 8: 1 / 64}  # for a word that comes again within twice so many


class Wording(NamedTuple):
    """A search, and how to read its words."""

    search: Search
    stemmer: str
    is_stemmed: bool

    def is_common(self, text: str) -> bool:
        return not analysis.uncommon_words(self.stemmer).analyze(text)

    def fields(self) -> tuple[str, ...]:
        """Those that it may look at."""
        if not self.is_stemmed:
            return (WORDS,)
        terms = [*self._required_terms(), *self.search.excluded]
        return (STEMS,) if self.stemmer == "english" and all(term.kind == "word" for term in terms) else FIELDS

    def same_score(self) -> float:
        """That of every match, if there are only prefixes; or else 0."""
        required = self.search.required
        return float(len(required)) * all(type(part) is Term and part.kind == "prefix" for part in required)

    def _required_terms(self) -> list[Term]:
        groups = (part.choices if isinstance(part, Either) else [[part]] for part in self.search.required)
        return [term for choices in groups for choice in choices for term in choice]

    def clues(self) -> set[str] | None:
        """Words and stems, of which any match has at least one; or None if there is a prefix."""
        terms = self._required_terms()
        if any(term.kind == "prefix" for term in terms):
            return None
        texts = [term.text for term in terms]
        text = " ".join([*texts, *map("".join, pairwise(texts))])
        return {word for field in FIELDS for word in analysis.words_in(text, field, self.stemmer)}


class IndexStatistics:
    """As tantivy has them, which counts deleted documents until it has merged them away."""

    def __init__(self, searcher: Searcher, field: str = WORDS) -> None:
        self.searcher = searcher
        self._field = field  # one that has every text

    @functools.cached_property
    def _explained(self) -> dict[str, float]:
        query = Query.term_query(analysis.schema(), self._field, PROBE)
        ((_, address),) = self.searcher.search(query, 1, count=False).hits
        return dict(_figures(json.loads(query.explain(self.searcher, address).to_json())))

    @property
    def documents(self) -> int:
        return round(self._explained["N"])

    @property
    def average_words(self) -> float:
        return self._explained["avgdl"]

    def weight(self, field: str, words: Sequence[str]) -> float:
        counts = (self.searcher.doc_freq(field, word) for word in words)
        return sum(math.log1p((self.documents - count + 0.5) / (count + 0.5)) for count in counts)


Statistics: TypeAlias = IndexStatistics | Literal["alone"]


def _figures(explanation: dict[str, Any]) -> Iterator[tuple[str, float]]:
    yield explanation["description"].partition(",")[0], explanation["value"]
    for detail in explanation.get("details", ()):
        yield from _figures(detail)


def rounded(score: float) -> float:
    """So that the last bits of a float32 do not tell equal scores apart."""
    return float(f"{score:.5g}")


def build(wording: Wording, own: IndexStatistics, wanted: Statistics | None) -> Query:
    """For the index that has `own`. With nothing `wanted`, its scores mean nothing."""
    return _Builder(wording, own, wanted).query()


def best(searcher: Searcher, query: Query, limit: int, statistics: Statistics | None) -> list[tuple[float, DocAddress]]:
    """`query` was built for these statistics."""
    return searcher.search(query, limit, count=False, weight_by_field=BREVITY if statistics == ALONE else None).hits


class _Builder:
    def __init__(self, wording: Wording, own: IndexStatistics, wanted: Statistics | None) -> None:
        self._wording = wording
        self._own = own
        self._wanted = wanted
        self._field = STEMS if wording.is_stemmed else WORDS

    def query(self) -> Query:
        """Two words in a row also find them written as one, and score higher where they stand in that order."""
        required, excluded = self._wording.search
        if not required:
            return Query.empty_query()
        forms = [[self._part(part)] for part in required]
        bonuses = []
        for at, (one, other) in enumerate(pairwise(required)):
            if not (isinstance(one, Term) and isinstance(other, Term) and one.kind == other.kind == "word"):
                continue
            joined = self._analyzed(STEMS, one.text + other.text)
            if self._wording.is_stemmed and len(joined) == 1 and self._own.searcher.doc_freq(STEMS, joined[0]):
                for place in (at, at + 1):
                    forms[place].append(self._words(STEMS, one.text + other.text))
            if self._wanted and not (self._wording.is_common(one.text) or self._wording.is_common(other.text)):
                bonuses.append(self._words(self._field, f"{one.text} {other.text}"))
        clauses = [(Occur.Must, _best_of(each)) for each in forms]
        clauses += [(Occur.Should, bonus) for bonus in bonuses]
        return _combined(clauses + [(Occur.MustNot, self._part(term)) for term in excluded])

    def _part(self, part: Term | Either) -> Query:
        if isinstance(part, Either):
            choices = (_combined([(Occur.Must, self._part(term)) for term in terms]) for terms in part.choices)
            return _combined([(Occur.Should, choice) for choice in choices])
        if part.kind == "prefix":
            (start,) = self._analyzed(WORDS, part.text)  # a pattern would take ten milliseconds to compile
            query = Query.fuzzy_term_query(analysis.schema(), WORDS, start, distance=0, prefix=True)
            return Query.const_score_query(query, _POINTS) if self._wanted == ALONE else query
        if part.kind == "phrase" or not self._wording.is_stemmed:
            return self._words(WORDS, part.text)
        # Where stems depend on accents, a word that is typed without them has to be found as it stands.
        fields = [STEMS] if self._wording.stemmer == "english" else [STEMS, WORDS]
        return _best_of([self._words(field, part.text) for field in fields])

    def _words(self, field: str, text: str) -> Query:
        """One word, or several in a row."""
        words, schema = self._analyzed(field, text), analysis.schema()
        query = (
            Query.phrase_query(schema, field, [*words])
            if words[1:]
            else Query.term_query(schema, field, words[0], "freq")
        )
        if self._wanted is None or self._wanted is self._own:
            return query
        if isinstance(self._wanted, IndexStatistics):
            return Query.boost_query(query, self._wanted.weight(field, words) / self._own.weight(field, words))
        if self._wording.is_common(text):
            return Query.const_score_query(query, len(words) * _COMMON_WORD_POINTS)
        clauses = [(Occur.Must, Query.const_score_query(query, len(words) * _POINTS))]
        for slop, points in () if words[1:] else _REPEAT_POINTS.items():
            twice = Query.phrase_query(schema, field, [(0, words[0]), (slop + 1, words[0])], slop)
            clauses.append((Occur.Should, Query.const_score_query(twice, points)))
        return _combined(clauses)

    def _analyzed(self, field: str, text: str) -> list[str]:
        return analysis.words_in(text, field, self._wording.stemmer)


def _best_of(queries: list[Query]) -> Query:
    return Query.disjunction_max_query(queries) if queries[1:] else queries[0]


def _combined(clauses: list[tuple[Occur, Query]]) -> Query:
    return Query.boolean_query(clauses) if clauses[1:] else clauses[0][1]
