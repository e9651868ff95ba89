"""Where each trigger has got to. The cursors are kept rows, so a backlog outlives a clear of the data."""

import difflib
import secrets
from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct, msgpack, structs

from firebrick.automation.patterns import Pattern
from firebrick.automation.triggers.definitions import Trigger
from firebrick.automation.triggers.set_aside import SetAside
from firebrick.database.database import Database
from firebrick.database.tables import Table

_CURSORS = Table(b"trigger/", survives_clear=True)  # by name


class Cursor(Struct, frozen=True, array_like=True):
    path: str  # the trigger's pattern
    time: int  # every event up to here was accepted, or set aside
    delivered: int = 0
    lost_until: int = 0  # if the backlog ever passed its cap
    set_aside_id: str = ""  # names its set-aside events, which thus follow it through an edit
    events: tuple[str, ...] = ("written",)  # the types that it is owed
    removed_at: int = 0  # if it is no longer declared; it is owed nothing later
    codebase: str = ""  # of a function; empty for a `[[trigger]]`

    @property
    def has_ended(self) -> bool:
        return 0 < self.removed_at <= self.time


_decode = msgpack.Decoder(Cursor).decode


async def stored(database: Database) -> dict[str, Cursor]:
    return {name.decode(): _decode(row) for name, row in (await _CURSORS.every(database)).items()}


async def resume(
    database: Database, triggers: Sequence[Trigger], now: int, codebase: str = "", in_use: Collection[str] = ()
) -> dict[str, Cursor]:
    """The stored cursor of each trigger, by name. A new trigger starts `now`. A removed one stays while events wait.

    A new `[[trigger]]` with the path of a removed one is taken for the same, edited. Correcting a URL thus keeps the
    backlog. The cursors of other codebases are left alone, and so are those named in `in_use`.
    """
    every = await stored(database)
    known = {name: cursor for name, cursor in every.items() if cursor.codebase == codebase and name not in in_use}
    removed = {name: known[name] for name in known.keys() - {trigger.name for trigger in triggers}}
    unclaimed, current = dict(removed), {}

    def revived(cursor: Cursor) -> Cursor:
        return structs.replace(cursor, time=now if cursor.has_ended else cursor.time, removed_at=0)

    for trigger in triggers:
        cursor = known.get(trigger.name)
        if not cursor and codebase:
            cursor = Cursor(trigger.documents.text, now, events=tuple(trigger.events), codebase=codebase)
        elif not cursor:
            documents = trigger.documents
            alike = {name: old for name, old in removed.items() if Pattern.parse(old.path).is_equivalent(documents)}
            cursor = min(map(revived, alike.values()), key=lambda old: old.time, default=Cursor(documents.text, now))
            nearest = difflib.get_close_matches(trigger.name, alike.keys() & unclaimed.keys(), n=1, cutoff=0)
            cursor = structs.replace(cursor, set_aside_id=unclaimed.pop(nearest[0]).set_aside_id if nearest else "")
        current[trigger.name] = revived(cursor)
    for name, cursor in unclaimed.items():
        if not cursor.has_ended or await SetAside(database, cursor.set_aside_id).has_any():
            current[name] = structs.replace(cursor, removed_at=cursor.removed_at or now)
    for name, cursor in current.items():
        current[name] = structs.replace(cursor, set_aside_id=cursor.set_aside_id or secrets.token_hex(8))
    if removed or current:
        await store(database, {**dict.fromkeys(removed), **current})
    for name in removed.keys() - current.keys():
        database.holds.pop((Cursor, name), None)
    return current


async def store(database: Database, cursors: Mapping[str, Cursor | None]) -> None:
    """Store or remove cursors, and keep the Changelog after each."""
    rows = {name.encode(): msgpack.encode(cursor) if cursor else None for name, cursor in cursors.items()}
    await _CURSORS.commit(database, rows)
    database.holds.update({(Cursor, name): cursor.time for name, cursor in cursors.items() if cursor})
