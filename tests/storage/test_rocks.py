import asyncio
import contextlib
from random import Random

import pytest

from firebrick.model.errors import SetupError
from firebrick.storage import blobs, counted_runs, rocks
from firebrick.storage.contract import StorageError, Swap, Uncertain
from firebrick.storage.rocks import RocksStore
from tests.support.servers import wait_until


async def test_a_reopened_folder_keeps_our_options(tmp_path):
    capacities = []
    for _ in range(2):
        store = RocksStore(tmp_path)
        capacities.append(store._db.property_int_value("rocksdb.block-cache-capacity"))
        await store.close()
    assert capacities[0] == capacities[1]


async def test_a_write_that_must_wait_for_compaction_lets_reads_go_on(tmp_path, monkeypatch):
    store = RocksStore(tmp_path)
    await store.apply({}, Swap(b"head", None, b"1"))
    store._db.flush()
    store._db.set_options({"level0_stop_writes_trigger": "1", "level0_slowdown_writes_trigger": "1"})
    monkeypatch.setattr(rocks, "_STALL_SECONDS", 0)
    with pytest.raises(StorageError, match="too far behind") as refusal:
        await store.apply({b"refused": b""}, Swap(b"head", b"1", b"2"))
    assert not isinstance(refusal.value, Uncertain)

    monkeypatch.undo()
    waiting = asyncio.create_task(store.apply({b"late": b"x"}, Swap(b"head", b"1", b"2")))
    await asyncio.sleep(0.1)
    assert await store.get_many([b"head", b"late"]) == [b"1", None]
    store._db.set_options({"level0_stop_writes_trigger": "80", "level0_slowdown_writes_trigger": "40"})
    await waiting
    assert await store.get_many([b"head", b"late", b"refused"]) == [b"2", b"x", None]
    await store.close()


async def test_a_slowdown_does_not_become_a_stop(tmp_path):
    store = RocksStore(tmp_path)
    await store.apply({}, Swap(b"head", None, b"1"))
    store._db.flush()
    triggers = {"level0_slowdown_writes_trigger": "1", "level0_file_num_compaction_trigger": "1"}
    with compactions_held_up():
        store._db.set_options(triggers)
        assert store._db.property_int_value("rocksdb.actual-delayed-write-rate")
        writes = [store.apply({b"%d" % n: bytes(1 << 20)}, Swap(b"swap%d" % n, None, b"")) for n in range(4)]
        await asyncio.gather(*writes)
        assert store._db.property_int_value("rocksdb.actual-delayed-write-rate")
    await store.close()


@contextlib.contextmanager
def compactions_held_up():
    threads = rocks.rocksdict.Env()
    threads.set_low_priority_background_threads(0)
    try:
        yield
    finally:
        threads.set_low_priority_background_threads(1)


@contextlib.contextmanager
def no_more_files():
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    # The standard streams have these three. With none allowed, a `poll` in any other thread would fail too.
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


async def test_writes_work_again_after_a_passing_error(tmp_path, monkeypatch):
    monkeypatch.setattr(rocks, "_REST_PER_OPENING", 0)
    store = RocksStore(tmp_path)
    await store.apply({b"large": bytes(5 << 20)}, Swap(b"head", None, b"1"))  # so the next write needs a new log
    with no_more_files():
        with pytest.raises(Uncertain, match="Too many open files"):
            await store.apply({b"failed": b""}, Swap(b"head", b"1", b"2"))
        for call in (store.apply({}, Swap(b"head", b"1", b"2")), store.get(b"head"), store.scan(b"a", b"z", 1)):
            with pytest.raises(StorageError, match="Too many open files"):
                await call
    with pytest.raises(SetupError, match="in use"):
        RocksStore(tmp_path)
    await store.apply({b"later": b"x"}, Swap(b"head", b"1", b"2"))
    assert await store.get_many([b"large", b"failed", b"later"]) == [bytes(5 << 20), None, b"x"]
    await store.close()


async def test_an_error_in_the_background_that_has_passed_fails_no_write(tmp_path):
    store = RocksStore(tmp_path)
    await store.apply({}, Swap(b"head", None, b"1"))
    with no_more_files(), pytest.raises(Exception, match="Too many open files"):
        store._db.flush()
    await asyncio.gather(*(store.apply({}, Swap(key, None, b"2")) for key in (b"a", b"b")))
    assert await store.get_many([b"head", b"a", b"b"]) == [b"1", b"2", b"2"]
    await store.close()


async def test_counts_on_either_side_of_a_run():
    store, stride = RocksStore(None), counted_runs._RUN_ROWS
    keys = [b"k%04d" % number for number in range(3 * stride)]
    await store.apply(dict.fromkeys(keys, b""), Swap(b"z", None, b""))
    sizes = [1, stride - 1, stride, stride + 1, 2 * stride, 2 * stride + 5]
    for size in sizes:
        for limit in sizes:
            expected = (limit, keys[limit - 1]) if limit <= size else (size, None)
            assert await store.count(b"k", keys[size], limit) == expected
    await store.close()


async def test_no_old_value_lies_past_the_end_of_the_log_where_a_crash_could_replay_it(tmp_path):
    store = RocksStore(tmp_path)
    for number in range(4):
        await store.apply({b"k": b"old value" * 1000 if number < 2 else b""}, Swap(b"swap%d" % number, None, b""))
        if number < 3:
            store._db.flush()
    assert b"old value" not in max(tmp_path.glob("rocksdb/*.log")).read_bytes()
    await store.close()


async def test_the_room_of_large_values_comes_back_once_enough_of_them_are_gone(tmp_path):
    store, random = RocksStore(tmp_path), Random(1)
    rows = {b"k%03d" % number: random.randbytes(blobs.VALUE_BYTES) for number in range(100)}

    async def blob_bytes_without(count):
        await store.apply(dict.fromkeys(list(rows)[:count]), Swap(b"z%d" % count, None, b""))
        for _ in range(2):  # the first finds the waste
            store._db.flush()
            store._db.compact_range(None, None)
            await store.examine()
        return store._db.property_int_value("rocksdb.total-blob-file-size")

    await store.apply(rows, Swap(b"z", None, b""))
    whole = await blob_bytes_without(0)
    assert await blob_bytes_without(20) == whole
    await blob_bytes_without(60)
    wait_until(lambda: store._db.property_int_value("rocksdb.total-blob-file-size") < whole / 2)
    assert await store.scan(b"k", b"l", 100) == (list(rows.items())[60:], False)
    await store.close()


@pytest.mark.parametrize(("suffix", "size"), [("sst", 100), ("blob", blobs.VALUE_BYTES)])
async def test_a_damaged_block_is_an_error_and_never_a_missing_row(tmp_path, suffix, size):
    store, random = RocksStore(tmp_path), Random(1)
    keys = [b"k%04d" % number for number in range(1000)]
    await store.apply({key: random.randbytes(size) for key in keys}, Swap(b"z", None, b""))
    await store.close()
    [table] = (tmp_path / "rocksdb").glob(f"*.{suffix}")
    content = bytearray(table.read_bytes())
    content[len(content) // 2] ^= 1
    table.write_bytes(content)

    store = RocksStore(tmp_path)

    async def one_by_one():
        return [await store.get(key) for key in keys]

    scans = [store.scan(b"k", b"l", 2000, reverse) for reverse in (False, True)]
    for read in (one_by_one(), store.get_many(keys), store.count(b"k", b"l", 2000), *scans):
        with pytest.raises(StorageError, match="cannot read the data folder"):
            await read
    await store.close()
