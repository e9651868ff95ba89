"""When keys were last written, for as long as that matters. This is all that a sequencer does for each ticketed key."""

import collections
from collections.abc import Callable, Iterable

from firebrick.database.tickets import Touch


class KeyTimes:
    def __init__(self, floor: int = 0) -> None:
        self.floor = floor  # nothing is known of writes up to this time
        self.times: dict[bytes, int] = {}
        self._runs: collections.deque[tuple[int, list[bytes]]] = collections.deque()

    def add(self, time: int, keys: list[bytes]) -> None:
        times = self.times
        for key in keys:
            times[key] = time
        self._runs.append((time, keys))

    def latest(self, keys: Iterable[bytes]) -> int:
        """The last time at which any of them is known to have been written, or 0."""
        times, latest = self.times, 0
        for key in keys:
            time = times.get(key, 0)
            if time > latest:
                latest = time
        return latest

    def forget(self, until: int, keep: int = 0) -> None:
        """Drop what was written up to a time, oldest first, while more than `keep` keys are known."""
        times, runs = self.times, self._runs
        while runs and runs[0][0] <= until and len(times) >= keep:
            time, keys = runs.popleft()
            self.floor = max(self.floor, time)
            for key in keys:
                if times.get(key) == time:
                    del times[key]

    def admit(
        self, touches: list[Touch], time: int, is_barred: Callable[[Touch], bool] | None
    ) -> tuple[list[int], list[bytes]]:
        """Note as written at `time` the keys of each commit whose reads still hold, in order.

        Returns the positions of the other commits, and those keys.
        """
        times = self.times
        refused: list[int] = []
        written: list[bytes] = []
        for at, touch in enumerate(touches):
            since, writes = touch.since, touch.writes
            is_stale = since < self.floor or self.latest(writes) > since or self.latest(touch.reads) > since
            if is_stale or (is_barred is not None and is_barred(touch)):
                refused.append(at)
            else:
                for key in writes:
                    times[key] = time  # at once, so that a later commit of the same ticket cannot touch it
                    written.append(key)
        if written:
            self._runs.append((time, written))
        return refused, written
