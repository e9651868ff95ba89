"""Stretches of keys that have been counted and not written to since, which a later count can step over.

A write only leaves its keys in a list. The runs that hold them are dropped by the next count, so writes pay little.
"""

import bisect
from collections.abc import Callable
from typing import Final, TypeAlias

Walk: TypeAlias = Callable[[bytes, bytes, int], tuple[int, bytes]]
"""Counts the keys of a range up to a limit, and gives the last of them too."""

_RUN_ROWS: Final = 512
_RUNS_MAX: Final = 8192
_BOUND_BYTES: Final = 1024  # a run with longer bounds is not kept
_WRITTEN_MAX: Final = 16_384  # past this, looking each key up would cost more than counting afresh


class CountedRuns:
    def __init__(self) -> None:
        self._starts: list[bytes] = []  # sorted, and no run overlaps another
        self._ends: list[bytes] = []
        self._counts: list[int] = []
        self._written: list[bytes] = []

    def note(self, written: list[bytes]) -> None:
        if self._starts:
            self._written += written
            if len(self._written) > _WRITTEN_MAX:
                self.clear()

    def clear(self) -> None:
        self._starts, self._ends, self._counts, self._written = [], [], [], []

    def count(self, start: bytes, end: bytes, limit: int, walk: Walk) -> tuple[int, bytes | None]:
        """As `Reader.count`."""
        self._drop_written()
        starts, ends, total = self._starts, self._ends, 0
        while start < end:
            at = bisect.bisect_right(ends, start)  # the run that holds `start`, or else the next
            is_in_run = at < len(starts) and starts[at] <= start
            if is_in_run and starts[at] == start and ends[at] <= end and total + self._counts[at] < limit:
                total, start = total + self._counts[at], ends[at]
                continue
            stop = end if at == len(starts) else min(end, ends[at] if is_in_run else starts[at])
            wanted = min(_RUN_ROWS, limit - total)
            count, last = walk(start, stop, wanted)
            total += count
            if total == limit:
                return total, last
            if count == wanted:
                stop = last + b"\x00"
            joins_two = stop < end and at > 0 and ends[at - 1] == start
            if not is_in_run and (count == _RUN_ROWS or joins_two):
                self._add(at, start, stop, count)
            start = stop
        return total, None

    def _add(self, at: int, start: bytes, end: bytes, count: int) -> None:
        if len(self._starts) < _RUNS_MAX and len(start) + len(end) <= _BOUND_BYTES:
            self._starts.insert(at, start)
            self._ends.insert(at, end)
            self._counts.insert(at, count)

    def _drop_written(self) -> None:
        for key in self._written:
            at = bisect.bisect_right(self._ends, key)
            if at < len(self._starts) and self._starts[at] <= key:
                del self._starts[at], self._ends[at], self._counts[at]
        self._written = []
