"""A shared engine in memory, which keeps the promises of `firebrick.storage.contract` and no others.

It keeps every version of every row, so a reader can be at any position that the contract allows. A replica usually
lags. Even the leader may, as one does that has just been deposed, though no server goes back to such a leader once it
has read from the next. A page of a scan may stop after any row.
"""

import asyncio
import bisect
import enum

from firebrick.storage.contract import PAGE_BYTES, Conflict, Reader, StorageError, Uncertain
from firebrick.storage.topology import Range, Replica, Shard, SharedStore, Topology

_LAG_BATCHES_MAX = 12


class Fate(enum.Enum):
    """Of a batch whose `apply` fails."""

    REFUSED = enum.auto()
    LANDS = enum.auto()  # these three raise Uncertain
    LANDS_LATE = enum.auto()
    NEVER_LANDS = enum.auto()


class Engine:
    def __init__(self, world, staleness=0.0, short_pages=0.0):
        """The last two are the chances that the leader lags, and that a page stops early."""
        self.world = world
        self.staleness = staleness
        self.short_pages = short_pages
        self.position = 0
        self.on_landing = lambda rows: None
        self.under_way = {}  # for each batch that is yet to arrive, the function that lands it
        self._keys = []
        self._versions = {}  # for each key, (position, value) from the newest to the oldest

    def arrive(self, land):
        if land in self.under_way:
            del self.under_way[land]
            land()

    def land(self, batch, swap):
        """Returns the batch's position, or None if the swap found another value."""
        if self.get(swap.key, self.position) != swap.expected:
            return None
        self.position += 1
        rows = {**batch, swap.key: swap.value}
        for key, value in rows.items():
            if key not in self._versions:
                self._versions[key] = []
                bisect.insort(self._keys, key)
            self._versions[key].insert(0, (self.position, value))
        self.on_landing(rows)
        return self.position

    def get(self, key, position):
        for since, value in self._versions.get(key, ()):
            if since <= position:
                return value
        return None

    def rows(self, start, end, position, reverse=False):
        keys = self._keys[bisect.bisect_left(self._keys, start) : bisect.bisect_left(self._keys, end)]
        for key in reversed(keys) if reverse else keys:
            if (value := self.get(key, position)) is not None:
                yield key, value


class MemoryStore(SharedStore):
    """One server's opening of the engine. `route` says how long each hop takes, and what fails."""

    def __init__(self, engine, route):
        self.engine = engine
        self.route = route
        self.seen = 0  # by its applies, and its reads from the leader

    def reader(self, position=0, nearest=False):
        return _Reader(self, position, nearest)

    async def apply(self, batch, swap):
        world, batch, fate = self.engine.world, dict(batch), self.route.fate(is_empty=not batch)
        answer = asyncio.get_running_loop().create_future()

        def land():  # whether or not the caller is still there
            position = self.engine.land(batch, swap)
            if world.is_traced:
                world.trace(self.route, f"swaps {swap.key} with {len(batch)} rows:", position or "conflict")
            if fate is None:
                world.after(self.route.delay(), _resolve, answer, position)

        there = self.route.to_engine(is_batch=True, has_rows=bool(batch))
        if fate in (None, Fate.LANDS, Fate.LANDS_LATE):
            self.engine.under_way[land] = None
            world.after(there + (self.route.long_delay() if fate is Fate.LANDS_LATE else 0), self.engine.arrive, land)
        if fate:
            world.after(there + self.route.delay(), _resolve, answer, None)
        position = await answer
        if fate:
            raise StorageError("the engine refused") if fate is Fate.REFUSED else Uncertain("the engine went silent")
        if position is None:
            raise Conflict("the row has changed")
        self.seen = max(self.seen, position)
        return position

    async def topology(self):
        return Topology("postgresql", (Shard("memory", (Replica("memory", "leader"),)),), (Range(b"", None, "memory"),))

    async def close(self):
        pass


def _resolve(future, result):
    if not future.done():
        future.set_result(result)


class _Reader(Reader):
    def __init__(self, store, position, nearest):
        self._store = store
        self._engine = store.engine
        self._position = position
        self._nearest = nearest

    async def _travel(self):
        """Make the round trip. Returns a position at which the engine stood meanwhile, or one that lags behind it."""
        engine, store, rng = self._engine, self._store, self._engine.world.rng
        oldest, position = max(self._position, 0 if self._nearest else store.seen), engine.position
        answer = asyncio.get_running_loop().create_future()
        engine.world.after(2 * store.route.to_engine(is_batch=False), _resolve, answer, store.route.fails_read())
        if await answer:
            raise StorageError("the engine cannot be reached")
        luck = rng.random()
        if luck < (0.6 if self._nearest else engine.staleness):
            position = max(oldest, position - rng.randint(1, _LAG_BATCHES_MAX))
        elif luck > 0.75:
            position = engine.position
        assert position >= oldest, "a reader was asked for a position that the engine never gave"
        self._position = max(self._position, position)
        if not self._nearest:
            store.seen = max(store.seen, position)
        return position

    async def get_many(self, keys):
        position = await self._travel()
        return [self._engine.get(key, position) for key in keys]

    async def scan(self, start, end, limit, reverse=False):
        position, page, size, rng = await self._travel(), [], 0, self._engine.world.rng
        if rng.random() < self._engine.short_pages:
            limit = min(limit, rng.randint(1, 3))
        for row in self._engine.rows(start, end, position, reverse):
            page.append(row)
            size += len(row[0]) + len(row[1])
            if len(page) == limit or size > PAGE_BYTES:
                return page, True
        return page, False

    async def count(self, start, end, limit):
        keys = [key for key, _ in self._engine.rows(start, end, await self._travel())][:limit]
        return len(keys), keys[-1] if len(keys) == limit else None
