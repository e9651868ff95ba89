from firebrick.app.features import insight
from firebrick.insight import splitting
from firebrick.insight.history import FLUSH_SECONDS, HOUR
from firebrick.insight.splitting import Move, choose_move
from firebrick.storage.topology import Range, Shard, Topology
from tests.support.cluster import servers_on
from tests.support.engines import storage_url
from tests.support.servers import PATIENCE_SECONDS, wait_until
from tests.support.watched import console_api, name_of, put, watched_server

SHARDS = (Shard("a", ()), Shard("b", ()))
WHOLE = Topology("mongodb", SHARDS, (Range(b"", None, "a"),))


def rates(**by_key):
    return [(key.encode(), rate, 0, 0) for key, rate in by_key.items()]


def test_a_cool_range_stays():
    assert choose_move(WHOLE, rates(c=200, d=200)) is None


def test_a_hot_range_is_halved_by_traffic():
    assert choose_move(WHOLE, rates(c=300, d=100, e=100, f=100, g=200)) == Move(b"e", b"h", "b")


def test_a_hot_key_is_moved_alone_and_then_left_there():
    traffic = rates(c=10, d=5000, e=10)
    assert choose_move(WHOLE, traffic) == Move(b"d", b"e", "b")
    split = (Range(b"", b"d", "a"), Range(b"d", b"e", "b"), Range(b"e", None, "a"))
    assert choose_move(Topology("mongodb", SHARDS, split), traffic) is None


def test_shards_that_are_equally_busy_are_left_alone():
    halves = Topology("mongodb", SHARDS, (Range(b"", b"m", "a"), Range(b"m", None, "b")))
    assert choose_move(halves, rates(c=2000, d=2000, x=2000, y=1900)) is None


def test_mongodb_gives_a_hot_document_its_own_range_for_a_day(monkeypatch):
    monkeypatch.setattr(splitting, "HOT_RATE", 20)
    monkeypatch.setattr(insight, "SPLIT_SECONDS", HOUR)  # the test says when
    with watched_server(storage=(url := storage_url("mongodb"))) as server:
        db, node = server.client(), server.node
        put(db, {f"users/{name}": {"visits": 0} for name in ("ann", "hot", "zed")})
        layout = node.databases.opened[name_of(db)].layout

        def shard_of(name):
            return server.run(node.store.topology()).range_of(layout.document(f"users/{name}")).shard

        def balance():
            server.run(server.recorder.flush())
            server.wait(FLUSH_SECONDS)
            server.run(splitting.balance(node.store, node.databases.system, server.recorder.history, server.second))
            return [span for span in server.api("ranges", db) if span["kept_until"]]

        def read_at(rate):
            names = {"documents": [f"{name_of(db)}/documents/users/hot"]}
            for _ in range(splitting.WINDOW_SECONDS):
                for _ in range(rate):
                    server.http.post(f"/v1/{name_of(db)}/documents:batchGet", json=names).raise_for_status()
                server.wait()

        def two_phases(name):
            write = {"path": f"users/{name}", "fields": '{"visits": 1}'}
            answer = server.http.post("/console/api/explain-write", params={"database": name_of(db)}, json=write)
            return answer.json()["two_phase"]

        read_at(25)
        assert balance() == []  # it may be a burst
        server.wait(-FLUSH_SECONDS)
        read_at(25)
        (split,) = balance()
        assert split["start"] == "Documents: users/hot"
        assert shard_of("ann") == shard_of("zed") != shard_of("hot")
        assert (two_phases("ann"), two_phases("hot")) == (False, True)
        assert db.document("users/hot").get().to_dict() == {"visits": 0}
        picture = server.api("heatmap", db)
        starts = {picture["rows"][boundary["row"]]["first"]: boundary["name"] for boundary in picture["boundaries"]}
        assert starts == {f"users/{name}": shard_of(name) for name in ("ann", "hot", "zed")}

        server.wait(20 * HOUR)
        read_at(12)  # no longer hot, but still in use
        assert balance()
        server.wait(24 * HOUR - 60)
        assert balance()
        assert zones(url) == 1
        server.wait(HOUR)
        assert balance() == []
        assert zones(url) == 0


def test_the_console_draws_shard_lines_and_lists_a_split(browser, monkeypatch):
    monkeypatch.setattr(splitting, "HOT_RATE", 2)
    monkeypatch.setattr(insight, "SPLIT_SECONDS", HOUR)
    with watched_server(storage=storage_url("mongodb")) as server, browser.new_page() as page:
        db, node = server.client(), server.node
        put(db, {f"users/{name}": {} for name in ("ann", "hot", "zed")})
        for _ in range(2 * splitting.WINDOW_SECONDS):
            for _ in range(4):
                db.document("users/hot").get()
            server.wait()
        server.run(server.recorder.flush())
        server.wait(FLUSH_SECONDS)
        server.run(splitting.balance(node.store, node.databases.system, server.recorder.history, server.second))

        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.goto(f"{server.url}/console/#/keys?db={name_of(db)}")
        page.locator(".boundary").first.wait_for()
        above, hot, below = page.locator(".boundary").all_inner_texts()
        assert above == below != hot
        page.get_by_role("link", name="Cluster").click()
        split = page.get_by_role("row", name="Split for load").get_by_role("cell")
        assert (split.nth(0).inner_text(), f"shard {split.nth(1).inner_text()}") == ("Documents: users/hot", hot)


def zones(url):
    """How many ranges MongoDB itself has been told to keep in place."""
    from pymongo import MongoClient

    with MongoClient(url) as client:
        return client.config.tags.count_documents({"ns": {"$regex": f"^{client.get_database().name}\\."}})


def test_servers_pool_their_samples():
    url = storage_url("postgres")
    with servers_on(url, url) as servers:
        first, second = (server.client("pooled") for server in servers)
        first.document("seen/by-first").get()
        second.document("seen/by-second").get()
        second.document("seen/forwarded").set({})
        http = servers[0].rest()
        wait_until(lambda: len(console_api(http, "heatmap", first)["rows"]) == 3, "the other server's samples")
        bill = {line["shape"]: line["requests"] for line in console_api(http, "billing", first)}
        assert bill == {"get seen": 2, "write seen": 1}
