"""Splitting by load, for an engine that balances by size alone.

One server looks at the last seconds of everyone's samples. If one shard carries much more than another, a piece of
its busiest range is moved to the idlest shard: a single key if that key is hot by itself, or else the upper half of
the range's traffic. Repeating this closes in on a hot spot, down to one document. A piece stays where it was put until
a day after it was last busy, and is then handed back to the engine.
"""

import bisect
import logging
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct, msgpack

from firebrick.database.system import SystemTable
from firebrick.insight import heat
from firebrick.insight.heat import Point
from firebrick.insight.history import DAY, FLUSH_SECONDS, HEAT, HOUR, History
from firebrick.model import order
from firebrick.storage.topology import Range, SharedStore, Topology

logger = logging.getLogger(__name__)

WINDOW_SECONDS = 10
HOT_RATE = 500  # operations a second on one range, where hosted Firestore also begins to split
KEPT_SECONDS = DAY
_INDEX_ROW_LOAD = (
    0.1  # of an operation. A move makes commits two-phase, which a few dozen writes a second must not cause
)
_BUSY_RATE = 10  # a piece with this much traffic is still in use
_NOTED_EVERY_SECONDS = HOUR // 6  # how stale `busy_at` may get, which a piece's stay is lengthened by
_SETTLE_SECONDS = 60  # between moves, each of which costs the engine some work
_SPLITS_MAX = 256
_SYSTEM_KEY = "insight/splits"


class Split(Struct, frozen=True):
    start: bytes
    end: bytes
    shard: str
    made_at: int
    busy_at: int

    @property
    def kept_until(self) -> int:
        return self.busy_at + _NOTED_EVERY_SECONDS + KEPT_SECONDS


class Move(NamedTuple):
    start: bytes
    end: bytes
    shard: str


def choose_move(topology: Topology, points: Sequence[Point]) -> Move | None:
    """The move that evens out the shards, if one is worth making. `points` are sorted, and count whole keys' rates."""
    by_range: dict[Range, list[Point]] = {}
    shard_rates = {shard.name: 0.0 for shard in topology.shards}
    for point in points:
        span = topology.range_of(point[0])
        by_range.setdefault(span, []).append(point)
        shard_rates[span.shard] += point[1]
    idlest = min(shard_rates, key=shard_rates.__getitem__)
    for span, inside in sorted(by_range.items(), key=lambda item: -_rate(item[1])):
        if _rate(inside) < HOT_RATE:
            break
        piece = _piece(inside)
        start, end = piece[0][0], order.after(piece[-1][0])
        end = min(end, span.end or end)
        # The piece must leave its new shard clearly less busy than the old one is, or it would be moved back and forth.
        # A range's only key is split off once regardless, so that its neighbours' traffic never queues behind it.
        evens_out = shard_rates[idlest] + _rate(piece) < 0.9 * shard_rates[span.shard]
        lone = len(piece) == 1 and (start, end) != (span.start, span.end) and 2 * shard_rates[idlest] < _rate(piece)
        if idlest != span.shard and (evens_out or lone):
            return Move(start, end, idlest)
    return None


def _piece(points: list[Point]) -> list[Point]:
    hottest = max(points, key=lambda point: point[1])
    remaining = _rate(points) / 2
    if hottest[1] >= min(remaining, HOT_RATE):
        return [hottest]
    at = len(points)
    while remaining > 0:
        at -= 1
        remaining -= points[at][1]
    return points[max(at, 1) :]


def _rate(points: Sequence[Point]) -> float:
    return sum(point[1] for point in points)


async def splits(system: SystemTable) -> list[Split]:
    row = await system.get(_SYSTEM_KEY)
    return msgpack.decode(row, type=list[Split]) if row else []


async def balance(store: SharedStore, system: SystemTable, history: History, now: int) -> None:
    """Release the splits that have expired, and make at most one."""
    topology = await store.topology()
    if not topology.can_split:
        return
    end = now - FLUSH_SECONDS  # later samples may not be stored yet
    points = await _recent_rates(history, end)
    before = await splits(system)
    kept = []
    for split in before:
        inside = points[bisect.bisect_left(points, (split.start,)) : bisect.bisect_left(points, (split.end,))]
        if _rate(inside) >= _BUSY_RATE and now - split.busy_at > _NOTED_EVERY_SECONDS:
            split = Split(split.start, split.end, split.shard, split.made_at, now)
        if now < split.kept_until:
            kept.append(split)
        else:
            await store.release(split.start, split.end)

    settled = len(kept) < _SPLITS_MAX and all(now - split.made_at >= _SETTLE_SECONDS for split in kept)
    moves = []
    move = choose_move(topology, points) if settled else None
    if move and choose_move(topology, await _recent_rates(history, end - WINDOW_SECONDS)):  # or it is just a burst
        moves = [move]
        for split in [split for split in kept if split.start < move.end and move.start < split.end]:
            kept.remove(split)  # the engine lets go of all of it, so what lies beside the piece is pinned again
            sides = (split.start, move.start), (move.end, split.end)
            moves += [Move(start, end, split.shard) for start, end in sides if start < end]
        kept += [Split(*each, made_at=now, busy_at=now) for each in moves]
    if kept != before:  # noted first: a range that was pinned but not noted would never be released
        await system.put(_SYSTEM_KEY, msgpack.encode(kept))
    for each in moves:
        await store.isolate(*each)
    if moves:
        logger.info("moved a hot key range to the shard %s", moves[0].shard)


async def _recent_rates(history: History, end: int) -> list[Point]:
    points: list[Point] = []
    async for base in history.bases():
        columns = [column async for _, column in history.read(HEAT[0], base, end - WINDOW_SECONDS, end)]
        for series, sampled in heat.merge(columns).items():
            scale = (_INDEX_ROW_LOAD if series == "index writes" else 1) / WINDOW_SECONDS
            points += [(base + key, count * scale, 0, 0) for key, count, _, _ in sampled]
    return heat.combine(points)
