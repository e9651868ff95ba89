"""Reclaiming space: versions that nobody may read any more, and the generations that a clear left behind.

Each batch of removals also raises the horizon in the Head, so a reader that needed them fails rather than errs. While
several servers are writing, one batch at a time could not keep up. Then the horizon is raised first, and the versions
go in several batches at once.

While the disk is short of room, versions are kept only for as long as a transaction can last. Point-in-time recovery
and holds still count in full, or else whoever can fill the disk could destroy what they keep.
"""

import asyncio

from firebrick.database import changelog
from firebrick.database.database import Database
from firebrick.database.leader import Leader
from firebrick.model import clock, limits
from firebrick.storage.contract import Room, Row

_INTERVAL_SECONDS = 30
_KEYS_PER_BATCH = 16_000  # more than a full batch of commits adds to History, or trimming would fall behind them
_BATCHES_AT_ONCE = 4


async def trim_forever(database: Database) -> None:
    swept = trimmed = 0
    while True:
        config = database.config  # reads that began before its clear get one interval to finish
        await asyncio.sleep(min(_INTERVAL_SECONDS, database.retention_seconds / 4))
        trimmed = await trim(database, trimmed)
        if config.generation > swept and config.cleared_at <= _held_from(database):
            await sweep(database, config.generation, config.cleared_at)
            swept = config.generation


def _held_from(database: Database) -> int:
    cap = clock.now() - int((database.retention_seconds + database.options.hold_seconds) * clock.SECOND)
    return max(cap, min(database.holds.values(), default=database.closed))


async def trim(database: Database, since: int = 0) -> int:
    """Remove the Changelog entries that are past retention, and the History rows that they list.

    Returns a time to give as `since` when next called, which saves walking over what was removed.
    """
    leader, layout = database.leader(), database.layout
    # A read that began at the edge of retention may take as long as a transaction.
    keep_seconds = database.retention_seconds + min(database.retention_seconds, limits.TRANSACTION_SECONDS)
    is_short = database.store.room is not Room.AMPLE
    if is_short and not database.config.point_in_time_recovery:
        keep_seconds = min(keep_seconds, limits.TRANSACTION_SECONDS)
    extremes: list[bytes] = []  # of the removed keys
    while True:
        until = min(clock.now() - int(keep_seconds * clock.SECOND), _held_from(database), database.closed)
        end = layout.changelog(max(until, leader.horizon + 1))
        rows, _ = await database.reader().scan(layout.changelog(since), end, 256)
        if not rows:
            if extremes:
                database.store.reclaim(*extremes)
            return since
        since = changelog.time_of(rows[-1][0])
        if leader.office.is_open and not is_short:
            await _trim_side_by_side(leader, rows)
            continue
        removals: list[bytes] = []
        for key, row in rows:
            removals += [*changelog.ended_of(row), key]
            while len(removals) >= _KEYS_PER_BATCH or (removals and key is rows[-1][0]):
                if is_short:
                    extremes = [min(removals + extremes), max(removals + extremes)]
                await leader.flush(removals[:_KEYS_PER_BATCH], changelog.time_of(key))
                del removals[:_KEYS_PER_BATCH]


async def _trim_side_by_side(leader: Leader, entries: list[Row]) -> None:
    """The entries go last, since only they tell what is left to remove."""
    await leader.flush((), changelog.time_of(entries[-1][0]))
    ended = [key for _, row in entries for key in changelog.ended_of(row)]
    size = min(_KEYS_PER_BATCH, len(ended) // _BATCHES_AT_ONCE + 1)
    starts = iter(range(0, len(ended), size))

    async def remove() -> None:
        for start in starts:
            await leader.office.remove(ended[start : start + size])

    await asyncio.gather(*(remove() for _ in range(_BATCHES_AT_ONCE)))
    await leader.office.remove([key for key, _ in entries])


async def sweep(database: Database, generation: int, cleared_at: int) -> None:
    """Remove every generation before this one."""
    layout = database.layout
    span = layout.generations, layout.at_generation(generation).base
    async for rows in database.reader().pages(*span):
        await database.leader().flush([key for key, _ in rows], cleared_at)
    if database.store.room is not Room.AMPLE:
        database.store.reclaim(*span)
