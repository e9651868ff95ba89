"""Usage by day, storage and slow queries."""

import asyncio
import json

import pytest
from google.cloud.firestore import FieldFilter

from firebrick.insight import daily, slow_queries
from firebrick.insight.history import DAY
from firebrick.model.errors import DeadlineExceeded
from firebrick.query import Execution
from firebrick.storage.contract import Uncertain
from tests.support.cluster import servers_on
from tests.support.engines import storage_url
from tests.support.production import DATABASE
from tests.support.servers import wait_until
from tests.support.watched import console_api, name_of, put, watched_server
from tests.support.workers import machine


@pytest.fixture(scope="module")
def server():
    with watched_server() as server:
        yield server


def counts(usage):
    return [(day["reads"], day["writes"], day["deletes"]) for day in usage["days"]]


def test_days_are_exact_and_outlast_a_restart_and_a_clear(tmp_path, project):
    with watched_server(data=tmp_path) as server:
        server.wait(-2 * DAY)
        put(db := server.client(project), {f"a/{n}": {"n": n} for n in range(300)})
        server.wait(2 * DAY)
        assert len(db.collection("a").get()) == 300
    with watched_server(data=tmp_path) as server:
        (db := server.client(project)).document("a/0").delete()
        db.document("a/1").get()
        server.http.delete(f"/emulator/v1/{name_of(db)}/documents").raise_for_status()
        server.run(server.recorder.history.trim(server.second))
        assert counts(server.api("usage", db, days=3)) == [(0, 300, 0), (0, 0, 0), (301, 0, 1)]


@pytest.mark.parametrize("is_applied", [False, True])
def test_a_failure_to_store_them_neither_loses_nor_doubles_counts(server, db, monkeypatch, is_applied):
    write = server.recorder.history.write

    async def failing(rows):
        if is_applied:
            await write(rows)
        if any(key.startswith(b"\x00u") for key in rows):
            raise Uncertain("no answer")
        return True

    db.document("a/b").set({})
    with monkeypatch.context() as patch:
        patch.setattr(server.recorder.history, "write", failing)
        server.run(server.recorder.flush())
    db.document("a/c").set({})
    assert counts(server.api("usage", db, days=1)) == [(0, 2, 0)]


def test_no_count_is_lost_when_whoever_asked_for_them_leaves(server, db, monkeypatch):
    add = server.recorder.history.add

    async def ask_and_leave():
        async def interrupted(records):
            asking.cancel()
            await asyncio.sleep(0)
            await add(records)

        with monkeypatch.context() as patch:
            patch.setattr(server.recorder.history, "add", interrupted)
            await asyncio.wait([asking := asyncio.create_task(server.recorder.flush())])

    db.document("a/b").set({})
    server.run(ask_and_leave())
    assert [(line["shape"], line["writes"]) for line in server.api("billing", db)] == [("write a", 1)]


def test_storage_is_measured_once_a_day_or_when_asked(server, db):
    def measured(days=2):
        return wait_until(lambda: not (usage := server.api("usage", db, days=days))["measuring"] and usage)

    server.wait(DAY - server.second % DAY)
    put(db, {"a/1": {"text": "x" * 50_000}, "a/2": {}, "a/1/b/1": {}})
    stored = measured()["stored"]
    assert [(each["pattern"], each["documents"]) for each in stored["collections"]] == [("a", 2), ("a/*/b", 1)]
    assert 50_000 < stored["document_bytes"] < 51_000
    assert stored["index_bytes"] > stored["history_bytes"] == 0

    db.document("a/1").delete()
    assert measured()["stored"] == stored
    server.http.post("/console/api/measure-storage", params={"database": name_of(db)}, json={}).raise_for_status()
    assert measured()["stored"]["history_bytes"] > 50_000
    db.document("a/2").delete()
    server.wait(30)
    assert measured()["stored"]["documents"] == 1
    db.document("a/1/b/1").delete()
    server.wait(DAY)
    assert [day["stored"]["documents"] for day in measured()["days"]] == [1, 0]


def test_old_days_expire_though_nobody_looks_at_their_database_again(project):
    async def rows_left(days):
        await server.recorder.daily.trim(server.second + days * DAY)
        return len((await server.node.store.reader().scan(b"\x00u", b"\x00v", 10))[0])

    with watched_server() as server:
        (db := server.client(project)).document("a/b").set({})
        wait_until(lambda: not server.api("usage", db)["measuring"])
        assert [server.run(rows_left(days)) for days in (daily.DAYS_KEPT - 1, daily.DAYS_KEPT)] == [3, 0]


def test_slow_queries_are_kept_by_shape_and_without_values(server, db, monkeypatch):
    put(db, {f"users/hidden-id/notes/{n}": {"word": "hidden-value"} for n in range(5)})
    query = db.collection("users/hidden-id/notes").where(filter=FieldFilter("word", "==", "hidden-value"))
    monkeypatch.setattr(slow_queries, "SLOW_SECONDS", 60)
    query.get()
    assert server.api("slow-queries", db)["queries"] == []

    async def too_long(_):
        raise DeadlineExceeded("The query took too long.")

    monkeypatch.setattr(slow_queries, "SLOW_SECONDS", 0)
    query.get(), query.get()
    monkeypatch.setattr(Execution, "count", too_long)
    with pytest.raises(Exception, match="too long"):
        query.count().get(retry=None)
    (slow,) = server.api("slow-queries", db)["queries"]
    assert slow["shape"] == "users/*/notes where word == ?"
    assert (slow["runs"], slow["unfinished"], slow["results"]) == (3, 1, 10)
    assert slow["indexes"] == ["(word ASC, __name__ ASC)"]
    assert "hidden" not in json.dumps(slow)


def test_any_server_of_a_cluster_tells_of_all(project, database):
    url = storage_url("postgres")
    with servers_on(url, url) as servers:
        for at, each in enumerate(servers):
            each.client(project).document(f"a/{at}").set({})
            each.client(project).document("a/0").get()
        rules = "service cloud.firestore { match /databases/{d}/documents/a/{b} { allow update; } }"
        for each in servers:
            db, http = each.client(project), each.rest()
            usage = wait_until(lambda: (found := console_api(http, "usage", db, days=2))["stored"] and found)  # noqa: B023
            assert [sum(column) for column in zip(*counts(usage), strict=True)] == [2, 2, 0]
            assert usage["stored"]["documents"] == 2
            trial = {"method": "set", "path": "a/1", "rules": rules}
            assert http.post("/console/api/try-rules", params={"database": database}, json=trial).json()["allowed"]


@pytest.mark.long
def test_any_worker_tells_of_all(tmp_path):
    with machine(tmp_path, workers=2) as server:
        connections = [server.rest() for _ in range(4)]
        for at, http in enumerate(connections):
            http.patch(f"/v1/{DATABASE}/documents/a/{at}", json={}).raise_for_status()
        for http in connections:
            http.params = {"database": DATABASE}
            usage = wait_until(lambda: (found := http.get("/console/api/usage").json())["stored"] and found)  # noqa: B023
            assert (sum(day["writes"] for day in usage["days"]), usage["stored"]["documents"]) == (4, 4)
            trial = {"method": "delete", "path": "users/ann", "user": "ann"}
            assert http.post("/console/api/try-rules", json=trial).json()["allowed"]
            assert [key["id"] for key in http.get("/console/api/keys").json()] == [server.key.id]
