"""Choosing a bounded number of operations to look at, however many there are.

A sampler counts operations down to the next one that it takes, and each sample stands for `stride` of them, so sums
of weights estimate true counts without bias. While traffic is light the stride is 1 and the counts are exact. It
follows the rate from one second to the next, and doubles within a second whenever a burst uses up the allowance.
"""

from collections.abc import Sequence
from random import random


class Sampler:
    __slots__ = ("_allowance", "_seen", "_skip", "_stride", "_taken")

    def __init__(self, per_second: int) -> None:
        self._skip = 0  # operations to pass over before the next sample
        self._allowance = per_second
        self._stride = 1
        self._taken = 0
        self._seen = 0

    def offer(self, count: int) -> Sequence[tuple[int, int]]:
        """Which of `count` operations are samples, each as its position and its weight."""
        self._skip -= count
        if self._skip >= 0:
            return ()
        samples = []
        while self._skip < 0:
            samples.append((count + self._skip, self._stride))
            self._seen += self._stride
            self._taken += 1
            if self._taken == self._allowance:
                self._stride, self._taken = 2 * self._stride, 0
            self._skip += self._gap()
        return samples

    def next_second(self) -> None:
        self._stride = 1 + self._seen // self._allowance
        self._seen = self._taken = 0
        self._skip = min(self._skip, self._gap() - 1)

    def _gap(self) -> int:
        """The stride on average. A fixed gap would fall into step with a workload that repeats itself."""
        return 1 + int(random() * (2 * self._stride - 1))
