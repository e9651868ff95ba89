"""Text search: whole words, whatever their case and accents, in every string of a document.

In a query, spaces mean AND, quotes make a phrase and a leading hyphen excludes. Both sides are reduced to lower-case
words, each with a space before and after it, so that a term or a phrase is found by a substring search.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from firebrick.model.values import Value
from firebrick.pipeline.functions.table import MAP, STRING, define
from firebrick.pipeline.values import Failure

_TERM = re.compile(r'(-?)(?:"([^"]*)"?|([^\s"]+))')
_ACCENTS = re.compile("[\u0300-\u036f]")
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # kana and Han, which are written without spaces: each character is a word
_MARKS = "\u0900-\u0963\u0970-\u0e4e"  # Indic and Thai blocks, whose vowel signs `\w` leaves out
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[{_MARKS}])+")
_SATURATION = 1.2  # as in BM25: each further occurrence of a term adds less to the score
_TERMS = 100  # each is searched for in each document


class _Query(NamedTuple):
    required: list[str]
    excluded: list[str]


def _words(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))
    return "".join([f" {word} " for word in _WORD.findall(text.casefold())])


def _parse(query: str) -> _Query:
    parsed = _Query([], [])
    terms = _TERM.findall(query)
    if len(terms) > _TERMS:
        raise Failure(f"the query has more than {_TERMS} terms")
    for hyphen, phrase, term in terms:
        if words := _words(phrase or term):
            (parsed.excluded if hyphen else parsed.required).append(words)
    return parsed


def _strings(value: Value) -> Iterator[str]:
    if type(value) is str:
        yield value
    elif type(value) in (list, dict):
        for part in value.values() if type(value) is dict else value:
            yield from _strings(part)


def _text(document: Value) -> str:
    return "\n".join(map(_words, _strings(document)))  # a phrase cannot run from one string into the next


def _matches(document: Value, query: _Query) -> bool:
    text = _text(document)
    found = all(term in text for term in query.required) and not any(term in text for term in query.excluded)
    return found and bool(query.required or query.excluded)


def _score(document: Value, query: _Query) -> float:
    return float(sum(count / (count + _SATURATION) for count in map(_text(document).count, query.required)))


# The parser supplies the document, and gives `score` the query of its search stage.
define("document_matches", _matches, MAP, STRING.prepared(_parse))
define("score", _score, MAP, STRING.prepared(_parse))
