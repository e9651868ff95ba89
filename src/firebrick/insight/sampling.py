"""Choosing a bounded number of operations to look at, however many there are.

A sampler counts operations down to the next one that it takes, and each sample stands for `stride` of them, so sums
of weights estimate true counts without bias. While traffic is light the stride is 1 and the counts are exact. It
follows the rate from one second to the next, and within a second doubles for each half allowance that a burst
takes beyond its own.

Each database has samplers of its own, so that a quiet one is counted exactly beside a busy one. Those that were in use
during the last second share one budget.
"""

from collections.abc import Hashable, Sequence
from random import random
from typing import NamedTuple

# Samples a second. Together with storing them, each kind takes at most about a hundredth of a core.
_BUDGETS = {"reads": 200, "queries": 60, "writes": 120}
_SMALLEST_ALLOWANCE = 4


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
            if self._taken >= self._allowance:
                self._stride, self._taken = 2 * self._stride, self._allowance // 2
            self._skip += self._gap()
        return samples

    def next_second(self, per_second: int) -> None:
        self._allowance = per_second
        self._stride = 1 + self._seen // self._allowance
        self._seen = self._taken = 0
        self._skip = min(self._skip, self._gap() - 1)

    @property
    def is_idle(self) -> bool:
        return not self._seen

    def _gap(self) -> int:
        """The stride on average. A fixed gap would fall into step with a workload that repeats itself."""
        return 1 + int(random() * (2 * self._stride - 1))


class Kinds(NamedTuple):
    reads: Sampler
    queries: Sampler
    writes: Sampler


class Samplers(dict[Hashable, Kinds]):
    """By database. They are made on first use, and dropped after a second without a sample."""

    def __init__(self) -> None:
        self._allowances = [_BUDGETS[name] for name in Kinds._fields]

    def __missing__(self, database: Hashable) -> Kinds:
        kinds = self[database] = Kinds(*map(Sampler, self._allowances))
        return kinds

    def next_second(self) -> None:
        for database in [database for database, kinds in self.items() if all(each.is_idle for each in kinds)]:
            del self[database]
        self._allowances = [
            max(_SMALLEST_ALLOWANCE, _BUDGETS[name] // (sum(not kinds[at].is_idle for kinds in self.values()) or 1))
            for at, name in enumerate(Kinds._fields)
        ]
        for kinds in self.values():
            for sampler, allowance in zip(kinds, self._allowances, strict=True):
                sampler.next_second(allowance)
