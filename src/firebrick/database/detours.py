"""Which commits a writer forwards without asking for a ticket, because the sequencer will be quicker with them.

All of this is guesswork about speed. Either way is correct for any commit.
"""

import asyncio
from collections.abc import Iterable

_HOT_SECONDS_MIN = 0.025
_HOT_SECONDS_MAX = 2.0
_HOT_PATHS = 10_000
_BUSY_WRITES = 125  # in one period. Forwarding 250 a second takes under a tenth of the sequencer's core.
_PERIOD_SECONDS = 0.5


def _now() -> float:
    return asyncio.get_running_loop().time()


class Detours:
    def __init__(self) -> None:
        self._hot: dict[str, tuple[float, float]] = {}  # by path: until when, and for how long that was
        self._resting_until = 0.0
        self._busy_until = 0.0
        self._period_ends = 0.0
        self._writes = 0  # in this period

    def is_better(self, paths: Iterable[str], is_far: bool) -> bool:
        """Whether to forward a commit. A ticket takes more trips, so a far sequencer is spared only when it matters."""
        now, hot = _now(), self._hot
        if now < self._resting_until or (is_far and now >= self._busy_until):
            return True
        return bool(hot) and any(path in hot and now < hot[path][0] for path in paths)

    def count(self, writes: int) -> None:
        now = _now()
        if now >= self._period_ends:
            self._period_ends, self._writes = now + _PERIOD_SECONDS, 0
        self._writes += writes
        if self._writes >= _BUSY_WRITES:
            self._busy_until = self._period_ends + _PERIOD_SECONDS

    def note_refusal(self, paths: Iterable[str]) -> None:
        """Others are writing or locking one of these. The more often that recurs, the longer they are forwarded."""
        now, hot = _now(), self._hot
        if len(hot) > _HOT_PATHS:
            hot.clear()
        for path in paths:
            until, seconds = hot.get(path, (0.0, 0.0))
            if now >= until:
                seconds = min(4 * seconds, _HOT_SECONDS_MAX) if now < until + 4 * seconds else _HOT_SECONDS_MIN
                hot[path] = now + seconds, seconds

    def rest(self, seconds: float) -> None:
        """Forward everything for a while."""
        self._resting_until = max(self._resting_until, _now() + seconds)
