"""Walking the tree of names: what lies below a path, and where to split a collection group.

A document's *level* is how many documents lie above it.
"""

from collections.abc import AsyncIterator

from firebrick.database.layout import path_of
from firebrick.database.pacing import Pacer
from firebrick.database.snapshot import Snapshot
from firebrick.model import order, paths

_SMALLEST_PARTITION = 128
_COUNT_STEP = 20_000
_ROWS_PER_COUNT = 100  # of the Documents table, where each may be a megabyte


def level_below(parent: str) -> int:
    """The level of the documents directly below a document, the root or a collection."""
    return (parent.count("/") + 1) // 2 if parent else 0


async def deepest_level(snapshot: Snapshot) -> int:
    table = snapshot.layout.documents
    rows, _ = await snapshot.scan(table, order.after(table), 1, reverse=True)
    return rows[0][0][len(table)] if rows else 0


async def children(snapshot: Snapshot, parent: str, after: str, count: int, only_parents: bool = False) -> list[str]:
    """The first ids directly below `parent`, after the id `after`, that have a document at or below them.

    Below a document or the root these are collection ids; below a collection, document ids. It costs one seek for each
    id on each level, however much lies below. With `only_parents`, a document counts only for what is below it.
    """
    table = snapshot.layout.documents
    segment = parent.count("/") + 1 if parent else 0
    found: set[str] = set()
    pacer = Pacer()
    for level in range(level_below(parent) + only_parents, await deepest_level(snapshot) + 1):
        base = table + bytes([level])
        end = order.after(base + order.path_prefix(parent))
        child = after
        for _ in range(count):
            start = order.after(order.path_prefix(paths.join(parent, child))) if child else order.path_prefix(parent)
            rows, _more = await snapshot.scan(base + start, end, 1)
            if not rows:
                break
            found.add(child := path_of(rows[0][0][len(table) :]).split("/")[segment])
            if pacer.due():
                await pacer.rest()
    return sorted(found, key=order.path_key)[:count]


async def document_ids(snapshot: Snapshot, collection: str, start: str, inclusive: bool, limit: int) -> set[str]:
    """At least `limit` ids of a collection from the id `start` on, if it has as many. No document is read."""
    group = snapshot.layout.group(paths.id_of(collection))
    first = group + order.path_prefix(paths.join(collection, start) if start else collection)
    if start and not inclusive:
        first = order.after(first)
    end = order.after(group + order.path_prefix(collection))
    ids: set[str] = set()
    depth = collection.count("/") + 1
    more = True
    while more and len(ids) < limit:
        rows, more = await snapshot.scan(first, end, limit)
        found = [path_of(row[8:]).split("/") for _, row in rows]
        ids.update(segments[depth] for segments in found if len(segments) == depth + 1)
        if more:  # subcollections of the same name lie between these rows, so go on past all of the last document
            first = order.after(group + order.path_prefix("/".join(found[-1][: depth + 1])))
    return ids


async def collection_ids(snapshot: Snapshot, most: int) -> AsyncIterator[str]:
    """The ids of the collection groups, at whatever level. It costs one seek for each."""
    start, end = snapshot.layout.groups, order.after(snapshot.layout.groups)
    for _ in range(most):
        rows, _ = await snapshot.scan(start, end, 1)
        if not rows:
            return
        yield (collection_id := paths.id_of(paths.parent_of(path_of(rows[0][1][8:]))))
        start = order.after(snapshot.layout.group(collection_id))


async def split_points(snapshot: Snapshot, collection_id: str, most: int) -> list[str]:
    """At most `most` document paths that cut a collection group into parts of about equal size."""
    group = snapshot.layout.group(collection_id)
    end = order.after(group)
    pacer = Pacer()

    async def advance(start: bytes, rows: int) -> tuple[int, bytes | None]:
        """Pass up to `rows` rows. Returns how many there were, and the last one's key if more may follow."""
        passed, last = 0, None
        while passed < rows:
            counted, last = await snapshot.count(start, end, min(_COUNT_STEP, rows - passed))
            passed += counted
            if last is None:
                break
            start = order.after(last)
            if pacer.due():
                await pacer.rest()
        return passed, last

    total, _ = await advance(group, 2**63)
    step = max(_SMALLEST_PARTITION, -(-total // (most + 1)))
    points, start, rows = [], group, step + 1
    while (last := (await advance(start, rows))[1]) is not None:
        points.append(order.parse_path_key(last[len(group) :]))
        start, rows = order.after(last), step
    return points[:most]


async def count_by_level(snapshot: Snapshot, path: str, most: int) -> list[int]:
    """How many documents lie at or below a path, from its own level down. Each count stops at `most`."""
    counts, pacer = [], Pacer()
    for level in range(path.count("/") // 2, await deepest_level(snapshot) + 1):
        span = snapshot.layout.documents + bytes([level]) + order.path_prefix(path)
        count, start = 0, span
        while start and count < most:
            counted, last = await snapshot.count(start, order.after(span), min(_ROWS_PER_COUNT, most - count))
            count, start = count + counted, order.after(last) if last else b""
            if pacer.due():
                await pacer.rest()
        counts.append(count)
    return counts
