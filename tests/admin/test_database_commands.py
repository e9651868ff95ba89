"""`firebrick databases`, and above all putting one back as it was."""

import asyncio
import json
import random
import threading
from datetime import datetime

import pytest
from click import BadParameter

from firebrick.cli.parameters import Time
from firebrick.database import replay
from firebrick.model import clock
from firebrick.transfer import changes
from tests.support.servers import embedded, wait_until
from tests.support.transfer import admin_client, command, contents, documents, put


@pytest.fixture
def run(server, project):
    return lambda *arguments, **options: command(server, *arguments, "--project", project, **options)


def written_at(server, database, fields_by_path):
    return clock.rfc3339(clock.from_proto(put(server, database, fields_by_path)))


def test_create_update_clone_and_delete(run, server, project, database):
    run("databases", "create", "orders", "--edition", "enterprise", "--delete-protection")
    before = written_at(server, database, {"a/1": {"n": 1}})
    put(server, database, {"a/2": {"n": 2}})
    run("databases", "update", "--point-in-time-recovery")
    run("databases", "clone", "earlier", "--at", before)
    run("databases", "clone", "present")
    assert [list(contents(server, project, each)) for each in ("earlier", "present")] == [["a/1"], ["a/1", "a/2"]]
    rows = {line.split()[0]: line.split()[1:4] for line in run("databases", "list").splitlines()}
    assert (rows["(default)"], rows["orders"]) == (["standard", "on", "off"], ["enterprise", "off", "on"])
    assert "delete protection" in run("databases", "delete", "orders", "--yes", fails=True)
    run("databases", "update", "orders", "--no-delete-protection")
    run("databases", "delete", "orders", input="n\n", fails=True)
    run("databases", "delete", "orders", input="y\n")
    assert "NOT_FOUND" in run("databases", "rewind", "ordres", "--to", before, "--yes", fails=True)
    assert len(json.loads(run("databases", "list", "--json"))) == 3


def test_a_rewind_gives_every_earlier_state_and_can_be_undone(run, server, project, db):
    rng, states = random.Random(1), []
    for step in range(4):
        batch = db.batch()
        for path in rng.sample([f"a/{n}{below}" for n in range(15) for below in ("", "/b/c")], 12):
            batch.delete(db.document(path)) if rng.random() < 0.3 else batch.set(db.document(path), {"step": step})
        batch.commit()
        states.append((batch.commit_time.isoformat(), documents(server, project)))
    heard = []
    watch = db.collection("a").on_snapshot(lambda found, *_: heard.append({each.id for each in found}))
    printed = run("databases", "rewind", "--to", states[1][0], input="y\n")
    assert documents(server, project) == states[1][1]
    wait_until(lambda: heard and heard[-1] == {path[2:] for path in states[1][1] if path.count("/") == 1})
    watch.unsubscribe()
    undo = printed.partition("rewind to ")[2].split()[0]
    for time, state in (states[0], (undo, states[3][1]), states[2]):
        run("databases", "rewind", "--to", time, "--yes")
        assert documents(server, project) == state


def test_a_rewind_in_many_steps_keeps_to_unique_indexes_and_derived_fields(database, project, monkeypatch):
    monkeypatch.setattr(replay, "_ENTRIES_PER_READ", 1)
    cascade = {"delete": "users/{user}/notes/{note}", "with": "users/{user}"}
    with embedded(cascade=(cascade,)) as server:
        db, email = server.client(project), {"field_path": "email", "order": "ASCENDING"}
        index = {"query_scope": "COLLECTION", "fields": [email], "unique": True}
        admin = admin_client(server)
        admin.create_database(
            parent=f"projects/{project}", database_id="shop", database={"database_edition": 2}
        ).result()
        database, db = f"projects/{project}/databases/shop", server.client(project, "shop")
        admin.create_index(parent=f"{database}/collectionGroups/users", index=index).result()
        start = {"users/a": {"email": "a"}, "users/b": {"email": "b"}, "users/c": {"email": "c"}}
        time = written_at(server, database, start | {"users/c/notes/1": {}, "users/new/notes/orphan": {}})
        before = documents(server, project, "shop")
        for user, address in (("a", "x"), ("b", "a"), ("a", "b"), ("new", "n")):
            put(server, database, {f"users/{user}": {"email": address}})
        db.document("users/c").delete()
        command(server, "databases", "rewind", "shop", "--to", time, "--yes", "--project", project)
        with server.rest() as rest:
            rest.get(f"/firebrick/v1/{database}/model?wait=true").raise_for_status()
        assert documents(server, project, "shop") == before


