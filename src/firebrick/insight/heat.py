"""Traffic as weighted samples of real keys.

A *column* is what was sampled in one stretch of time. It has no buckets: they are chosen when a map is drawn, to suit
the traffic in view, so columns merge by simple concatenation and zooming in finds new detail. What bounds a column is
`thin`, which keeps the distribution of traffic over the keys while dropping most of the keys.
"""

from collections.abc import Iterable
from random import random
from typing import Literal, TypeAlias

POINTS_PER_SERIES = 256
KEY_BYTES = 200  # a longer key is cut: enough to place it and to recognise it

Series: TypeAlias = Literal["reads", "writes", "queries", "index writes", "index queries"]

Point: TypeAlias = tuple[bytes, float, float, float]
"""A key without its database's prefix; how many operations it stands for; their seconds in all; and the slowest."""

Column: TypeAlias = dict[Series, list[Point]]


def combine(points: Iterable[Point]) -> list[Point]:
    """One point for each key, in key order."""
    combined: list[Point] = []
    previous = None
    for point in sorted(points):
        if point[0] == previous:
            _, count, seconds, slowest = combined[-1]
            combined[-1] = (point[0], count + point[1], seconds + point[2], max(slowest, point[3]))
        else:
            combined.append(point)
            previous = point[0]
    return combined


def thin(points: list[Point], size: int) -> list[Point]:
    """At most `size` of the sorted points, reweighted so that any key range keeps about its share.

    A key with a whole share to itself is kept as it is. The others are laid end to end, and one is taken at every
    share along the way from a random start (systematic resampling), with the latency of those that it stands for.
    """
    if len(points) <= size:
        return points
    share = sum(point[1] for point in points) / size
    kept: list[Point] = []
    due = share * random()
    count = seconds = slowest = 0.0
    for point in points:
        if point[1] >= share:
            kept.append(point)
            continue
        count, seconds = count + point[1], seconds + point[2]
        if point[3] > slowest:
            slowest = point[3]
        due -= point[1]
        if due < 0:
            kept.append((point[0], share, share * seconds / count, slowest))
            due += share
            count = seconds = slowest = 0.0
    return kept


def merge(columns: list[Column]) -> Column:
    points: Column = {}
    for column in columns:
        for series, part in column.items():
            points.setdefault(series, []).extend(part)
    return {series: thin(combine(part), POINTS_PER_SERIES) for series, part in points.items()}
