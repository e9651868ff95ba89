"""All the databases in one store. Each comes into being when it is first opened."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from firebrick.database import backfill, field_indexes, indexes, jobs, receipts, trimming
from firebrick.database.config import absent
from firebrick.database.database import Database, Duties
from firebrick.database.layout import FIRST_DATABASE_ID
from firebrick.database.options import Options
from firebrick.database.snapshot import Snapshot
from firebrick.database.system import SystemTable
from firebrick.model import paths
from firebrick.model.errors import FirestoreError
from firebrick.storage.contract import Store

logger = logging.getLogger(__name__)


async def _clear(database: Database, request: bytes) -> bytes:
    await database.clear()
    return b""


async def _recover_forever(database: Database) -> None:
    """On a server that has no cluster to do it, start again from storage whenever the commit path fails."""
    while database.is_leading:
        leader = database.leader()
        await leader.stopped.wait()
        if not leader.has_failed:
            return
        await database.resign()
        await jobs.until_done(database.name, database.lead)


class Databases:
    def __init__(self, store: Store, options: Options) -> None:
        self.store = store
        self.options = options
        self.system = SystemTable(store)
        self.duties = Duties(
            jobs=[backfill.build_forever, trimming.trim_forever, receipts.trim_forever],
            calls={"clear": _clear, "want-index": indexes.want, "want-fields": field_indexes.want},
        )
        self.assign: Callable[[Database], Awaitable[None]] = self._lead_alone
        """Gives a newly opened database its role. A cluster replaces this with its election."""
        self.opened: dict[str, Database] = {}
        self._opening: dict[str, asyncio.Task[Database]] = {}
        self._background: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        """Upgrade the storage format, and resume the background work of every stored database. Add duties first."""
        await self.system.check_format(upgrade=True)
        self._background.append(asyncio.create_task(self._resume()))

    async def stop(self) -> None:
        """Finish the commits in hand. The store stays open."""
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._opening.values(), return_exceptions=True)
        await asyncio.gather(*(database.writer.stop() for database in self.opened.values()))
        await asyncio.gather(*(database.resign() for database in self.opened.values()))

    async def names(self) -> list[str]:
        """The stored databases that may be opened."""
        created = await self.system.items("created/")
        return [name for name in await self.system.items("database/") if name in created or self.options.admits(name)]

    async def open(self, name: str) -> Database:
        if database := self.opened.get(name):
            return database
        paths.parse_database(name)
        if not self.options.admits(name) and not await self.system.get(f"created/{name}"):
            raise absent(name)
        if database := self.opened.get(name):
            return database
        if name not in self._opening:
            self._opening[name] = asyncio.create_task(self._open(name))
        return await asyncio.shield(self._opening[name])

    async def create(self, name: str) -> Database:
        """Open a database, and from now on admit it whatever `Options.admits` says."""
        await self.system.put(f"created/{name}", b"1")
        return await self.open(name)

    async def inspect(self, name: str) -> Snapshot:
        """A stored database as of its last commit, or just before if several servers are writing. It takes no role."""
        database = Database(name, await self.id_of(name), self.store, self.options, Duties())
        head = await database.head(self.store.reader())
        time = head.closed if head.slots else head.last
        await database.follower.catch_up(time, 0)
        return database.at(time)

    async def _lead_alone(self, database: Database) -> None:
        await database.lead()
        self._background.append(asyncio.create_task(_recover_forever(database)))

    async def _open(self, name: str) -> Database:
        try:
            database = Database(name, await self.id_of(name), self.store, self.options, self.duties)
            await self.assign(database)
            await database.perform(self.duties.on_open)
            self.opened[name] = database
            return database
        finally:
            del self._opening[name]

    async def id_of(self, name: str) -> int:
        """The id in a database's keys, allocated if it has none."""
        key = f"database/{name}"

        async def allocate() -> dict[str, bytes | None]:
            if await self.system.get(key):
                return {}
            number = int(await self.system.get("next-database-id") or FIRST_DATABASE_ID)
            return {key: b"%d" % number, "next-database-id": b"%d" % (number + 1)}

        await self.system.transact(allocate)
        return int(await self.system.get(key) or 0)

    async def _resume(self) -> None:
        for name in await self.names():
            try:
                await self.open(name)
            except FirestoreError as error:
                logger.warning("could not open %s: %s", name, error)
