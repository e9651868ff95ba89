"""Granting a read without evaluating rules, when they would only repeat themselves.

A user who has read one of their documents tends to read more. Evaluation is a function of what it looks at. So if a
`get` was granted on nothing but the token, some segments of the path and some string fields of the document, then
another with the same token, segments and fields, and a path of the same shape, would take the same steps to the same
grant. A path's shape is those of its segments that a `match` names, which decide the statements that apply.

Whatever else rules can look at marks the operation `singular`, and no precedent is kept: the time, look-ups, the
document as a whole, a field of another type or an absent one.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from msgspec import Struct

from firebrick.model.documents import Document
from firebrick.rules import limits
from firebrick.rules.decisions import Verdict
from firebrick.rules.evaluation import Operation


class Precedent(Struct, gc=False):
    claims: dict[str, Any] | None  # keys hold its address, which must not be reused while they do
    uid: Any
    segments: dict[int, str]
    fields: dict[Callable[[bytes], str | None], str]  # each one's text, by its reader from `peek`
    trail: list[int]
    verdict: Verdict


class Precedents:
    """Of one ruleset in one database. A token is known by the identity of its claims, which authentication caches."""

    def __init__(self, literals: Mapping[str, str], counts: list[int]) -> None:
        self._literal = literals.get
        self._counts = counts
        self._known: dict[Hashable, Precedent] = {}

    def follow(self, claims: dict[str, Any] | None, path: str, document: Document | None) -> Precedent | None:
        segments = path.split("/")
        precedent = self._known.get((id(claims), *map(self._literal, segments)))
        if precedent is None:
            return None
        for position, text in precedent.segments.items():
            if segments[position] != text:
                return None
        for read, text in precedent.fields.items():
            if document is None or read(document.row) != text:
                return None
        counts = self._counts
        for counter in precedent.trail:
            counts[counter] += 1
        return precedent

    def keep(self, op: Operation, grant: Verdict) -> None:
        if op.singular:
            return
        if len(self._known) >= limits.PRECEDENTS:
            self._known.clear()
        auth = op.request.auth
        claims, uid = (auth["token"], auth["uid"]) if auth else (None, None)
        key = (id(claims), *map(self._literal, op.path.split("/")))
        self._known[key] = Precedent(claims, uid, op.used_segments, op.decoded, op.trail, grant)
