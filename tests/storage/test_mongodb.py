"""What MongoDB does beyond the contract."""

import asyncio
import itertools
import time

import pytest

from firebrick.model.errors import SetupError
from firebrick.storage.contract import Conflict, Room, StorageError, Swap
from firebrick.storage.engines import open_store
from firebrick.storage.topology import Range
from tests.support.engines import storage_url

pymongo = pytest.importorskip("pymongo")
Session = pymongo.asynchronous.client_session.AsyncClientSession


async def test_shards_with_an_arbiter_are_refused(monkeypatch):
    from firebrick.storage.mongodb.ranges import Ranges

    store, hello = await open_store(storage_url("mongodb")), Ranges._hello

    async def with_an_arbiter(ranges, address):
        return {**(await hello(ranges, address) or {"setName": "slow"}), "arbiters": ["127.0.0.1:1"]}

    monkeypatch.setattr(Ranges, "_hello", with_an_arbiter)
    with pytest.raises(StorageError, match="has an arbiter"):
        await store.isolate(b"a", b"b")
    with pytest.raises(SetupError, match="has an arbiter"):
        await open_store(storage_url("mongodb"))
    await store.close()


async def test_a_range_is_split_moved_and_moved_back():
    store = await open_store(storage_url("mongodb"))
    rows = {bytes([n]): b"row" for n in range(1, 255)}
    await store.apply(rows, Swap(b"\xffhead", None, b"1"))
    home = (await store.topology()).ranges[0].shard

    away = await store.isolate(b"\x70", b"\x90")
    topology = await store.topology()
    assert topology.ranges == (Range(b"", b"\x70", home), Range(b"\x70", b"\x90", away), Range(b"\x90", None, home))
    assert all(shard.leader for shard in topology.shards)
    assert topology.needs_two_phases([b"\x6f", b"\x70"])
    assert not topology.needs_two_phases([b"\x6f", b"\x90"])

    assert await store.isolate(b"\x60", b"\x80", home) == home
    assert (await store.topology()).range_of(b"\x75").shard == home
    await store.release(b"\x60", b"\x80")
    assert await store.reader().scan(b"", b"\xff", 1000) == (list(rows.items()), False)
    await store.close()


@pytest.mark.parametrize("held", ["a", "z"], ids=["on the new shard", "on the old shard"])
async def test_a_move_that_a_transaction_thwarts_is_made_again(held):
    store = await open_store(storage_url("mongodb"))
    away = await store.isolate(b"a", b"b")
    async with store.client.start_session() as session:
        await session.start_transaction()
        await store.rows.insert_one({"_id": held, "v": b"1"}, session=session)
        moving = asyncio.create_task(store.isolate(b"m", b"n", away))
        failure = {"ns": store.rows.full_name, "what": "moveChunk.error"}
        while not moving.done() and not await store.client.config.changelog.find_one(failure):
            await asyncio.sleep(0.05)
        assert not moving.done()
        await session.abort_transaction()
    assert await moving == away
    assert (await store.topology()).range_of(b"m").shard == away
    await store.close()


def pause_once(monkeypatch, step):
    """Hold up the next session that comes to this step. Returns the events that it has, and that it may go on."""
    reached, resume, go_on = asyncio.Event(), asyncio.Event(), getattr(Session, step)

    async def paused(session):
        if session.in_transaction and not reached.is_set():
            reached.set()
            await resume.wait()
        await go_on(session)

    monkeypatch.setattr(Session, step, paused)
    return reached, resume


async def test_an_open_batch_holds_up_none_that_swaps_another_row(monkeypatch):
    url = storage_url("mongodb")
    slow, quick = await open_store(url), await open_store(url)
    await slow.isolate(b"m", b"\xff")
    reached, resume = pause_once(monkeypatch, "commit_transaction")
    first = asyncio.create_task(slow.apply({b"a1": b"slow", b"z1": b"slow"}, Swap(b"slot 1", None, b"1")))
    await reached.wait()
    await quick.apply({b"a2": b"quick", b"z2": b"quick"}, Swap(b"slot 2", None, b"1"))
    assert await quick.reader().get_many([b"z1", b"z2"]) == [None, b"quick"]
    resume.set()
    assert await quick.reader(await first).get_many([b"z1", b"z2"]) == [b"slow", b"quick"]
    await slow.close()
    await quick.close()


