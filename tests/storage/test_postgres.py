"""What PostgreSQL does beyond the contract."""

import asyncio
import itertools
from urllib.parse import urlsplit

import pytest

from firebrick.cluster.local.engine import LAYOUTS, free_ports
from firebrick.model.errors import SetupError
from firebrick.storage.contract import StorageError, Swap, Uncertain
from firebrick.storage.engines import open_store
from firebrick.storage.topology import Range, Replica, describe
from tests.support.engines import local_engine, storage_url

asyncpg = pytest.importorskip("asyncpg")

FIRST = Swap(b"head", None, b"1")


@pytest.fixture
def url():
    return storage_url("postgres")


@pytest.fixture
async def admin(url):
    """A connection of our own to the same schema."""
    server, _, schema = url.partition("?schema=")
    connection = await asyncpg.connect(server, server_settings={"search_path": schema})
    yield connection
    await connection.close()


async def test_it_is_one_range_with_a_leader(url):
    store = await open_store(url)
    topology = await describe(store)
    assert topology.ranges == (Range(b"", None, "main"),)
    assert topology.shards[0].leader.startswith("127.0.0.1:")
    assert not topology.needs_two_phases([b"a", b"z"])
    with pytest.raises(StorageError, match="one range"):
        await store.isolate(b"a", b"b")
    await store.close()


async def test_a_host_that_went_back_under_the_same_start_time_is_not_read(url):
    """As a standby does after one of its processes has crashed."""
    store = await open_store(url)
    [host] = store.hosts.all
    position = await store.apply({b"a": b"1"}, FIRST)
    earlier = store.reader(position)
    assert await earlier.get(b"a") == b"1"
    lost = host.reached = position + 2**40
    await host.probe()
    for reader in (store.reader(lost, nearest=True), earlier):
        with pytest.raises(StorageError, match="restarted"):
            await reader.get(b"a")
    assert await store.reader(position).get(b"a") == b"1"
    await store.close()


async def test_a_user_needs_only_to_own_the_schema(url, admin):
    name = url.rpartition("=")[2]
    await admin.execute(f"CREATE ROLE {name} LOGIN")
    plain = url.replace("firebrick@", f"{name}@")
    with pytest.raises(SetupError, match="permission denied"):
        await open_store(plain)
    await admin.execute(f"CREATE SCHEMA {name} AUTHORIZATION {name}")
    store = await open_store(plain)
    position = await store.apply({b"a": b"1"}, FIRST)
    assert await store.reader(position, nearest=True).get(b"a") == b"1"
    await store.close()


async def test_a_store_makes_do_with_the_connections_that_it_is_allowed(url, admin):
    name = url.rpartition("=")[2]
    await admin.execute(f"CREATE ROLE {name} LOGIN CONNECTION LIMIT 3; CREATE SCHEMA {name} AUTHORIZATION {name}")
    store = await open_store(url.replace("firebrick@", f"{name}@"))
    await store.apply({}, FIRST)
    keys = [b"slot %02d" % n for n in range(20)]
    await asyncio.gather(*(store.apply({}, Swap(key, None, b"1")) for key in keys))
    counts = await asyncio.gather(*(store.reader().count(b"slot", key, 100) for key in keys))
    assert counts == [(n, None) for n in range(20)]
    await store.close()


async def test_a_commit_that_no_standby_confirmed_is_uncertain():
    """PostgreSQL reports success when a commit's wait for its standbys is cancelled."""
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


async def test_a_url_may_carry_libpq_options(url, admin):
    options = "connect_timeout=10&keepalives_idle=30&channel_binding=prefer&gssencmode=disable&application_name=a+b"
    store = await open_store(f"{url}&{options}")
    await store.apply({b"a": b"1"}, FIRST)
    assert await store.reader().get(b"a") == b"1"
    assert await admin.fetchval("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'a+b'")
    await store.close()


@pytest.mark.parametrize(
    ("rest", "addresses"),
    [
        ("a,b:2,[::1]:3/app", ["a", "b:2", "[::1]:3"]),
        ("a,[::1],b:2/app?port=1", ["a:1", "[::1]:1", "b:2"]),
        ("/app?host=::1,/run/postgresql&port=1,2", ["[::1]:1", "%2Frun%2Fpostgresql:2"]),
        ("%2Frun%2Fpostgresql/app", ["%2Frun%2Fpostgresql"]),
    ],
)
def test_each_way_of_naming_hosts(rest, addresses):
    from firebrick.storage.postgres.url import parse_url

    assert list(parse_url(f"postgresql://ann@{rest}").urls) == addresses


async def test_hosts_given_as_options_are_told_apart(url):
    port, [unused] = urlsplit(url).port, free_ports(1)
    store = await open_store(url.replace(f"127.0.0.1:{port}", "") + f"&host=127.0.0.1,127.0.0.1&port={unused},{port}")
    [shard] = (await store.topology()).shards
    assert shard.replicas == (Replica(f"127.0.0.1:{unused}", "down"), Replica(f"127.0.0.1:{port}", "leader"))
    await store.close()


