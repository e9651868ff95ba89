"""Reading whole databases at one time, for exports, backups and clones."""

import contextlib
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Sequence
from time import monotonic

from msgspec import json, structs

from firebrick.accounts import records
from firebrick.accounts.directory import Directory
from firebrick.database import Database, Databases, scans
from firebrick.database.bulk import batches
from firebrick.database.config import Config
from firebrick.database.leftovers import without_leftovers
from firebrick.database.snapshot import Snapshot
from firebrick.model import limits, paths
from firebrick.model.errors import FirestoreError, PermissionDenied
from firebrick.transfer import changes, commands, frames
from firebrick.transfer.frames import Definition, End, Frame, Header, Keys, Page, Users

HOLDS_HASHES = "A backup holds users' accounts with their password hashes, so it takes a read-write key."

_PAGE_BYTES = limits.MIB


async def select(databases: Databases, project: str | None = None, database_id: str | None = None) -> list[Database]:
    """The databases that exist with this project and id, where None matches any. Their Configs are up to date."""
    selected = []
    for name in await databases.names():
        own_project, own_id = paths.parse_database(name)
        if project in (None, own_project) and database_id in (None, own_id):
            database = await databases.open(name)
            await database.strong_time()
            if database.config.state != "deleted":
                selected.append(database)
    return selected


async def dump(
    databases: Sequence[Database],
    time: int | None = None,
    collection_ids: Collection[str] = (),
    since: int | None = None,
) -> AsyncGenerator[Frame]:
    """The databases as they all were at one time, by default now; and of them, perhaps only some collection groups.

    What a cascade had yet to delete at that time is left out, since nothing could delete it in a copy. With
    `since`, the documents are only those that `changes.since` gives.
    """
    if time is None:
        time = max([await database.strong_time() for database in databases], default=0)
    snapshots = []
    for database in databases:
        await database.strong_time(time)
        database.config.check_ready(database.name)
        snapshots.append(database.at(time))
    async with Holds(databases, time if since is None else since) as holds:
        estimates = [await scans.count(each, collection_ids) for each in databases if since is None]
        yield Header(frames.VERSION, time, sum(estimates))
        total = 0
        for database, snapshot in zip(databases, snapshots, strict=True):
            yield Definition(snapshot.database, definition(snapshot.config, time))
            if since is None:
                found = _documents(database, snapshot, collection_ids)
            else:
                found = changes.since(database, since, time, collection_ids)
            async for page in _pages(found):
                total += len(page)
                yield Page(snapshot.database, page)
                await holds.renew()
        yield End(total)


async def backup(
    databases: Databases,
    selected: Sequence[Database],
    project: str | None,
    time: int | None = None,
    read_only: bool = False,
) -> AsyncGenerator[Frame]:
    """A dump, with what else belongs to the project, or to every project. `read_only` is of whoever gets it."""
    if read_only:
        async for _ in _users(databases, selected, project):
            raise PermissionDenied(HOLDS_HASHES)  # a backup without them would lock everyone out when it is needed
    stored = await databases.system.items("key/")
    keys = {key: row for key, row in stored.items() if project in (None, json.decode(row)["project"])}
    async with contextlib.aclosing(dump(selected, time)) as dumped:
        async for frame in dumped:
            if isinstance(frame, End):
                if not read_only:
                    async for users in _users(databases, selected, project):
                        yield users
                if keys:
                    yield Keys(keys)
            yield frame


async def _users(databases: Databases, selected: Sequence[Database], project: str | None) -> AsyncIterator[Users]:
    """They go with a project's default database, and outlive it. They have no old versions, so are as they are now."""
    names = {database.name for database in selected}
    for name in await databases.names():
        own_project, own_id = paths.parse_database(name)
        is_wanted = own_id == paths.DEFAULT_DATABASE and project in (None, own_project)
        if is_wanted and (name in names or (await databases.open(name)).config.state == "deleted"):
            async for accounts in Directory(databases, own_project).pages():
                yield Users(name, [records.encode(account.without_secrets()) for account in accounts])


async def _documents(
    database: Database, snapshot: Snapshot, collection_ids: Collection[str]
) -> AsyncIterator[list[bytes]]:
    async for found in scans.documents_in_groups(snapshot, collection_ids) if collection_ids else snapshot.documents():
        yield [document.wire for document in await without_leftovers(database, snapshot.time, found)]


def definition(config: Config, time: int) -> Config:
    """The present Config, for documents of an earlier time: an index that became ready since says nothing of them."""
    known = (index if index.ready_at <= time else structs.replace(index, ready_at=0) for index in config.indexes)
    return structs.replace(config, indexes=tuple(known))


async def _pages(found: AsyncIterator[list[bytes]]) -> AsyncIterator[list[bytes]]:
    """Of one size, whatever the documents' own. In a restore, each becomes a request."""
    rest: list[bytes] = []
    async for documents in found:
        *full, rest = list(batches([*rest, *documents], _PAGE_BYTES)) or [[]]
        for page in full:
            yield page
    if rest:
        yield rest


class Holds(contextlib.AbstractAsyncContextManager["Holds"]):
    """Keeps the versions at a time from being trimmed. A hold is a lease, so a reader that dies holds nothing back."""

    def __init__(self, databases: Sequence[Database], time: int) -> None:
        self._databases = databases
        self._hold = commands.Hold(secrets.token_hex(8), time)
        self._due = 0.0

    async def renew(self) -> None:
        if monotonic() >= self._due:
            self._due = monotonic() + commands.HOLD_SECONDS / 4
            for database in self._databases:
                await commands.send(database, self._hold)

    async def __aenter__(self) -> "Holds":
        await self.renew()
        return self

    async def __aexit__(self, *_: object) -> None:
        for database in self._databases:
            with contextlib.suppress(FirestoreError):  # it lapses anyway
                await commands.send(database, commands.Hold(self._hold.token, None))
