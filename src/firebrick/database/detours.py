"""Which commits a writer forwards without asking for a ticket, because the sequencer will be quicker with them.

All of this is guesswork about speed. Either way is correct for any commit.
"""

import math
from collections.abc import Iterable
from time import monotonic

from firebrick.database.tickets import Closed

_HOT_SECONDS_MIN = 0.025
_HOT_SECONDS_MAX = 2.0
_HOT_PATHS = 10_000
_FAR_SECONDS = 0.002  # a sequencer is far until one of its answers has come sooner
_PROBE_SECONDS = 0.25
_BUSY_WRITES = 500  # in one period. Were 1,000 a second forwarded, they would take about a third of a core.
_PERIOD_SECONDS = 0.5


class Demand:
    """How much the other servers write, as their sequencer counts it."""

    def __init__(self) -> None:
        self._high_until = 0.0
        self._period_ends = 0.0
        self._writes = 0  # in this period

    def count(self, writes: int) -> None:
        if (now := monotonic()) >= self._period_ends:
            self._period_ends, self._writes = now + _PERIOD_SECONDS, 0
        self._writes += writes
        if self._writes >= _BUSY_WRITES:
            self._high_until = self._period_ends + _PERIOD_SECONDS

    @property
    def is_high(self) -> bool:
        return monotonic() < self._high_until


class Detours:
    def __init__(self) -> None:
        self._hot: dict[str, tuple[float, float]] = {}  # by path: until when, and for how long that was
        self._resting_until = 0.0
        self._sequencer = Closed()  # as last heard
        self._round_trip_seconds = math.inf  # the shortest to it
        self._probe_at = 0.0

    def is_better(self, paths: Iterable[str]) -> bool:
        """Whether to forward a commit. A ticket takes more trips, so a far sequencer is spared only if it is busy."""
        now, hot = monotonic(), self._hot
        if now < self._resting_until or (self._round_trip_seconds > _FAR_SECONDS and not self._sequencer.is_busy):
            return True
        return bool(hot) and any(path in hot and now < hot[path][0] for path in paths)

    def hear(self, sequencer: Closed, seconds: float) -> None:
        """An answer has taken so long."""
        if seconds < self._round_trip_seconds or sequencer.epoch != self._sequencer.epoch:
            self._round_trip_seconds = seconds
        self._sequencer = sequencer

    def wants_probe(self) -> bool:
        """Whether to time a bare round trip now. A sequencer may only seem far, since a commit takes time there."""
        if self._round_trip_seconds <= _FAR_SECONDS or monotonic() < self._probe_at:
            return False
        self._probe_at = monotonic() + _PROBE_SECONDS
        return True

    def note_refusal(self, paths: Iterable[str]) -> None:
        """Others are writing or locking one of these. The more often that recurs, the longer they are forwarded."""
        now, hot = monotonic(), self._hot
        if len(hot) > _HOT_PATHS:
            hot.clear()
        for path in paths:
            until, seconds = hot.get(path, (0.0, 0.0))
            if now >= until:
                seconds = min(4 * seconds, _HOT_SECONDS_MAX) if now < until + 4 * seconds else _HOT_SECONDS_MIN
                hot[path] = now + seconds, seconds

    def rest(self, seconds: float) -> None:
        """Forward everything for a while."""
        self._resting_until = max(self._resting_until, monotonic() + seconds)
