"""Which search indexes a server keeps: for each database that is ready, those that its Config names."""

import asyncio
import contextlib
import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

from msgspec import msgpack

from firebrick.database import Database, Databases, Snapshot, indexes, scans
from firebrick.database.config import EVERY_FIELD, Config, IndexSpec
from firebrick.database.jobs import cancel_all
from firebrick.model.errors import FirestoreError
from firebrick.search.definitions import Definition, Text, definition_of
from firebrick.search.files import Memory, own_folder
from firebrick.search.keeper import Consulted, Keeper

_FORMAT = 3  # of the files, and of how text becomes words. Raising it has every index built again.
_WANT = "want-search"
_AUTOMATIC_MAX = 20  # in one database: any user's search can add one, and each slows writes
_LOOK_SECONDS = 1  # between looks at the Configs. Subscribing to every feed would add to the cost of a write.


class Shelves:
    """All of one server's search indexes. With no folder, they last only as long as it runs."""

    def __init__(self, databases: Databases, folder: Path | None, memory_bytes: int, on_first_use: bool) -> None:
        self.memory = Memory(memory_bytes)
        self.on_first_use = on_first_use
        """Whether searches bring indexes into being even where those of queries have to be declared."""
        self.has_files = folder is not None and folder.exists()
        """From an earlier run, perhaps of indexes that have been dropped since."""
        self._parent = folder
        self._folder: Path | None = None
        self._shelves: dict[str, Shelf] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._cleanup = contextlib.ExitStack()
        databases.duties.on_open.append(self._add)
        databases.duties.calls[_WANT] = _want

    async def _add(self, database: Database) -> None:
        database.index_usage.beside = self._shelves[database.name] = Shelf(self, database)

    async def look_forever(self) -> None:
        while True:
            for shelf in self._shelves.values():
                shelf.arrange()
            await asyncio.sleep(_LOOK_SECONDS)

    def folder_for(self, database: Database) -> Path:
        self._folder = self._folder or own_folder(self._parent, self._cleanup)
        return self._folder / _digest(database.name)

    def own(self, task: asyncio.Task[None]) -> asyncio.Task[None]:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        await cancel_all(list(self._tasks))
        self._cleanup.close()


class Shelf:
    """One database's."""

    def __init__(self, shelves: Shelves, database: Database) -> None:
        self._shelves = shelves
        self._database = database
        self._config: Config | None = None  # as last arranged for
        self._keepers: dict[Definition, Keeper] = {}
        self._index_ids: dict[Definition, list[int]] = {}
        self._tasks: dict[Keeper, asyncio.Task[None]] = {}
        self._clearing: asyncio.Task[None] | None = None

    def progress(self, spec: IndexSpec) -> int | None:
        self.arrange()
        definition = definition_of(spec, self._database.config.indexes)
        return self._keepers[definition].progress if definition and definition in self._keepers else None

    def arrange(self) -> None:
        """Bring the keepers into line with the Config. A folder is named for all that its contents depend on."""
        database, config = self._database, self._database.config
        if config is self._config:
            return
        self._config, self._index_ids = config, {}
        for index in config.indexes if config.state == "ready" else ():
            if not (index.dropped or index.spec.has_rows) and (definition := definition_of(index.spec, config.indexes)):
                self._index_ids.setdefault(definition, []).append(index.id)
        if not (self._index_ids or self._keepers or self._shelves.has_files):
            return
        parent, past = self._shelves.folder_for(database), (config.created_at, config.generation, config.cleared_at)
        folders = {definition: parent / _digest((_FORMAT, definition, past)) for definition in self._index_ids}
        self._keepers = {key: keeper for key, keeper in self._keepers.items() if folders.get(key) == keeper.folder}
        leaving = {keeper: task for keeper, task in self._tasks.items() if keeper not in self._keepers.values()}
        for keeper, task in leaving.items():
            if not task.cancelling():
                keeper.stop_serving()
                task.cancel()
        earlier = [*leaving.values(), *filter(None, [self._clearing])]
        self._clearing = clearing = self._shelves.own(asyncio.create_task(self._clear_out(parent, earlier)))
        for definition in folders.keys() - self._keepers.keys():
            keeper = self._keepers[definition] = Keeper(database, definition, folders[definition], self._shelves.memory)
            self._tasks[keeper] = task = self._shelves.own(asyncio.create_task(keeper.keep_forever(clearing)))
            task.add_done_callback(self._forgetting(keeper))

    def _forgetting(self, keeper: Keeper) -> Callable[[object], object]:
        return lambda task: self._tasks.pop(keeper)

    async def _clear_out(self, parent: Path, earlier: list[asyncio.Task[None]]) -> None:
        if earlier:
            await asyncio.wait(earlier)
        for folder in set(parent.glob("*")) - {keeper.folder for keeper in self._tasks}:
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

    async def consult(self, snapshot: Snapshot, definition: Definition, wait_for_build: bool) -> Consulted | None:
        self.arrange()
        keeper = self._keepers.get(definition)
        if keeper is None or snapshot.config.generation != self._database.config.generation:
            return None
        self._database.index_usage.uses.update(self._index_ids[definition])
        return await keeper.consult(snapshot.time, wait_for_build)

    async def want(self, snapshot: Snapshot, definition: Definition) -> None:
        """A search could use this index. Have it built, if that is allowed and there is something to put in it."""
        self.arrange()
        database = self._database
        if definition in self._keepers or _is_full(database.config):
            return
        is_declared = isinstance(definition, Text) and EVERY_FIELD not in definition.fields  # for another language
        is_allowed = self._shelves.on_first_use or database.index_usage.mode != "enforce" or database.config.enterprise
        if (is_allowed or is_declared) and (await scans.paths_in_group(snapshot, definition.collection_id, "", 1))[0]:
            with contextlib.suppress(FirestoreError):  # the next search asks again
                await database.call(_WANT, msgpack.encode(definition.spec()))
                await database.strong_time()
            self.arrange()


def shelf_of(database: Database) -> Shelf | None:
    shelf = database.index_usage.beside
    return shelf if isinstance(shelf, Shelf) else None


def _is_full(config: Config) -> bool:
    return sum(index.origin == "auto" and not index.spec.has_rows for index in config.indexes) >= _AUTOMATIC_MAX


async def _want(database: Database, request: bytes) -> bytes:
    spec = msgpack.decode(request, type=IndexSpec)
    indexes.check_spec(spec)
    await database.configure(
        lambda config, time: config if _is_full(config) else indexes.added(config, spec, "auto", time)
    )
    return b""


def _digest(identity: object) -> str:
    return hashlib.sha256(msgpack.encode(identity)).hexdigest()[:16]
