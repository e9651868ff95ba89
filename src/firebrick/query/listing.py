"""Walking the tree of names: what lies below a path, and where to split a collection group."""

from firebrick.database import Snapshot
from firebrick.database.layout import path_of
from firebrick.database.pacing import Pacer
from firebrick.model import order, paths
from firebrick.query import planner

_SMALLEST_PARTITION = 128
_COUNT_STEP = 20_000


async def children(snapshot: Snapshot, parent: str, after: str, count: int, first_level: int = 0) -> list[str]:
    """The first ids directly below `parent`, after the id `after`, that have a document at or below them.

    Below a document or the root these are collection ids; below a collection, document ids. It costs one seek for each
    id on each level, however much lies below. Levels above `first_level` are not looked at.
    """
    table = snapshot.layout.documents
    segment = parent.count("/") + 1 if parent else 0
    found: set[str] = set()
    pacer = Pacer()
    for level in range(max(planner.level_below(parent), first_level), await planner.deepest_level(snapshot) + 1):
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
