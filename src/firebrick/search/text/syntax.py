"""What a search's text means.

As on hosted Firestore, spaces and punctuation mean AND, quotes make a phrase and a leading hyphen excludes. `OR` in
capitals and a trailing `*` are ours. Nothing is a syntax error, since people type these into search boxes.
"""

import re
from typing import Literal, NamedTuple

from firebrick.model.errors import InvalidArgument
from firebrick.search.text import analysis

_PART = re.compile(r'(-?)(?:"([^"]*)"|([^\s"]+))')  # a quote that is not closed counts as a space
_CHARACTERS_MAX = 10_000
_TERMS_MAX = 100
_WORDS_MAX = 300  # in phrases too, where each costs as much as a term
_PREFIX_CHARACTERS_MAX = 64  # tantivy builds a state for each


class Term(NamedTuple):
    kind: Literal["word", "phrase", "prefix"]
    text: str


class Either(NamedTuple):
    choices: list[list[Term]]
    """All the terms of one of these."""


class Search(NamedTuple):
    required: list[Term | Either]
    excluded: list[Term]


def parse(text: str) -> Search:
    if len(text) > _CHARACTERS_MAX:
        raise InvalidArgument(f"the query has more than {_CHARACTERS_MAX:,} characters")
    if len(analysis.words_in(text := analysis.normalized(text))) > _WORDS_MAX:
        raise InvalidArgument(f"the query has more than {_WORDS_MAX} words")
    groups: list[list[list[Term]]] = []
    excluded: list[Term] = []
    count, follows_or, has_or = 0, False, False
    for hyphen, phrase, bare in _PART.findall(text):
        if bare == "OR" and not hyphen:
            follows_or = has_or = True
        elif terms := _terms(phrase or bare, is_quoted=bool(phrase)):
            count += len(terms)
            if hyphen:
                excluded.append(terms[0] if len(terms) == 1 else Term("phrase", bare))
            elif follows_or and groups:
                groups[-1].append(terms)
            else:
                groups.append([terms])
            follows_or = False
    if count > _TERMS_MAX:
        raise InvalidArgument(f"the query has more than {_TERMS_MAX} terms")
    required: list[Term | Either] = []
    for choices in groups:
        required += [Either(choices)] if choices[1:] else choices[0]
    # In any other case, "or" is no operator. It is only too common to be required.
    others = [term for term in required if isinstance(term, Either) or (term.kind, term.text.lower()) != ("word", "or")]
    return Search(others or required or [Term("word", "or")] * has_or, excluded)


def _terms(text: str, is_quoted: bool) -> list[Term]:
    runs = analysis.runs().analyze(text)
    if is_quoted:
        return [Term("phrase", text)] if runs else []
    terms = [Term("phrase" if analysis.words_in(run)[1:] else "word", run) for run in runs]
    if terms and terms[-1].kind == "word" and text.endswith("*") and len(runs[-1]) <= _PREFIX_CHARACTERS_MAX:
        terms[-1] = Term("prefix", runs[-1])
    return terms
