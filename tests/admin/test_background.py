"""What takes time or an accident to show, on a database inside the test."""

import asyncio
import contextlib
from datetime import UTC, datetime
from functools import partial

import pytest

from firebrick.admin import backups, index_report, operations, tasks
from firebrick.admin.backups import DAY, Backups
from firebrick.database import Databases, Options, admin_record, backfill, trimming
from firebrick.database.admin_record import Schedule
from firebrick.database.config import Config, Index, IndexField, IndexSpec
from firebrick.deletion import deleting, expiry
from firebrick.model import clock
from firebrick.model.errors import Aborted, Code, FailedPrecondition
from firebrick.model.values import Timestamp
from firebrick.storage.rocks import RocksStore
from firebrick.transfer import commands, dumping, loading
from firebrick.transfer.frames import Page
from tests.support.embedded import NAME, committer_for, contents, write


@pytest.fixture
async def store():
    store = RocksStore(None)
    yield store
    await store.close()


@pytest.fixture
def serving(store, tmp_path):
    @contextlib.asynccontextmanager
    async def serve(**options):
        databases = Databases(store, Options(**options))
        kept, committer = Backups(databases, tmp_path), committer_for(databases)
        runner = operations.Operations(databases, committer, tmp_path, kept)
        databases.duties.calls |= {
            commands.CALL: partial(loading.handle, committer),
            operations.CALL: runner.handle,
        }
        databases.duties.jobs += [runner.resume_forever, partial(expiry.expire_forever, committer), kept.keep_forever]
        await databases.start()
        try:
            yield await databases.open(NAME)
        finally:
            await databases.stop()

    return serve


@pytest.fixture
def gate(monkeypatch):
    """Deletions wait until this is set."""
    opened, delete_if = asyncio.Event(), deleting.Deleter.delete_if

    async def waiting(*arguments):
        await opened.wait()
        return await delete_if(*arguments)

    monkeypatch.setattr(deleting.Deleter, "delete_if", waiting)
    monkeypatch.setattr(operations, "_PATIENCE_SECONDS", 0.01)
    return opened


async def eventually(condition):
    async with asyncio.timeout(60):
        while not (result := await condition()):
            await asyncio.sleep(0.01)
    return result


async def ended(database, operation):
    async def look():
        found = await operations.get(database, operation.id)
        return found.ended and found

    return await eventually(look)


async def test_an_operation_outlives_its_server_and_spares_later_writes(serving, gate):
    async with serving() as database:
        time = await write(database, {"logs/1": {}, "logs/2": {}})
        operation = await operations.start(database, tasks.BulkDelete(collection_ids=("logs",), time=time))
        await write(database, {"logs/2": {"changed": True}, "logs/3": {}})
        with pytest.raises(FailedPrecondition, match="still running"):
            await operations.forget(database, operation.id)
    gate.set()
    async with serving() as database:
        assert (await ended(database, operation)).code == Code.OK
        assert set(await contents(await database.snapshot())) == {"logs/2", "logs/3"}


async def test_a_cancelled_operation_stops(serving, gate):
    async with serving() as database:
        time = await write(database, {"logs/1": {}})
        operation = await operations.start(database, tasks.BulkDelete(collection_ids=("logs",), time=time))
        await operations.cancel(database, operation.id)
        gate.set()
        assert (await ended(database, operation)).code == Code.CANCELLED
        assert set(await contents(await database.snapshot())) == {"logs/1"}


async def test_a_document_that_is_renewed_during_a_sweep_is_kept(serving, gate):
    async with serving() as database:
        await write(database, {"s/renewed": {"until": Timestamp(1)}, "s/expired": {"until": Timestamp(1)}})
        policy = tasks.UpdateField(
            collection_id="s", path=("until",), sets_indexes=False, indexes=None, sets_ttl=True, ttl_offset=0
        )
        await ended(database, await operations.start(database, policy))
        await eventually(lambda: asyncio.sleep(0, gate._waiters))
        await write(database, {"s/renewed": {"until": Timestamp(clock.now() + DAY)}})
        gate.set()
        await asyncio.sleep(0.01)
        assert set(await contents(await database.snapshot())) == {"s/renewed"}


async def test_a_slow_export_keeps_its_snapshot_past_retention(serving):
    async with serving(retention_seconds=0.01) as database:
        await write(database, {"a/1": {"n": 1}})
        (before,) = [document.wire async for page in (await database.snapshot()).documents() for document in page]
        frames = dumping.dump([database])
        await anext(frames)
        await write(database, {"a/1": None, "a/2": {}})
        await asyncio.sleep(0.05)
        await trimming.trim(database)
        assert [frame.documents async for frame in frames if isinstance(frame, Page)] == [[before]]
        assert not database.holds


