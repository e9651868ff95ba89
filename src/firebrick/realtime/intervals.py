"""Which of many key ranges hold a given key, at a cost that follows the answer.

Read keys as binary numbers. The two ends of a range agree on some leading bits, and then the low end has a 0 where
the high end has a 1. The range is filed under those leading bits, its *fork*. A key can only lie in ranges whose
fork it starts with, so a search makes one look-up for each length of fork in use. All the ranges of one fork hold
its midpoint. A key below that lies in just those that start early enough, and a key above it in just those that end
late enough: either way, the front of a sorted list.

    0101..0110  fork 01          0111 tries the forks 01 and 0, and is above both midpoints
    0001..0111  fork 0
"""

import bisect
from typing import Generic, TypeVar

T = TypeVar("T")

_KEY_BYTES = 128  # longer keys are cut, which can only add false candidates


def _number(key: bytes) -> int:
    return int.from_bytes(key[:_KEY_BYTES].ljust(_KEY_BYTES, b"\x00"))


class Intervals(Generic[T]):
    """Items by ranges that include both ends."""

    __slots__ = ("_forks",)

    def __init__(self) -> None:
        # By the number of bits after the fork, then by the fork: (low, id, item) and (-high, id, item), sorted.
        self._forks: dict[int, dict[int, tuple[list[tuple[int, int, T]], list[tuple[int, int, T]]]]] = {}

    def __bool__(self) -> bool:
        return bool(self._forks)

    def add(self, low: bytes, high: bytes, item: T) -> None:
        first, last = _number(low), _number(high)
        bits = (first ^ last).bit_length()
        starts, ends = self._forks.setdefault(bits, {}).setdefault(first >> bits, ([], []))
        bisect.insort(starts, (first, id(item), item))
        bisect.insort(ends, (-last, id(item), item))

    def remove(self, low: bytes, high: bytes, item: T) -> None:
        first, last = _number(low), _number(high)
        bits = (first ^ last).bit_length()
        forks = self._forks[bits]
        starts, ends = forks[first >> bits]
        del starts[bisect.bisect_left(starts, (first, id(item)))]
        del ends[bisect.bisect_left(ends, (-last, id(item)))]
        if not starts:
            del forks[first >> bits]
        if not forks:
            del self._forks[bits]

    def collect(self, key: bytes, found: set[T]) -> None:
        """Add to `found` the items whose range holds `key`."""
        point = _number(key)
        for bits, forks in self._forks.items():
            if fork := forks.get(point >> bits):
                entries, bound = (fork[1], -point) if bits and point >> (bits - 1) & 1 else (fork[0], point)
                for end, _, item in entries:
                    if end > bound:
                        break
                    found.add(item)
