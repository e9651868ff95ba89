"""Choosing a bounded number of operations to look at, however many there are.

A sampler counts operations down to the next one that it takes, and each sample stands for `stride` of them, so sums
of weights estimate true counts without bias. While traffic is light the stride is 1 and the counts are exact. It
follows the rate from one second to the next, and doubles within a second whenever a burst uses up the allowance.
"""

from random import random


class Sampler:
    """On the hot path: `sampler.skip -= count`, and only if it is then negative, `sampler.take(count)`."""

    __slots__ = ("_allowance", "_seen", "_stride", "_taken", "skip")

    def __init__(self, per_second: int) -> None:
        self.skip = 0  # operations to pass over before the next sample
        self._allowance = per_second
        self._stride = 1
        self._taken = 0
        self._seen = 0

    def take(self, count: int) -> list[tuple[int, int]]:
        """Which of the last `count` operations are samples, each with its weight."""
        samples = []
        while self.skip < 0:
            samples.append((count + self.skip, self._stride))
            self._seen += self._stride
            self._taken += 1
            if self._taken == self._allowance:
                self._stride, self._taken = 2 * self._stride, 0
            self.skip += self._gap()
        return samples

    def next_second(self) -> None:
        self._stride = 1 + self._seen // self._allowance
        self._seen = self._taken = 0
        self.skip = min(self.skip, self._gap() - 1)

    def _gap(self) -> int:
        """The stride on average. A fixed gap would fall into step with a workload that repeats itself."""
        return 1 + int(random() * (2 * self._stride - 1))
