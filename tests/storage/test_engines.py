"""Opening a store, and what the shared engines do beyond the contract."""

import asyncio
import itertools
import sys
import time

import pytest

from firebrick.cluster.local.engine import LAYOUTS, free_ports
from firebrick.model.errors import SetupError
from firebrick.storage.contract import StorageError, Swap, Uncertain
from firebrick.storage.engines import open_store, redact
from firebrick.storage.topology import Range, describe
from tests.support.engines import SHARED_ENGINES, local_engine, storage_url


@pytest.mark.parametrize(
    ("url", "wanted"),
    [
        ("postgresql://ann:hunter2@127.0.0.1:{port}/app", "connection refused"),
        ("postgresql://127.0.0.1:{port}/app?password=hunter2", "connection refused"),
        ("postgresql://ann:hunter2@127.0.0.1:{port}/app?sslmode=maybe", "sslmode"),
        ("postgresql://ann:hunter2@127.0.0.1:port/app", "port"),
        ("postgresql://ann:hunter2@127.0.0.1:{port}/app?schema=a;b", "schema's name"),
        ("postgresql://ann:hunter2/hunter2@127.0.0.1:{port}/app", "percent-encode"),
        ("mongodb://ann:hunter2@127.0.0.1:{port}/?serverSelectionTimeoutMS=100", "127.0.0.1:{port}"),
        ("mongodb://ann:hunter2@127.0.0.1:port/", "Port"),
        ("mongodb://ann:hunter2@hunter2@127.0.0.1:{port}/", "percent-encode"),
        ("mysql://ann:hunter2@127.0.0.1:{port}/app", "a folder, postgresql://... or mongodb://..."),
    ],
)
async def test_a_bad_url_gets_one_line_without_the_password(url, wanted):
    [port] = free_ports(1)
    with pytest.raises(SetupError) as caught:
        await open_store(url.format(port=port))
    line = str(caught.value)
    assert wanted.format(port=port) in line
    assert "hunter2" not in line
    assert "\n" not in line
    assert len(line) < 250


@pytest.mark.parametrize(
    ("scheme", "driver", "extra"), [("postgres", "asyncpg", "postgres"), ("mongodb", "pymongo", "mongodb")]
)
async def test_a_missing_driver_names_its_extra(monkeypatch, scheme, driver, extra):
    monkeypatch.setitem(sys.modules, driver, None)
    with pytest.raises(SetupError, match=rf"pip install 'firebrick\[{extra}\]'"):
        await open_store(f"{scheme}://127.0.0.1/app")


def test_redacting_keeps_the_rest():
    assert redact("mongodb://ann:s3cret@a:1,b:2/app?w=1") == "mongodb://ann:***@a:1,b:2/app?w=1"
    assert redact("postgresql://a/app?patroni=https://ann:s3cret%40a:1&b=2") == "postgresql://a/app?patroni=***&b=2"
    assert redact("postgresql://ann@a:1/app") == "postgresql://ann@a:1/app"


@pytest.mark.parametrize("engine", SHARED_ENGINES)
async def test_servers_that_start_together_share_one_schema(engine):
    url = storage_url(engine)
    stores = await asyncio.gather(*(open_store(url) for _ in range(3)))
    position = await stores[0].apply({}, Swap(b"head", None, b"1"))
    for store in stores:
        assert await store.reader(position).get(b"head") == b"1"
        await store.close()


async def test_postgres_is_one_range_with_a_leader():
    store = await open_store(storage_url("postgres"))
    topology = await describe(store)
    assert topology.ranges == (Range(b"", None, "main"),)
    assert topology.shards[0].leader.startswith("127.0.0.1:")
    assert not topology.needs_two_phases([b"a", b"z"])
    with pytest.raises(StorageError, match="one range"):
        await store.isolate(b"a", b"b")
    await store.close()


