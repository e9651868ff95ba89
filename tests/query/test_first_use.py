"""Fields that are indexed on first use: nothing but speed tells such a database from one that indexes them all."""

import asyncio
import contextlib
from random import Random

import pytest

from firebrick.database import backfill, field_indexes, indexes, snapshot, verify
from firebrick.database.config import Config, FieldIndexes
from firebrick.model import order
from firebrick.model.errors import InvalidArgument
from firebrick.query import Execution, Filter, Order, Query, execution, explain, merging, stand_in
from tests.query import oracle
from tests.query.test_against_brute_force import OVERRIDES
from tests.support import embedded

USED = ("standard", "enterprise")


def open_lazy(store=None):
    return embedded.open_database(store, new_config=lambda name: Config(field_indexes=FieldIndexes(USED, every=False)))


async def settled(database):
    await asyncio.gather(*database.index_usage.requests.values())
    await backfill.settled(database)


async def problems(database):
    return [problem async for problem in verify.Audit(await database.snapshot()).problems()]


async def stored_rows(database):
    start = database.layout.single_fields
    return len((await database.reader().scan(start, order.after(start), 100_000))[0])


async def run(database, field="n", value=1, time=None):
    query = Query.build("", "c", enterprise=False, where=Filter((field,), "==", value))
    started = await Execution.start(database.at(time) if time else await database.snapshot(), query)
    return started.plan.stored, [document.path for document in await started.asking(database).all()]


async def fill(database, count):
    await embedded.write(database, {f"c/{n}": {"n": n, "other": [n, {"deep": n}]} for n in range(count)})


def shrink(monkeypatch):
    """So that every boundary between pages, passes and steps is crossed."""
    monkeypatch.setattr(merging, "PAGE_ROWS", 3)
    monkeypatch.setattr(execution, "PAGE_ROWS", 3)
    monkeypatch.setattr(execution, "_COUNT_STEP", 5)
    monkeypatch.setattr(stand_in, "_DOCUMENTS_PER_READ", 7)
    monkeypatch.setattr(stand_in, "_KEPT_BYTES", 4000)
    monkeypatch.setattr(stand_in, "_LEAST_SHARE_BYTES", 400)


def some_writes(random, count):
    return {
        oracle.random_path(random): None if random.random() < 0.2 else oracle.random_fields(random)
        for _ in range(count)
    }


def some_queries(random, count):
    """Of one collection, since only those use single-field rows."""
    found = []
    while len(found) < count:
        arguments = oracle.random_query(random) | {"collection_id": "c", "all_descendants": False}
        with contextlib.suppress(InvalidArgument):
            found.append((arguments, Query.build(**arguments, enterprise=False, strict=True)))
    return found


@pytest.mark.parametrize("seed", [0, 1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 9))])
async def test_queries_agree_with_a_scan_while_fields_come_and_go(seed, monkeypatch):
    if seed % 3:
        shrink(monkeypatch)
    if seed % 2:
        monkeypatch.setattr(snapshot, "_RECENT", 0)  # History rather than the Changelog
    monkeypatch.setattr(backfill, "_DOCUMENTS_PER_STEP", 9)
    monkeypatch.setattr(field_indexes, "_WORTH_BUILDING_DOCUMENTS", 100)
    random = Random(seed)
    queries, documents, past, seen = some_queries(random, 100), {}, [], set()
    async with open_lazy() as database:
        for step in range(150):
            commit = some_writes(random, 4 if step else 200)
            documents = {path: fields for path, fields in (documents | commit).items() if fields is not None}
            past.append((await embedded.write(database, commit), documents))
            if step in (60, 65, 70, 110):
                await field_indexes.choose(database, () if step in (60, 70) else USED, drop_rows=True)
            if seed and random.random() < 0.03:
                overrides = random.choice(OVERRIDES)
                await database.configure(lambda config, time, new=overrides: indexes.with_overrides(config, new, time))
            for arguments, query in random.sample(queries, 3):
                time, then = random.choice(past) if random.random() < 0.4 else past[-1]
                started = (await Execution.start(database.at(time), query)).asking(database)
                expected = oracle.results(then, **arguments)
                assert [document.path for document in await started.all()] == expected, (
                    arguments,
                    started.plan.branches,
                )
                assert await (await Execution.start(database.at(time), query)).count() == len(expected), arguments
                scans = [scan for branch in started.plan.branches for scan in branch.scans if scan.spec.fields[1:]]
                seen |= {scan.stored for scan in scans if expected}
            if step % 30 == 0:
                assert await problems(database) == []
        await settled(database)
        assert await problems(database) == []
    assert seen == {False, True}


