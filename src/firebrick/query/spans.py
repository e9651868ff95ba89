"""Half-open ranges of `order` keys."""

from collections.abc import Sequence
from typing import TypeAlias

from firebrick.model import order

Span: TypeAlias = tuple[bytes, bytes]
Spans: TypeAlias = tuple[Span, ...]
"""Disjoint, not empty, and in order."""

EVERYTHING: Spans = ((order.LOWEST, order.HIGHEST),)


def point(key: bytes) -> Spans:
    return ((key, order.after(key)),)


def intersect(these: Sequence[Span], those: Sequence[Span]) -> Spans:
    return tuple([(max(a, c), min(b, d)) for a, b in these for c, d in those if max(a, c) < min(b, d)])


def without(keys: Sequence[bytes]) -> Spans:
    """Everything but these keys."""
    ordered = sorted(set(keys))
    gaps = zip([order.LOWEST, *map(order.after, ordered)], [*ordered, order.HIGHEST], strict=True)
    return tuple(gap for gap in gaps if gap[0] < gap[1])


def flip(span: Span) -> Span:
    """Where the same keys lie once they are inverted."""
    return order.after(order.invert(span[1])), order.after(order.invert(span[0]))


def flip_all(spans: Spans) -> Spans:
    return tuple(flip(span) for span in reversed(spans))


def strip(span: Span, lead: bytes) -> Span:
    """The span of `rest` such that `lead + rest` is in `span`."""
    start, end = [
        bound[len(lead) :] if bound.startswith(lead) else order.LOWEST if bound < lead else order.HIGHEST
        for bound in span
    ]
    return start, end


def hold(spans: Spans, key: bytes) -> bool:
    for start, end in spans:  # noqa: SIM110 (this is hot, and a generator costs more than the test)
        if start <= key < end:
            return True
    return False
