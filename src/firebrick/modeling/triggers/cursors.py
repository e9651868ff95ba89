"""Where each trigger has got to. The cursors are kept rows, so a backlog outlives a clear of the data."""

from collections.abc import Mapping, Sequence

from msgspec import Struct, msgpack

from firebrick.database.database import Database
from firebrick.database.draft import Draft
from firebrick.model import order
from firebrick.modeling.patterns import Pattern
from firebrick.modeling.triggers.definitions import Trigger

_PREFIX = b"trigger/"


class Cursor(Struct, frozen=True, array_like=True):
    path: str  # the trigger's pattern
    time: int  # every event up to here was accepted
    delivered: int = 0
    lost_until: int = 0  # if the backlog ever passed its cap


_decode = msgpack.Decoder(Cursor).decode


async def resume(database: Database, triggers: Sequence[Trigger]) -> dict[str, Cursor]:
    """The stored cursor of each trigger, by name. A new trigger starts now, and a removed one is forgotten.

    A new trigger with the path of a removed one is taken for the same, edited. Correcting a URL thus keeps the backlog.
    """
    prefix = database.layout.kept(_PREFIX)
    stored = {
        key[len(prefix) :].decode(): _decode(row)
        async for rows in database.reader().pages(prefix, order.after(prefix))
        for key, row in rows
    }
    removed = {name: stored[name] for name in stored.keys() - {trigger.name for trigger in triggers}}
    current = {}
    for trigger in triggers:
        documents = trigger.documents
        inherited = [cursor for cursor in removed.values() if Pattern.parse(cursor.path).is_equivalent(documents)]
        first = min(inherited, key=lambda cursor: cursor.time, default=Cursor(documents.text, database.closed))
        current[trigger.name] = stored.get(trigger.name, first)
    await store(database, {**dict.fromkeys(removed), **current})
    return current


async def store(database: Database, cursors: Mapping[str, Cursor | None]) -> None:
    """Store or remove cursors, and keep the Changelog after each."""

    async def prepare(draft: Draft) -> None:
        for name, cursor in cursors.items():
            draft.rows[draft.layout.kept(_PREFIX + name.encode())] = msgpack.encode(cursor) if cursor else None

    await database.transact(prepare)
    database.holds.update({(Cursor, name): cursor.time for name, cursor in cursors.items() if cursor})
