"""How much a database stores, found by reading all its rows. Commits keep no such total, so they pay nothing for it."""

import asyncio
from collections.abc import AsyncIterator
from time import monotonic

from msgspec import Struct

from firebrick.database import Database
from firebrick.database.layout import path_of
from firebrick.insight.tallies import OTHERS, SUBJECTS_MAX, pattern_of
from firebrick.model import order
from firebrick.storage.contract import Row

_ROWS_PER_PAGE = 250
_UNHURRIED_AFTER_SECONDS = 0.5
_REST_PER_WORK = 19  # from then on, so that it takes a twentieth of the server's time
_COLLECTIONS_LISTED = 100


class Collection(Struct):
    pattern: str
    documents: int = 0
    bytes: int = 0


class Stored(Struct):
    """Bytes are those of keys and values, before the engine compresses or replicates them."""

    time: int  # when the measuring began, in seconds since 1970
    documents: int = 0
    document_bytes: int = 0
    index_bytes: int = 0
    history_bytes: int = 0  # old versions of both
    collections: list[Collection] = []  # the largest


async def measure(database: Database, now: int) -> Stored:
    """It takes no snapshot, which a large database would outlast. Each row is counted as it is when it is reached."""
    await database.strong_time()
    layout, began, stored = database.layout, monotonic(), Stored(now)

    async def pages(table: bytes) -> AsyncIterator[list[Row]]:
        resumed = monotonic()
        async for rows in database.reader().pages(table, order.after(table), _ROWS_PER_PAGE):
            yield rows
            if resumed - began > _UNHURRIED_AFTER_SECONDS:
                await asyncio.sleep(min(1, (monotonic() - resumed) * _REST_PER_WORK))
            resumed = monotonic()

    async def size_of(table: bytes) -> int:
        return sum([sum(len(key) + len(row) for key, row in rows) async for rows in pages(table)])

    found: dict[str, Collection] = {}
    async for rows in pages(layout.documents):
        for key, row in rows:
            pattern = pattern_of(path_of(key[len(layout.documents) :]))
            if pattern not in found and len(found) >= SUBJECTS_MAX:
                pattern = OTHERS
            collection = found.get(pattern) or found.setdefault(pattern, Collection(pattern))
            collection.documents += 1
            collection.bytes += len(key) + len(row)
    stored.documents = sum(each.documents for each in found.values())
    stored.document_bytes = sum(each.bytes for each in found.values())
    stored.collections = sorted(found.values(), key=lambda each: -each.bytes)[:_COLLECTIONS_LISTED]
    stored.index_bytes, stored.history_bytes = await size_of(layout.indexes), await size_of(layout.history)
    return stored