async def test_a_postgres_url_may_carry_libpq_options():
    store = await open_store(storage_url("postgres") + "&connect_timeout=10&keepalives=1&keepalives_idle=30")
    await store.apply({b"a": b"1"}, Swap(b"head", None, b"1"))
    assert await store.reader().get(b"a") == b"1"
    await store.close()


async def test_a_postgres_host_that_went_back_under_the_same_start_time_is_not_read():
    """As a standby does after one of its processes has crashed."""
    store = await open_store(storage_url("postgres"))
    [host] = store.hosts.all
    position = await store.apply({b"a": b"1"}, Swap(b"head", None, b"1"))
    earlier = store.reader(position)
    assert await earlier.get(b"a") == b"1"
    lost = host.reached = position + 2**40
    await host.probe()
    for reader in (store.reader(lost, nearest=True), earlier):
        with pytest.raises(StorageError, match="restarted"):
            await reader.get(b"a")
    assert await store.reader(position).get(b"a") == b"1"
    await store.close()


async def test_mongodb_shards_with_an_arbiter_are_refused(monkeypatch):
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


async def test_a_mongodb_range_is_split_moved_and_moved_back():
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


async def test_a_paused_mongodb_writer_does_not_block_its_successor(monkeypatch):
    from pymongo.asynchronous.client_session import AsyncClientSession

    url = storage_url("mongodb")
    paused, successor = await open_store(url), await open_store(url)
    await paused.apply({}, Swap(b"head", None, b"1"))
    reached, resume, commit = asyncio.Event(), asyncio.Event(), AsyncClientSession.commit_transaction

    async def pause_once(session):
        if not reached.is_set():
            reached.set()
            await resume.wait()
        await commit(session)

    monkeypatch.setattr(AsyncClientSession, "commit_transaction", pause_once)
    late = asyncio.create_task(paused.apply({b"late": b"row"}, Swap(b"head", b"1", b"paused")))
    await reached.wait()
    await successor.apply({}, Swap(b"head", b"1", b"successor"))
    resume.set()
    with pytest.raises(StorageError):
        await late
    assert await successor.reader().get_many([b"head", b"late"]) == [b"successor", None]
    await paused.close()
    await successor.close()


async def test_a_postgres_user_needs_only_to_own_the_schema():
    import asyncpg

    url = storage_url("postgres")
    name = url.rpartition("=")[2]
    admin = await asyncpg.connect(url.partition("?")[0])
    await admin.execute(f"CREATE ROLE {name} LOGIN")
    plain = url.replace("firebrick@", f"{name}@")
    with pytest.raises(SetupError, match="permission denied"):
        await open_store(plain)
    await admin.execute(f"CREATE SCHEMA {name} AUTHORIZATION {name}")
    await admin.close()
    store = await open_store(plain)
    position = await store.apply({b"a": b"1"}, Swap(b"head", None, b"1"))
    assert await store.reader(position, nearest=True).get(b"a") == b"1"
    await store.close()


async def test_a_postgres_commit_that_no_standby_confirmed_is_uncertain():
    """PostgreSQL reports success when a commit's wait for its standbys is cancelled."""
    import asyncpg

    with local_engine("postgres", LAYOUTS["single"]) as engine:
        store, admin = await open_store(engine.url()), await asyncpg.connect(engine.url().partition("?")[0])
        await admin.execute("ALTER SYSTEM SET synchronous_standby_names = 'absent'")
        await admin.execute("SELECT pg_reload_conf()")
        cancel = "SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
        with pytest.raises(Uncertain, match="without waiting for its standbys"):
            for number in itertools.count():  # until the setting has taken effect
                applying = asyncio.create_task(store.apply({}, Swap(b"%d" % number, None, b"1")))
                cancelled = False
                while not applying.done():
                    cancelled |= bool(await admin.fetchval(cancel))
                    await asyncio.wait([applying], timeout=0.05)
                await applying
                assert not cancelled
        await admin.close()
        await store.close()


async def test_a_loop_of_mongodb_calls_can_be_cancelled_at_any_moment():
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