async def test_explain_says_the_same_with_rows_and_without(monkeypatch):
    random = Random(0)
    async with open_lazy() as lazy, embedded.open_database() as eager:
        commit = some_writes(random, 400)
        for database in (lazy, eager):
            await embedded.write(database, commit)
        for _, query in some_queries(random, 150):
            for aggregated in (False, True):
                told = []
                for database in (lazy, eager):
                    started = await Execution.start(await database.snapshot(), query)
                    await (started.count() if aggregated else started.all())
                    told.append((started.stats, explain.bill(started, aggregated), explain._indexes(started)))
                assert told[0] == told[1], query
        assert await stored_rows(lazy) == 0


async def test_only_the_field_that_queries_use_gets_rows():
    async with open_lazy() as database:
        await fill(database, 1000)
        assert await stored_rows(database) == 0
        assert await run(database) == (False, ["c/1"])
        await settled(database)
        assert await run(database) == (True, ["c/1"])
        assert await stored_rows(database) == 1000

        await database.clear()
        cleared = database.config
        await fill(database, 1000)
        assert await run(database) == (True, ["c/1"])
        assert database.config is cleared


async def test_tests_that_clear_small_collections_never_change_the_config():
    async with open_lazy() as database:
        for _ in range(5):
            await fill(database, 40)
            for _ in range(10):
                await run(database)
            await settled(database)
            await database.clear()
        assert database.config.field_indexes.used == {}

        await fill(database, 40)
        for _ in range(25):
            await run(database)
        await settled(database)
        assert list(database.config.field_indexes.used["c"]) == ["n"]


async def test_queries_on_ever_new_fields_end_in_indexing_all(monkeypatch):
    monkeypatch.setattr(field_indexes, "_WORTH_BUILDING_DOCUMENTS", 1)
    async with open_lazy() as database:
        await fill(database, 3)
        for n in range(40):
            await run(database, f"{n:01400}")
            await settled(database)
            assert len(database.config.encode()) < 34_000
        assert await run(database) == (True, ["c/1"])
        await field_indexes.choose(database, USED, drop_rows=True)  # as at a restart
        assert database.config.field_indexes.every and await problems(database) == []
        await database.clear()
        assert database.config.field_indexes == FieldIndexes(USED, every=False)


async def test_a_query_from_before_the_build_takes_its_rows_and_corrects_them(monkeypatch):
    async with open_lazy() as database:
        await fill(database, 1000)
        before = await embedded.write(database, {"c/gone": {"n": 1}, "c/moved": {"n": 1}})
        await embedded.write(database, {"c/gone": None, "c/moved": {"n": 2}, "c/2": {"n": 1}, "c/new": {"n": 1}})
        await run(database)
        await settled(database)
        passes = []
        monkeypatch.setattr(field_indexes, "note_scan", lambda *arguments: passes.append(arguments))
        assert await run(database, time=before) == (False, ["c/1", "c/gone", "c/moved"])
        assert passes == []


async def test_a_range_larger_than_memory_is_read_in_passes(monkeypatch):
    shrink(monkeypatch)
    async with open_lazy() as database:
        await fill(database, 120)
        for descending in (False, True):
            query = Query.build("", "c", enterprise=False, orders=[Order(("n",), descending)])
            found = await (await Execution.start(await database.snapshot(), query)).all()
            assert [document.fields["n"] for document in found] == sorted(range(120), reverse=descending)


async def test_rows_are_dropped_only_when_asked_and_built_when_missing():
    async with embedded.open_database() as database:
        await fill(database, 10)
        everything = await stored_rows(database)
        for on_first_use, drop_rows, rows in [(USED, False, everything), (USED, True, 0), ((), False, everything)]:
            await field_indexes.choose(database, on_first_use, drop_rows)
            await settled(database)
            assert (await stored_rows(database), await problems(database)) == (rows, [])
            assert await run(database) == (bool(rows), ["c/1"])

        await field_indexes.choose(database, USED, drop_rows=False)
        await database.clear()
        await fill(database, 10)
        assert await stored_rows(database) == 0


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_a_build_starts_when_the_query_that_needs_it_ends(is_cancelled, monkeypatch):
    add, read = stand_in.StandIn._add, []

    async def watched(self, ranges, documents):
        assert not database.index_usage.requests and not database.config.field_indexes.used
        read.extend(documents)
        if is_cancelled and len(read) > 1500:
            raise asyncio.CancelledError
        await add(self, ranges, documents)

    monkeypatch.setattr(stand_in.StandIn, "_add", watched)
    async with open_lazy() as database:
        await fill(database, 2000)
        with contextlib.suppress(asyncio.CancelledError):
            await run(database)
        await settled(database)
        assert await run(database) == (True, ["c/1"])
