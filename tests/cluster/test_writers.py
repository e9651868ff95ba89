"""Followers commit writes themselves, with tickets. Every promise of the write path must hold for those too."""

import asyncio
import contextlib
import itertools
import queue
import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from firebrick.database.head import Head
from firebrick.database.layout import FIRST_DATABASE_ID, Layout
from firebrick.model import codec, protos
from firebrick.storage.engines import open_store
from tests.support import clients
from tests.support.automation import Model, Receiver
from tests.support.cluster import sequencer_of, servers_on
from tests.support.engines import storage_url
from tests.support.servers import PATIENCE_SECONDS, firebrick, wait_until
from tests.support.tickets import increment, ticketed, until_ticketed
from tests.support.transfer import admin_client

ENGINES = ["postgres", pytest.param("mongodb", marks=pytest.mark.long)]
MODEL = """
[[count]]
of = "posts/{post}/comments/{comment}"
into = "posts/{post}"
field = "comments"

[[cascade]]
delete = "posts/{post}/comments/{comment}"
with = "posts/{post}"

[[trigger]]
path = "orders/{id}"
url = "URL"
"""


@pytest.fixture(scope="module", params=ENGINES)
def url(request):
    return storage_url(request.param)


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def servers(url, receiver, tmp_path_factory):
    """The first sequences every database, since the others are outside the primary region."""
    folder = tmp_path_factory.mktemp("writers")
    (folder / "firebrick.toml").write_text(MODEL.replace("URL", receiver.url))
    flags = ["--storage", url, "--primary-region", "east", "--region"]
    with servers_on(*(([*flags, region], {"cwd": folder}) for region in ("east", "west", "west"))) as servers:
        yield servers


@pytest.fixture
def stubs(servers, project, database):
    servers[0].client(project).document("first/write").set({})
    assert sequencer_of(database, servers) is servers[0]
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(server.grpc()) for server in servers]


def setting(database, path, fields, **more):
    write = protos.Write(update={"name": f"{database}/documents/{path}"}, **more)
    codec.encode_fields(fields, write.update.fields)
    return write


def outcome(call, **request):
    try:
        call(**request)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def test_every_way_to_write_takes_a_ticket(servers, stubs, database):
    leader, follower, _ = stubs

    def commit(write):
        return follower.Commit(database=database, writes=[write]).commit_time

    def batch_write(write):
        missing = {"delete": f"{database}/documents/c/none", "current_document": {"exists": True}}
        response = follower.BatchWrite(database=database, writes=[write, missing])
        assert [status.code for status in response.status] == [0, 5]
        return response.write_results[0].update_time

    def stream(write):
        requests = queue.SimpleQueue()
        requests.put(protos.WriteRequest(database=database))
        responses = follower.Write(iter(requests.get, None))
        requests.put(protos.WriteRequest(stream_token=next(responses).stream_token, writes=[write]))
        requests.put(None)
        return next(responses).commit_time

    def update_document(write):
        return follower.UpdateDocument(document=write.update).update_time

    for way in (commit, batch_write, stream, update_document):

        def attempt(n, way=way):
            write = setting(database, f"c/{way.__name__}{n}", {"n": n})
            time = way(write)
            assert leader.GetDocument(name=write.update.name).update_time == time

        until_ticketed(servers[1], attempt)


def test_a_commit_that_fails_or_changes_nothing_sees_the_last_write_through_another_server(servers, stubs, database):
    def create_again(n):
        write = setting(database, f"c/created{n}", {}, current_document={"exists": False})
        assert [outcome(stub.Commit, database=database, writes=[write]) for stub in stubs[::-1]] == [
            "OK",
            "ALREADY_EXISTS",
            "ALREADY_EXISTS",
        ]

    def set_back(n):
        for stub, value in ((stubs[1], 1), (stubs[2], 2), (stubs[1], 1), (stubs[1], 1)):
            stub.Commit(database=database, writes=[write := setting(database, f"c/set{n}", {"n": value})])
            assert stubs[0].GetDocument(name=write.update.name).fields["n"].integer_value == value

    def fail(n):
        write = setting(database, f"c/absent{n}", {}, current_document={"exists": True})
        assert outcome(stubs[1].Commit, database=database, writes=[write]) == "NOT_FOUND"

    for attempt in (fail, set_back, create_again):
        for n in range(1000, 1003):
            attempt(n)
    until_ticketed(servers[1], fail)