async def test_a_fenced_writer_that_wakes_and_dies_holds_no_rows(monkeypatch):
    url = storage_url("mongodb")
    fenced, other = await open_store(url), await open_store(url)
    await other.apply({}, Swap(b"slot 1", None, b"fenced"))
    reached, resume = pause_once(monkeypatch, "abort_transaction")
    late = asyncio.create_task(fenced.apply({b"row": b"late"}, Swap(b"slot 1", b"ticketed", b"applied")))
    await reached.wait()
    await other.apply({b"row": b"other"}, Swap(b"slot 2", None, b"1"))
    resume.set()
    with pytest.raises(Conflict):
        await late
    assert await other.reader().get_many([b"row", b"slot 1"]) == [b"other", b"fenced"]
    await fenced.close()
    await other.close()


async def test_a_session_that_lost_a_swap_is_not_lent_to_other_work():
    """Whoever next finds that row held would end the session, and so interrupt that work."""
    store = await open_store(storage_url("mongodb"))
    await store.apply({}, Swap(b"pulse", None, b"1"))
    with pytest.raises(Conflict):
        await store.apply({}, Swap(b"pulse", b"0", b"2"))
    async with store.client.start_session() as next_lent:
        assert not await store.rows.database.writers.find_one({"_id": next_lent.session_id["id"]})
    await store.close()


@pytest.mark.parametrize("in_takeover", [False, True])
async def test_a_paused_writer_does_not_block_another(monkeypatch, in_takeover):
    url = storage_url("mongodb")
    paused, successor = await open_store(url), await open_store(url)
    await (successor if in_takeover else paused).apply({}, Swap(b"head", None, b"1"))
    reached, resume = pause_once(monkeypatch, "commit_transaction")
    late = asyncio.create_task(paused.apply({b"late": b"row"}, Swap(b"head", b"1", b"paused")))
    await reached.wait()
    await successor.apply({}, Swap(b"head", b"1", b"successor"))
    resume.set()
    with pytest.raises(StorageError):
        await late
    assert await successor.reader().get_many([b"head", b"late"]) == [b"successor", None]
    await paused.close()
    await successor.close()


async def test_a_loop_of_calls_can_be_cancelled_at_any_moment():
    store = await open_store(storage_url("mongodb"))

    async def read_forever():
        while True:
            await store.reader().scan(b"a", b"b", 1)

    for turns in range(1, 40):
        reading = asyncio.create_task(read_forever())
        for _ in range(turns):
            await asyncio.sleep(0)
            time.sleep(0.002)  # so that a reply is often ready in the very turn that brings the cancellation
        reading.cancel()
        await asyncio.wait([reading], timeout=30)
        assert reading.cancelled()
    await store.close()


async def test_a_collection_that_began_unsharded_is_sharded():
    """As after restoring a dump, or turning a replica set into a sharded cluster."""
    url = storage_url("mongodb")
    async with pymongo.AsyncMongoClient(url) as client:
        await client.get_default_database().rows.insert_one({"_id": "a", "v": b"1"})
        await client.get_default_database().writers.create_index("since")
    store = await open_store(url)
    away = await store.isolate(b"a", b"b")
    assert (await store.topology()).range_of(b"a").shard == away
    assert await store.reader().get(b"a") == b"1"
    await store.close()


async def test_a_url_cannot_weaken_reads_or_writes():
    store = await open_store(storage_url("mongodb") + "?w=0&readPreference=secondary&readConcernLevel=available")
    for expected, value in itertools.pairwise([None, b"1", b"2"]):
        position = await store.apply({}, Swap(b"head", expected, value))
        assert await store.reader(position).get(b"head") == value
    assert (await store.topology()).ranges
    await store.close()


async def test_it_knows_when_a_disk_is_below_the_reserve():
    store = await open_store(storage_url("mongodb"))
    for store.reserve_bytes, room in ((1 << 60, Room.SHORT), (1, Room.AMPLE)):
        await store.examine()
        assert (store.room, store.risk) == (room, "")
    await store.close()