async def test_point_in_time_recovery_keeps_seven_days(serving, monkeypatch):
    now = clock.now
    async with serving() as database:
        await operations.start(database, tasks.UpdateDatabase(etag="", point_in_time_recovery=True))
        then = await write(database, {"a/1": {"n": 1}})
        await write(database, {"a/1": {"n": 2}})
        monkeypatch.setattr(clock, "now", lambda: now() + 7 * DAY - 600 * clock.SECOND)
        await database.strong_time()
        await trimming.trim(database)
        assert await contents(await database.snapshot(then)) == {"a/1": {"n": 1}}
        monkeypatch.setattr(clock, "now", lambda: now() + 7 * DAY + clock.SECOND)
        with pytest.raises(FailedPrecondition, match="too old"):
            await database.snapshot(then)


async def test_an_interrupted_restore_is_never_taken_for_the_data(serving):
    document = b"\n\x24projects/p/databases/d/documents/a/b"
    async with serving() as database:
        await commands.send(database, commands.Begin("first"))
        await commands.send(database, commands.Load([document], "first"))
    async with serving() as database:
        with pytest.raises(FailedPrecondition, match="being restored"):
            await anext(dumping.dump([database]))
        assert not (await commands.send(database, commands.Begin("second"))).occupied
        with pytest.raises(Aborted):
            await commands.send(database, commands.Load([document], "first"))
        await commands.send(database, commands.Finish("second"))
        assert await contents(await database.snapshot()) == {}


async def test_a_restore_postpones_only_unique_indexes_also_across_a_restart(serving):
    specs = [IndexSpec.of("a", False, [IndexField(("n",), "asc")], unique) for unique in (None, "DENSE")]
    definition = Config(edition="enterprise", indexes=tuple(Index(n, spec, "admin") for n, spec in enumerate(specs)))
    async with serving() as database:
        await commands.send(database, commands.Begin("token", definition))
    async with serving() as database:
        assert [index.postponed for index in database.config.indexes] == [False, True]
        await commands.send(database, commands.Finish("token"))
        while not all(index.ready_at for index in database.config.indexes):
            await database.feed.next_config(database.config)


async def test_backups_expire_even_after_their_schedule_is_gone(serving, tmp_path):
    async with serving() as database:
        schedule = Schedule("s", 0, clock.SECOND // 2, clock.now(), clock.now())
        await operations.start(database, tasks.PutSchedule(schedule=schedule, new=True))
        await eventually(lambda: asyncio.sleep(0, admin_record.read(database.config).schedules[0].last_run))
        await operations.start(database, tasks.DeleteSchedule(id="s"))
        await eventually(lambda: asyncio.sleep(0, not list(tmp_path.iterdir())))


@pytest.mark.parametrize(
    ("weekday", "last_run", "upcoming"),
    [(0, None, "05 10"), (0, "06 03", "07 03"), (3, None, "05 10"), (1, None, "10 00"), (3, "05 10", "12 00")],
)
def test_when_a_schedule_runs(weekday, last_run, upcoming):
    def in_march(day_and_hour):  # the 5th is a Wednesday
        return day_and_hour and clock.from_datetime(datetime(2025, 3, *map(int, day_and_hour.split()), tzinfo=UTC))

    schedule = Schedule("s", weekday, DAY, in_march("05 10"), 0, in_march(last_run) or 0)
    assert backups.next_run(schedule) == in_march(upcoming)


async def test_an_index_that_is_being_built_shows_its_progress(serving, monkeypatch):
    stepped, build = asyncio.Event(), backfill._build

    async def one_step(database, index):
        await build(database, index)
        stepped.set()
        await asyncio.Event().wait()

    monkeypatch.setattr(backfill, "_build", one_step)
    monkeypatch.setattr(backfill, "_DOCUMENTS_PER_STEP", 5)
    async with serving() as database:
        await write(database, {f"a/{n}": {"n": n} for n in range(20)})
        spec = IndexSpec.of("a", True, [IndexField(("n",), "desc")])
        operation = await operations.start(database, tasks.CreateIndex(spec=spec))
        await stepped.wait()
        (index,) = (await index_report.report(database))["indexes"]
        assert index["state"] == "CREATING" and (index["documentsDone"], index["documentsTotal"]) == (5, 20)
        await operations.cancel(database, operation.id)
        assert (await index_report.report(database))["indexes"] == []
