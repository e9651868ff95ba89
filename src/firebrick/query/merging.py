"""Scanning, intersecting and uniting sorted streams of entries, a page at a time.

An entry is a position and a row, from Documents or from Indexes. A stream may yield an empty page: that means only
that it did some work, and gives its consumer the chance to pause. Whoever stops early closes the stream: left to
the event loop, that costs a task and a system call.
"""

import asyncio
import bisect
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from firebrick.model import order
from firebrick.query import spans
from firebrick.query.planner import Branch, Scan
from firebrick.query.spans import Span
from firebrick.storage.contract import Row

Stream: TypeAlias = AsyncGenerator[list[Row], None]

PAGE_ROWS = 1024
_SMALLEST_PAGE, _SMALLEST_REMOTE_PAGE = 4, 256  # about what costs as much as asking does


class Rows(Protocol):
    """A `Snapshot`, or what stands in for one."""

    @property
    def remote(self) -> bool: ...

    async def scan(self, start: bytes, end: bytes, limit: int, reverse: bool = False) -> tuple[list[Row], bool]: ...

    async def count(self, start: bytes, end: bytes, limit: int) -> tuple[int, bytes | None]: ...


@dataclass
class Stats:
    index_entries: int = 0
    documents: int = 0
    skipped: int = 0
    returned: int = 0
    vectors: int = 0  # that `find_nearest` compared


def key_range(scan: Scan, span: Span) -> Span:
    start, end = spans.flip(span) if scan.reverse else span
    return scan.prefix + start, scan.prefix + end


def _positions(scan: Scan, rows: list[Row], lead: bytes) -> list[Row]:
    cut = len(scan.prefix)
    if scan.reverse:
        return [(lead + order.invert(key[cut:]), row) for key, row in rows]
    return [(lead + key[cut:], row) for key, row in rows]


async def read_branch(snapshot: Rows, branch: Branch, expected: int, stats: Stats, positions: bool) -> Stream:
    """A branch's entries. Pages start at `expected` rows and grow. Without `positions`, keys may stand for them."""
    size = min(max(expected, 1), PAGE_ROWS)
    for span in branch.spans:
        if len(branch.scans) > 1:
            async with aclosing(_intersect(snapshot, branch, span, stats)) as stream:
                async for entries in stream:
                    yield entries
            continue
        (scan,) = branch.scans
        start, end = key_range(scan, span)
        more = True
        while more:
            rows, more = await snapshot.scan(start, end, size, scan.reverse)
            stats.index_entries += len(rows)
            yield _positions(scan, rows, branch.lead) if positions else rows
            if more:
                start, end = (start, rows[-1][0]) if scan.reverse else (order.after(rows[-1][0]), end)
                size = min(size * 4, PAGE_ROWS)


class _Leg:
    """One scan of a zig-zag merge, with the page in hand."""

    def __init__(self, scan: Scan) -> None:
        self.scan = scan
        self.entries: list[Row] = []
        self.at = 0
        self.more = True
        self.useful = 2  # how many of the page's rows the other legs gave us reason to look at


async def _intersect(snapshot: Rows, branch: Branch, span: Span, stats: Stats) -> Stream:
    """Each leg skips to the furthest position that any has reached. One that skips a lot reads small pages."""
    legs = [_Leg(scan) for scan in branch.scans]
    start, end = span
    smallest = _SMALLEST_REMOTE_PAGE if snapshot.remote else _SMALLEST_PAGE
    while True:
        for leg in legs:
            leg.at = bisect.bisect_left(leg.entries, (start,), leg.at)
            if leg.at == len(leg.entries):
                if not leg.more:
                    return
                size = min(max(leg.useful * 8, smallest), PAGE_ROWS)
                rows, leg.more = await snapshot.scan(*key_range(leg.scan, (start, end)), size, leg.scan.reverse)
                stats.index_entries += len(rows)
                if not rows:
                    return
                leg.entries, leg.at, leg.useful = _positions(leg.scan, rows, b""), 0, 0
            start = leg.entries[leg.at][0]
        stop = order.after(min(leg.entries[-1][0] for leg in legs))
        parts = [leg.entries[leg.at : bisect.bisect_left(leg.entries, (stop,), leg.at)] for leg in legs]
        parts.sort(key=len)
        common = parts[0]
        for part in parts[1:]:
            if common:
                present = dict(part)
                common = [entry for entry in common if entry[0] in present]
        for leg in legs:
            leg.useful += len(parts[0])
        yield [(branch.lead + position, row) for position, row in common] if branch.lead else common
        start = max(start, stop)


async def unite(streams: Sequence[Stream], share: int, together: bool) -> Stream:
    """Each position once, in order. With `together`, the streams are read at the same time.

    Each is read until it has `share` entries in hand or ends: one that is known to have ended holds no other back.
    """
    pages: dict[Stream, list[Row]] = {stream: [] for stream in streams}  # of those that have not ended
    ended: list[Row] = []  # what is left of the others
    while pages or ended:
        hungry = [stream for stream, page in pages.items() if not page]
        while hungry:
            asked = hungry if together else hungry[-1:]
            hungry = hungry[: -len(asked)]
            reads = [anext(stream, None) for stream in asked]
            for stream, page in zip(
                asked, await asyncio.gather(*reads) if reads[1:] else [await reads[0]], strict=True
            ):
                if page is None:
                    ended += pages.pop(stream)
                    continue
                pages[stream] += page
                if len(pages[stream]) < share:
                    hungry.append(stream)
            yield []
        # Past the end of the shortest page, a stream may still have something that comes first.
        stop = (order.after(min(page[-1][0] for page in pages.values())) if pages else order.HIGHEST,)
        ended.sort()
        merged: dict[bytes, bytes] = {}
        for page in (ended, *pages.values()):
            if page and page[0] < stop:
                split = bisect.bisect_left(page, stop)
                merged.update(page[:split])
                del page[:split]
        try:
            yield sorted(merged.items())
        except GeneratorExit:
            for stream in pages:
                await stream.aclose()
            raise
