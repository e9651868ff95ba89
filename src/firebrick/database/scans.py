"""Reading many documents by where they are, for callers that need not know the keys. `tree` reads only their names.

Documents are stored by level and then by name. Each is also listed under its collection id, in a row that is small
however large the document is.
"""

import asyncio
import random
from collections.abc import AsyncIterator, Collection, Iterable

from firebrick.database.database import Database
from firebrick.database.layout import locator, path_of, stamp
from firebrick.database.snapshot import Snapshot
from firebrick.model import order
from firebrick.model.documents import Document
from firebrick.model.paths import parent_of
from firebrick.model.values import Value
from firebrick.storage.contract import Row

_COUNT_STEP = 10_000  # keys counted between turns of the event loop
_DOCUMENTS_PER_FETCH = 64  # bounds memory when they are large


def position(path: str) -> bytes:
    """Where a document comes in the stored order. It may itself be stored, to take up a walk later."""
    return locator(path)


async def documents_under(
    snapshot: Snapshot, path: str, level: int | None, after: bytes, limit: int
) -> tuple[list[Document], bool]:
    """The next documents after a position, and whether more may follow.

    They are those of one level at or below a path. With no level, they are those of the whole database.
    """
    table = snapshot.layout.documents
    span = table if level is None else table + bytes([level]) + order.path_prefix(path)
    rows, more = await snapshot.scan(max(span, order.after(table + after)) if after else span, order.after(span), limit)
    return [Document(row) for _, row in rows], more


# By collection id


async def documents_in_groups(snapshot: Snapshot, collection_ids: Iterable[str]) -> AsyncIterator[list[Document]]:
    for group in map(snapshot.layout.group, collection_ids):
        async for rows in snapshot.pages(group, order.after(group)):
            keys = [snapshot.layout.documents + row[8:] for _, row in rows]
            if _are_siblings(rows):  # so they are a range, which is quicker to read and spares the cache
                async for run in snapshot.pages(keys[0], order.after(keys[-1])):
                    yield [Document(row) for _, row in run]
                continue
            for start in range(0, len(keys), _DOCUMENTS_PER_FETCH):
                yield [Document(row) for row in await snapshot.rows(keys[start : start + _DOCUMENTS_PER_FETCH]) if row]
                await asyncio.sleep(0)


def _are_siblings(group_rows: list[Row]) -> bool:
    """Those between two of one collection are in it too, or else at a deeper level."""
    first, last = map(parent_of, _paths_of([group_rows[0], group_rows[-1]]))
    return first == last and len({row[8] for _, row in group_rows}) == 1


async def paths_in_group(snapshot: Snapshot, collection_id: str, after: str, limit: int) -> tuple[list[str], bool]:
    """The next paths of a collection group after one of them, and whether more may follow."""
    group = snapshot.layout.group(collection_id)
    start = order.after(group + order.path_key(after)) if after else group
    rows, more = await snapshot.scan(start, order.after(group), limit)
    return _paths_of(rows), more


async def sample_group(snapshot: Snapshot, collection_id: str, leading: int, probes: int, per_probe: int) -> list[str]:
    """The first paths of a collection group and, if it has more, some short runs of them from random places."""
    group = snapshot.layout.group(collection_id)
    end = order.after(group)
    rows, more = await snapshot.scan(group, end, leading)
    if more and probes:
        last, _ = await snapshot.scan(group, end, 1, reverse=True)
        low, high = rows[-1][0], last[0][0]
        shared = next((at for at, (a, b) in enumerate(zip(low, high, strict=False)) if a != b), len(low))
        bounds = [int.from_bytes(key[shared : shared + 4].ljust(4, b"\x00")) for key in (low, high)]
        for _ in range(probes):
            rows += (await snapshot.scan(low[:shared] + random.randint(*bounds).to_bytes(4), end, per_probe))[0]
    return list(dict.fromkeys(_paths_of(rows)))


# By index


async def paths_below_value(snapshot: Snapshot, index_id: int, value: Value, limit: int) -> AsyncIterator[list[str]]:
    """The documents with a lesser value of the same type, from a collection-group index on one field."""
    index, bound = snapshot.layout.composite(index_id), order.key(value)
    async for rows in snapshot.pages(index + order.type_range(bound)[0], index + bound, limit):
        yield _paths_of(rows)


def _paths_of(index_rows: Iterable[Row]) -> list[str]:
    return [path_of(row[8:]) for _, row in index_rows]


# The newest durable state, which is not that of any one time


async def count(database: Database, collection_ids: Collection[str] = ()) -> int:
    """About how many documents there are, in some collection groups or in all."""
    total = 0
    for prefix in map(database.layout.group, collection_ids) if collection_ids else [database.layout.groups]:
        last: bytes | None = prefix
        while last:
            counted, last = await database.reader().count(last + b"\x00", order.after(prefix), _COUNT_STEP)
            total += counted
            await asyncio.sleep(0)
    return total


async def has_documents(database: Database) -> bool:
    return await _has_rows(database, database.layout.groups, order.after(database.layout.groups))


async def has_anything_to_clear(database: Database) -> bool:
    """Old versions and hidden rows count too."""
    return await _has_rows(database, database.layout.base, order.after(database.layout.base))


async def newest(database: Database, paths: Iterable[str]) -> list[Document]:
    """Those of these documents that exist."""
    keys = [database.layout.document(path) for path in paths]
    return [Document(row) for row in await database.reader().get_many(keys) if row] if keys else []


async def has_version_ended(database: Database, path: str, since: int, before: int | None) -> bool:
    """Whether History has a version of a document that was replaced or deleted between these times."""
    versions = database.layout.versions(database.layout.document(path))
    end = order.after(versions) if before is None else versions + stamp(before)
    return await _has_rows(database, versions + stamp(since), end)


async def _has_rows(database: Database, start: bytes, end: bytes) -> bool:
    return start < end and bool((await database.reader().scan(start, end, 1))[0])