def test_increments_through_all_servers_count_once_each(servers, stubs, database):
    def add(n):
        writes = [increment(database, f"c/{n % 7}"), increment(database, f"own/{n}")]
        response = stubs[n % 3].Commit(database=database, writes=writes)
        return n % 7, response.commit_time.ToMicroseconds(), response.write_results[0].transform_results[0]

    until_ticketed(servers[1], lambda n: stubs[1].Commit(database=database, writes=[increment(database, f"warm/{n}")]))
    with ThreadPoolExecutor(6) as threads:
        results = sorted(threads.map(add, range(140)), key=lambda result: result[:2])
    assert [count.integer_value for _, _, count in results] == [*range(1, 21)] * 7


def test_listeners_on_every_server_hear(servers, stubs, project, database):
    shown = {}

    def watch(server):
        def hear(documents, *_):
            shown[server] = {document.id: document.get("n") for document in documents}

        return server.client(project).collection("c").on_snapshot(hear)

    def attempt(n):
        writes = [setting(database, f"c/{name}", {"n": n}) for name in ("always", n)]
        stubs[1].Commit(database=database, writes=[*writes, {"delete": f"{database}/documents/c/{n - 1}"}])
        wait_until(lambda: all(shown[server] == {"always": n, str(n): n} for server in servers), "the listeners")

    with contextlib.ExitStack() as stack:
        for server in servers:
            stack.callback(watch(server).unsubscribe)
        wait_until(lambda: len(shown) == len(servers))
        until_ticketed(servers[1], attempt, times=3)


def test_counts_cascades_and_triggers_follow(servers, stubs, receiver, project, database):
    db, model, numbers = servers[1].client(project), Model(servers[2], project), itertools.count()
    receiver.accepted.clear()
    db.document("posts/p").set({})

    def comment(_):
        batch, n = db.batch(), next(numbers)
        batch.set(db.document(f"posts/p/comments/{n}"), {})
        batch.set(db.document(f"orders/{n}"), {})
        batch.commit()

    until_ticketed(servers[1], comment, times=3)
    count = next(numbers)
    model.settle()
    assert db.document("posts/p").get().get("comments") == count
    heard = sorted(event.headers["ce-document"] for event in receiver.wait_for(count))
    assert heard == sorted(f"orders/{n}" for n in range(count))

    for n in range(5):  # a write that follows its owner's delete must outlive the cascade
        db.document("posts/p").delete()
        servers[2].client(project).document("posts/p/comments/0").set({"n": n}, merge=True)
        db.document("posts/p").set({})
        model.settle()
        assert [each.to_dict() for each in db.collection("posts/p/comments").get()] == [{"n": n}]


def test_a_transaction_keeps_a_writer_out_and_reads_what_it_wrote(servers, stubs, database):
    leader, follower, _ = stubs
    until_ticketed(servers[1], lambda n: follower.Commit(database=database, writes=[increment(database, f"warm/{n}")]))
    name = f"{database}/documents/c/a"

    def read_and_write(_):
        while True:
            transaction = leader.BeginTransaction(database=database).transaction
            found = leader.GetDocument(name=name, transaction=transaction).fields["n"].integer_value
            writes = [setting(database, "c/a", {"n": found + 1})]
            if outcome(leader.Commit, database=database, writes=writes, transaction=transaction) == "OK":
                return

    def add(_):
        follower.Commit(database=database, writes=[increment(database, "c/a")])

    add(0)
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        list(zip(one.map(read_and_write, range(20)), other.map(add, range(20)), strict=True))
    assert leader.GetDocument(name=name).fields["n"].integer_value == 41