def test_a_rewind_right_after_a_delete_brings_back_all_that_its_cascades_take(database, project):
    cascades = ({"delete": "a/{a}/b/{b}", "with": "a/{a}"}, {"delete": "a/{a}/b/{b}/c/{c}", "with": "a/{a}/b/{b}"})
    with embedded(cascade=cascades) as server, server.rest() as rest:
        time = written_at(
            server, database, {"a/1": {}} | {f"a/1/b/{n}{c}": {} for n in range(400) for c in ("", "/c/1")}
        )
        rest.get(settled := f"/firebrick/v1/{database}/model?wait=true")
        rest.delete(f"/v1/{database}/documents/a/1")
        started = rest.post(f"/firebrick/v1/{database}/rewind", json={"time": time}).json()
        wait_until(lambda: rest.get(f"/v1/{started['operation']}").json().get("done"))
        rest.get(settled)
        assert len(contents(server, project)) == 801


@pytest.mark.parametrize("steps_done", [0, 3])
def test_a_rewind_goes_on_after_a_restart_and_spares_later_writes(database, project, tmp_path, monkeypatch, steps_done):
    commit_all, steps, is_stuck = changes.commit_all, iter(range(steps_done)), threading.Event()

    async def until_stuck(*arguments):
        if next(steps, None) is None:
            is_stuck.set()
            await asyncio.Future()
        await commit_all(*arguments)

    monkeypatch.setattr(replay, "_ENTRIES_PER_READ", 1)
    monkeypatch.setattr(changes, "commit_all", until_stuck)
    with embedded(data=tmp_path) as server, server.rest() as rest:
        time = written_at(server, database, {f"a/{n}": {"n": 0} for n in range(3)})
        before = documents(server, project)
        for n in range(6):
            put(server, database, {f"a/{n}": {"n": 1}, "a/0": {"n": n + 1}})
        started = rest.post(f"/firebrick/v1/{database}/rewind", json={"time": time}).json()
        wait_until(is_stuck.is_set)
        put(server, database, {"orders/meanwhile": {}})
        before["orders/meanwhile"] = documents(server, project)["orders/meanwhile"]
        assert documents(server, project) != before
    monkeypatch.undo()
    with embedded(data=tmp_path) as server, server.rest() as rest:
        wait_until(lambda: rest.get(f"/v1/{started['operation']}").json().get("done"))
        assert documents(server, project) == before


def test_a_time_that_is_not_kept_is_refused(run, server, database):
    put(server, database, {"a/1": {}})
    assert "Point-in-time recovery would" in run("databases", "rewind", "--to", "2020-01-01", "--yes", fails=True)
    assert "in the future" in run("databases", "rewind", "--to", "2999-01-01 09:30", "--yes", fails=True)


def test_times():
    today = datetime.now().replace(hour=9, minute=30, second=0, microsecond=0).astimezone()
    assert [Time()(text) for text in ("9:30", "09:30:00", f"{today:%Y-%m-%d %H:%M}")] == [
        clock.from_datetime(today)
    ] * 3
    assert Time()("1970-01-01T01:00:01+01:00") == clock.SECOND
    with pytest.raises(BadParameter):
        Time()("yesterday")
