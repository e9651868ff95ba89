"""Drawing columns of samples as a grid of key ranges against time.

The rows are cut so that each has about the same traffic over the whole picture. Evenly spread traffic is then an even
speckle; keys that are busy one after another draw a diagonal; and a key that is too busy to share a row gets one of
its own, which is a bright line.
"""

import bisect
import math
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta, Struct

from firebrick.database.pacing import Pacer
from firebrick.database.snapshot import Snapshot
from firebrick.insight import heat
from firebrick.insight.heat import Point, Series
from firebrick.insight.history import HEAT, History
from firebrick.insight.keynames import name_key
from firebrick.storage.topology import Topology

ROWS = 160
COLUMNS = 300
_NARROWEST_COLUMNS = 30  # a picture of traffic that has only just begun is no narrower than this
_POINTS_FOR_ROWS = 12_000  # enough to place the rows, and few enough to sort without holding up requests

Hex = Annotated[str, Meta(pattern="^([0-9a-f]{2})*$")]
Second = Annotated[int, Meta(ge=0, le=2**40)]


class View(Struct, frozen=True):
    """What to draw: the last `seconds`, or else from `start` to `end`; and all keys, or `low <= key < high`."""

    space: Literal["documents", "indexes"] = "documents"
    metric: Literal["operations", "reads", "writes", "queries", "latency", "slowest"] = "operations"
    seconds: Annotated[int, Meta(ge=1, le=2**32)] = 600
    start: Second = 0
    end: Second = 0
    low: Hex = ""
    high: Hex = "ff"

    @property
    def series(self) -> list[Series]:
        documents: dict[str, Series] = {"reads": "reads", "writes": "writes", "queries": "queries"}
        indexes: dict[str, Series] = {"writes": "index writes", "queries": "index queries"}
        choices = documents if self.space == "documents" else indexes
        return [series for name, series in choices.items() if self.metric == name or self.metric not in documents]


class Row(Struct):
    low: str  # bounds to zoom in with
    high: str
    first: str  # the first and last keys that were sampled in it
    last: str
    group: str
    path: str  # where the first key is in the data, if it tells


class Boundary(Struct):
    """One of the engine's ranges begins at this row."""

    row: int
    name: str


class Heatmap(Struct):
    start: int
    column_seconds: int
    columns: int
    rows: list[Row]
    cells: list[float]  # row by row: operations a second, or seconds
    boundaries: list[Boundary]


@dataclass(slots=True)
class _Bucket:
    first: bytes
    last: bytes
    counts: list[float]
    seconds: list[float]
    slowest: list[float]

    def cells(self, metric: str, column_seconds: int) -> list[float]:
        if metric == "latency":
            return [
                count and round(seconds / count, 6) for seconds, count in zip(self.seconds, self.counts, strict=True)
            ]
        if metric == "slowest":
            return [round(seconds, 6) for seconds in self.slowest]
        return [count and round(count / column_seconds, 5) for count in self.counts]


async def draw(history: History, snapshot: Snapshot, topology: Topology, view: View, now: int) -> Heatmap:
    base, config = snapshot.layout.base, snapshot.config
    start, end = (view.start, view.end) if view.start < view.end else (now - view.seconds, now)
    shelf = next((shelf for shelf in HEAT if now - start <= shelf.kept_seconds), HEAT[-1])
    low, high = bytes.fromhex(view.low), bytes.fromhex(view.high)
    samples: list[tuple[int, list[Point]]] = []
    async for second, column in history.read(shelf, base, start, end):
        for series in view.series:
            points = column.get(series, [])
            if points := points[bisect.bisect_left(points, (low,)) : bisect.bisect_left(points, (high,))]:
                samples.append((second, points))
    if not samples:
        return Heatmap(start, shelf.seconds, 0, [], [], [])

    if view.start >= view.end:  # leave out the time before the traffic began, and after it ended
        end = samples[-1][0] + shelf.seconds
        start = min(samples[0][0], end - _NARROWEST_COLUMNS * shelf.seconds)
    start -= start % shelf.seconds
    column_seconds = shelf.seconds * math.ceil((end - start) / shelf.seconds / COLUMNS)
    columns = math.ceil((end - start) / column_seconds)
    range_starts = {
        span.start.removeprefix(base): span.shard for span in topology.ranges if span.start.startswith(base)
    }
    cuts = sorted({*await _cuts(samples), *range_starts})
    buckets = await _fill([((second - start) // column_seconds, points) for second, points in samples], cuts, columns)

    rows, cells = [], []
    for bucket in buckets:
        first, last = name_key(bucket.first, config), name_key(bucket.last, config)
        rows.append(Row(bucket.first.hex(), bucket.last.hex() + "00", first.text, last.text, first.group, first.path))
        cells += bucket.cells(view.metric, column_seconds)
    firsts = [bucket.first for bucket in buckets]
    shards = {bisect.bisect_left(firsts, key): shard for key, shard in range_starts.items()}
    if topology.can_split:
        shards[0] = topology.range_of(base + firsts[0]).shard
    boundaries = [Boundary(row, shard) for row, shard in sorted(shards.items()) if row < len(rows)]
    return Heatmap(start, column_seconds, columns, rows, cells, boundaries)


async def _cuts(samples: list[tuple[int, list[Point]]]) -> list[bytes]:
    """The keys at which rows begin."""
    few: list[Point] = []
    pacer = Pacer()
    for _, points in samples:
        few += heat.thin(points, 1 + _POINTS_FOR_ROWS // len(samples))
        if pacer.due():
            await pacer.rest()
    points = heat.combine(few)
    hot = sum(point[1] for point in points) / ROWS
    share = sum(min(point[1], hot) for point in points) / ROWS  # a hot key takes one row, however hot it is
    cuts: list[bytes] = []
    filled = 0.0
    for key, count, _, _ in points:
        if count >= share:
            cuts += (key, key + b"\x00")
            filled = 0
        elif (filled := filled + count) > share:
            cuts.append(key)
            filled -= share
    return cuts


async def _fill(samples: list[tuple[int, list[Point]]], cuts: list[bytes], columns: int) -> list[_Bucket]:
    """The rows that have any traffic, in key order."""
    buckets: dict[int, _Bucket] = {}
    pacer = Pacer()
    for column, points in samples:
        for key, count, seconds, slowest in points:
            row = bisect.bisect_right(cuts, key)
            if (bucket := buckets.get(row)) is None:
                bucket = buckets[row] = _Bucket(key, key, [0] * columns, [0] * columns, [0] * columns)
            elif key < bucket.first:
                bucket.first = key
            elif key > bucket.last:
                bucket.last = key
            bucket.counts[column] += count
            bucket.seconds[column] += seconds
            if slowest > bucket.slowest[column]:
                bucket.slowest[column] = slowest
        if pacer.due():
            await pacer.rest()
    return [buckets[row] for row in sorted(buckets)]
