"""Noticing keys that are written in order: sequential ids, and indexed values such as timestamps.

Each new key is compared with a random one of the keys written a while before it. Scattered keys come out higher half
of the time, and sequential ones nearly always, even when several writers interleave or a batch is sorted.
A counter or a status also rises for a while, but among a few values: it seldom *advances* past all earlier keys.
"""

import re
from dataclasses import dataclass, field
from random import random
from typing import Any, Literal

from firebrick.database.layout import ORDERED

_POOL = 32
_WARM_UP = 8  # keys before the first comparison; a subcollection that is rarely written never gets that far
_TURNOVER = 4  # one key in so many enters the pool, which thus reaches back about 128 samples
_SERIES_MAX = 2000
_END_OF_FIELD = re.compile(rb"\x00\x01[\x01\x02]")


@dataclass(slots=True)
class _Series:
    lowest: Any
    highest: Any
    pool: list[Any] = field(default_factory=list)


class Trends:
    def __init__(self) -> None:
        self._series: dict[bytes, _Series] = {}  # least recently used first

    def compare(
        self, series: bytes, key: Any
    ) -> Literal["advanced up", "advanced down", "rose", "fell", "same"] | None:
        """How a key stands to the earlier ones of its series, once there are enough of them."""
        seen = self._series[series] = self._series.pop(series) if series in self._series else _Series(key, key)
        if len(self._series) > _SERIES_MAX:
            del self._series[next(iter(self._series))]
        pool, lowest, highest = seen.pool, seen.lowest, seen.highest
        seen.lowest, seen.highest = min(lowest, key), max(highest, key)
        earlier = pool[int(random() * len(pool))] if len(pool) >= _WARM_UP else None
        if len(pool) < _POOL:
            pool.append(key)
        elif (slot := int(random() * _POOL * _TURNOVER)) < _POOL:
            pool[slot] = key
        if earlier is None:
            return None
        if not lowest <= key <= highest:
            return "advanced up" if key > highest else "advanced down"
        return "rose" if key > earlier else "fell" if key < earlier else "same"


def series_length(index_key: bytes, collection_key: bytes) -> int:
    """How much of an Indexes key, without its database's prefix, comes before the values. 0 if it has no order."""
    if index_key[1] == 1:
        end = _END_OF_FIELD.search(index_key, 2 + len(collection_key))
        return end.end() if end and end[0].endswith(ORDERED) else 0
    if index_key[1] == 2:
        return 6 + (len(collection_key) if index_key.startswith(collection_key, 6) else 0)
    return 0