async def test_a_pooler_that_drops_settings_is_refused_before_anything_is_created(url, admin, monkeypatch):
    connect = asyncpg.connect
    monkeypatch.setattr(asyncpg, "connect", lambda url, server_settings, **options: connect(url, **options))
    with pytest.raises(SetupError, match="not to a pooler"):
        await open_store(url)
    assert await admin.fetchval("SELECT to_regclass('public.entries')") is None


async def test_a_write_behind_a_lock_gives_up_its_connection(url, admin, monkeypatch):
    from firebrick.storage.postgres import hosts

    store = await open_store(url)
    monkeypatch.setitem(hosts._SESSION, "lock_timeout", "200ms")
    async with admin.transaction():
        await admin.execute("LOCK TABLE entries IN EXCLUSIVE MODE")
        with pytest.raises(StorageError, match="lock timeout") as caught:
            await store.apply({}, FIRST)
        assert not isinstance(caught.value, Uncertain)
        assert not await admin.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted")
    await store.apply({}, FIRST)
    await store.close()


async def test_a_store_that_was_restored_on_an_earlier_timeline_is_not_taken_to_be_ahead(url, admin):
    await (await open_store(url)).close()
    await admin.execute("UPDATE timeline SET id = 7")
    store = await open_store(url)
    before = store.hosts.all[0].reached
    assert await store.apply({}, FIRST) > before
    await store.close()


async def test_the_procedure_of_another_release_is_replaced(url, admin):
    await (await open_store(url)).close()
    definition = await admin.fetchval("SELECT pg_get_functiondef('apply'::regproc)")
    await admin.execute(definition.replace("BEGIN", "BEGIN RAISE 'another release';", 1))
    store = await open_store(url)
    await store.apply({b"a": b"1"}, FIRST)
    assert await store.reader().get(b"a") == b"1"
    await store.close()


@pytest.mark.parametrize("is_old", [False, True])
async def test_a_publication_of_all_tables_stops_nothing(url, admin, is_old):
    name = url.rpartition("=")[2]
    await admin.execute(f"CREATE DATABASE {name}")
    url = url.replace("/postgres?", f"/{name}?")
    inside = await asyncpg.connect(url.partition("?")[0])
    await inside.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    if is_old:
        await (await open_store(url)).close()
        await inside.execute(f"ALTER TABLE {name}.timeline REPLICA IDENTITY DEFAULT")
    store = await open_store(url)
    await store.apply({b"a": b"1", b"b": b"2"}, FIRST)
    await store.apply({b"b": None}, Swap(b"head", b"1", b"2"))
    assert await store.reader().get_many([b"a", b"b"]) == [b"1", None]
    await store.close()
    await inside.close()


async def test_our_commits_wait_whatever_the_url_says(url):
    store = await open_store(f"{url}&synchronous_commit=off&options=-c%20synchronous_commit%3Doff")
    answer = await store.hosts.all[0].read(0, "SHOW synchronous_commit", ())
    assert answer.rows[0][0] == "on"
    await store.close()


class Nat:
    """Relays connections, until it silently forgets those that have carried a read or a write."""

    def __init__(self, port):
        self.port, self.used, self.forgotten, self.open = port, set(), set(), set()

    async def relay(self, reader, writer):
        async def pump(source, sink):
            while data := await source.read(1 << 16):
                if b"entries" in data or b"CALL" in data:
                    self.used.add(writer)
                if writer not in self.forgotten:
                    sink.write(data)
            sink.close()

        self.open.add(writer)
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", self.port)
        await asyncio.gather(pump(reader, server_writer), pump(server_reader, writer), return_exceptions=True)
        self.open.remove(writer)


async def test_connections_that_a_nat_has_forgotten_hold_nothing_up(url, monkeypatch):
    from firebrick.storage.postgres import hosts

    nat = Nat(urlsplit(url).port)
    async with await asyncio.start_server(nat.relay, "127.0.0.1", 0) as server:
        store = await open_store(url.replace(f":{nat.port}", f":{server.sockets[0].getsockname()[1]}"))
        await store.apply({b"a": b"1"}, FIRST)
        await asyncio.gather(*(store.reader().count(b"a", b"b", 9) for _ in range(4)))  # on four connections
        nat.forgotten |= nat.used
        monkeypatch.setattr(hosts, "READ_TIMEOUTS_SECONDS", (0.2, 60))
        assert await store.reader().get(b"a") == b"1"
        await store.apply({}, Swap(b"head", b"1", b"2"))

        monkeypatch.setattr(hosts, "IDLE_SECONDS", 0)
        while nat.used & nat.open:
            await asyncio.sleep(0.05)
        await store.close()
        while nat.open:
            await asyncio.sleep(0.01)