def test_a_unique_index_is_built_under_writes_and_then_holds(servers, stubs, url, project):
    request = {"parent": f"projects/{project}", "database_id": "shop", "database": {"database_edition": "ENTERPRISE"}}
    database = admin_client(servers[0]).create_database(request).result().name

    def commit(stub, path, fields):
        return outcome(stub.Commit, database=database, writes=[setting(database, path, fields)])

    def rewrite(n):
        assert commit(stubs[1 + n % 2], f"users/{n % 50}", {"mail": f"{n % 50}-{n}", "age": n}) == "OK"

    until_ticketed(servers[1], rewrite)
    path = f"/v1/{database}/collectionGroups/users/indexes"
    fields = [{"fieldPath": name, "order": "ASCENDING"} for name in ("mail", "age")]
    with servers[2].rest() as rest, ThreadPoolExecutor(4) as threads:
        rewrites = threads.map(rewrite, range(1000, 1200))
        rest.post(path, json={"queryScope": "COLLECTION", "fields": fields, "unique": True}).raise_for_status()
        wait_until(lambda: [index["state"] for index in rest.get(path).json()["indexes"]] == ["READY"])
        list(rewrites)

        def race(n):
            twins = [(stub, f"users/{n}-{at}", {"mail": "twin", "age": n}) for at, stub in enumerate(stubs)]
            assert sorted(threads.map(lambda twin: commit(*twin), twins)) == ["ALREADY_EXISTS"] * 2 + ["OK"]

        until_ticketed(servers[1], race, times=3)
    assert re.search(rf"{re.escape(database)}: .*, ok\n", firebrick("verify", "--storage", url).stdout)


def test_rules_see_the_last_write_to_what_they_look_up(servers, stubs, project, database):
    source = """service cloud.firestore { match /databases/{d}/documents/notes/{id} {
        allow write: if get(/databases/$(d)/documents/doors/front).data.open; } }"""
    with servers[0].rest() as rest:
        body = {"rules": {"files": [{"content": source}]}}
        rest.put(f"/emulator/v1/projects/{project}:securityRules", json=body).raise_for_status()
    with servers[1].grpc(clients.mock_token("ann")) as ann:

        def attempt(n):
            for is_open, expected in ((False, "PERMISSION_DENIED"), (True, "OK")):
                stubs[2].Commit(database=database, writes=[setting(database, "doors/front", {"open": is_open})])
                for note in range(2):
                    write = setting(database, f"notes/{n}-{is_open}-{note}", {})
                    assert outcome(ann.Commit, database=database, writes=[write]) == expected

        until_ticketed(servers[1], attempt, times=3)


def test_a_writer_with_other_derived_fields_gets_no_ticket(servers, stubs, url, project, database):
    flags = ["--storage", url, "--primary-region", "east", "--region", "west"]
    with servers_on((flags, {})) as (stranger,):
        db = stranger.client(project)

        def attempt(n):
            db.document(f"posts/{n}").set({"comments": 99})
            assert db.document(f"posts/{n}").get().get("comments") == 0

        until_ticketed(stranger, attempt, times=3, metric="refused_tickets")
        assert ticketed(stranger) == 0


@pytest.mark.parametrize("engine", ENGINES)
async def test_old_versions_are_trimmed_while_followers_write_and_the_slots_go_when_they_stop(engine):
    url, database = storage_url(engine), "projects/p/databases/d"
    layout, flags = Layout(FIRST_DATABASE_ID), ["--storage", url, "--retention-seconds", "0.2"]
    with servers_on((flags, {}), (flags, {})) as servers, servers[0].grpc() as first, servers[1].grpc() as follower:
        first.Commit(database=database, writes=[setting(database, "c/first", {})])
        store = await open_store(url)

        def rewrite(n):
            follower.Commit(database=database, writes=[setting(database, f"c/{at}", {"n": n}) for at in range(20)])

        async def history():
            return {key async for rows in store.reader().pages(layout.history, layout.indexes) for key, _ in rows}

        try:
            until_ticketed(servers[1], rewrite, times=3)
            ended, numbers = await history(), itertools.count(1000)
            assert ended and (await Head.read(store.reader(), layout)).slots
            async with asyncio.timeout(PATIENCE_SECONDS):
                while ended & await history():
                    rewrite(next(numbers))
                while await history() or (await Head.read(store.reader(), layout)).slots:
                    await asyncio.sleep(0.1)
            assert await store.reader().scan(layout.changelog(0), layout.kept(b""), 1) == ([], False)
            until_ticketed(servers[1], rewrite)
        finally:
            await store.close()
    assert firebrick("verify", "--storage", url).stdout.endswith(", ok\n")
