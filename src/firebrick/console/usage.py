"""Usage by day, storage and slow queries."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Annotated, Any

from msgspec import Meta, Struct

from firebrick.console.api import Api, Nothing
from firebrick.database import Database, Databases
from firebrick.insight import daily, footprint, slow_queries
from firebrick.insight.history import DAY, HOUR, SLOW
from firebrick.insight.recorder import Recorder
from firebrick.model.errors import FirestoreError
from firebrick.model.limits import MIB
from firebrick.storage.contract import Room

_LOOK_SECONDS = 600  # how often a server looks for databases that have not been measured today
_SMALL_BYTES, _SMALL_SECONDS = 16 * MIB, 30  # a small database is measured this often while someone looks
_MEASURE = "console/measure"
_DAILY, _LOOKING, _AT_ONCE = b"daily", b"looking", b"at once"  # the occasions

logger = logging.getLogger(__name__)

Spawn = Callable[[Coroutine[Any, Any, None]], "asyncio.Task[None]"]


class Days(Struct):
    days: Annotated[int, Meta(ge=1, le=daily.DAYS_KEPT)] = 30


class Hours(Struct):
    hours: Annotated[int, Meta(ge=1, le=SLOW.kept_seconds // HOUR)] = 24


class Usage(Struct):
    days: list[daily.Day]
    stored: footprint.Stored | None
    measuring: bool


class Measurer:
    """Measures the storage of the databases that this server sequences: once a day, and when asked."""

    def __init__(self, databases: Databases, recorder: Recorder, spawn: Spawn) -> None:
        self._databases = databases
        self._recorder = recorder
        self._spawn = spawn
        self._running: dict[str, asyncio.Task[None]] = {}
        databases.duties.calls[_MEASURE] = self._ask

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            for database in list(self._databases.opened.values()):
                if database.is_leading:
                    await self._start(database, _DAILY)

    async def _ask(self, database: Database, request: bytes) -> bytes:
        """The answer is empty unless it is still being measured. A small database is done before that."""
        _, pending = await asyncio.wait([self._start(database, request)], timeout=0.5)
        return b"measuring" if pending else b""

    def _start(self, database: Database, occasion: bytes) -> "asyncio.Task[None]":
        if database.name not in self._running:
            self._running[database.name] = self._spawn(self._measure(database, occasion))
        return self._running[database.name]

    async def _measure(self, database: Database, occasion: bytes) -> None:
        days, now = self._recorder.daily, int(self._recorder.wall_clock())
        try:
            if _is_due(await days.latest(database), occasion, now) and database.store.room is not Room.FULL:
                await days.note(database, await footprint.measure(database, now))
        except FirestoreError as error:
            logger.warning("measuring the storage of %s will be tried again: %s", database.name, error)
        finally:
            del self._running[database.name]


def _is_due(latest: footprint.Stored | None, occasion: bytes, now: int) -> bool:
    if occasion == _AT_ONCE or not latest or latest.time // DAY < now // DAY:
        return True
    is_small = latest.document_bytes + latest.index_bytes + latest.history_bytes < _SMALL_BYTES
    return occasion == _LOOKING and is_small and now - latest.time >= _SMALL_SECONDS


def register(api: Api, recorder: Recorder, collect: Callable[[], Awaitable[None]]) -> None:
    """`collect` has every server store the counts that it has in hand."""

    async def usage(database: Database, period: Days) -> Usage:
        await collect()
        measuring = bool(await database.call(_MEASURE, _LOOKING))
        days = await recorder.daily.days(database, period.days, int(recorder.wall_clock()))
        return Usage(days, await recorder.daily.latest(database), measuring)

    async def measure(database: Database, _: Nothing) -> None:
        await database.call(_MEASURE, _AT_ONCE)

    async def slow(database: Database, period: Hours) -> dict[str, Any]:
        await collect()
        end = int(recorder.wall_clock()) + 1
        summary = await recorder.history.summary(SLOW, await database.snapshot(), end - period.hours * HOUR, end)
        return {"threshold_seconds": slow_queries.SLOW_SECONDS, "queries": slow_queries.listed(summary)}

    api.add("GET", "usage", Days, usage)
    api.add("POST", "measure-storage", Nothing, measure, writes=True)
    api.add("GET", "slow-queries", Hours, slow)
