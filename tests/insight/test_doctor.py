"""Every kind of finding: a workload that plants the fault, and a healthy twin that raises nothing."""

import contextlib
import json
import queue
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.api_core.exceptions import FailedPrecondition
from google.cloud import firestore
from google.cloud.firestore import FieldFilter
from google.cloud.firestore_v1.bulk_batch import BulkWriteBatch
from google.cloud.firestore_v1.pipeline_expressions import Field

from firebrick.database import index_file, indexes
from firebrick.database.config import IndexField, IndexSpec, Override
from firebrick.insight import doctor
from tests.support.clients import mock_token
from tests.support.servers import PATIENCE_SECONDS, wait_until
from tests.support.watched import name_of, put, watched_server


def scattered():
    return random.randbytes(16).hex()


def sequential_ids(db, server, faulty):
    for second in range(10):
        numbers = range(60 * second, 60 * second + 60)
        put(db, {f"customers/{f'customer{n}' if faulty else scattered()}": {"a": True} for n in numbers})
        server.wait()
    return "customers"


def sequential_index(db, server, faulty):
    for second in range(10):
        numbers = range(60 * second, 60 * second + 60)
        put(db, {f"events/{scattered()}": {"at": n if faulty else random.random()} for n in numbers})
        server.wait()
    return "events"


def hot_document(db, server, faulty):
    for write in range(24):
        db.document("counters/all" if faulty else f"counters/all/shards/{write % 6}").set({"n": write})
        server.wait(write % 3 == 2)
    return "counters/all"


def read(db, server, documents):
    """One second's reads."""
    names = [f"{name_of(db)}/documents/items/{scattered()}" for _ in range(documents)]
    server.http.post(f"/v1/{name_of(db)}/documents:batchGet", json={"documents": names}).raise_for_status()
    server.wait()


def fast_ramp(db, server, faulty):
    for rate in (450, 1300) if faulty else (450, 600, 800):
        for _ in range(10):
            read(db, server, rate)
        server.wait(300)
    return "items"


def large_document(db, server, faulty):
    put(db, {f"files/{scattered()}": {"text": "small"} for _ in range(50)})
    db.document("files/big").set({"name": "big", "text": "x" * (900_000 if faulty else 90_000)})
    return "files/big"


def growing_array(db, server, faulty):
    room = db.document("rooms/lobby")
    for step in range(12):
        messages = [f"message {step} {n}" for n in range(10)]
        room.set({"messages": firestore.ArrayUnion(messages) if faulty else messages}, merge=True)
        server.wait(10)
    return "rooms/lobby"


def deep_nesting(db, server, faulty):
    db.document("orgs/a/teams/b/projects/c" + "/tasks/d" * faulty).set({"done": False})
    return "orgs/*/teams/*/projects/*/tasks"


def index_fanout(db, server, faulty):
    db.document("products/p").set({"name": "p", "words": [f"word{n}" for n in range(300)]})
    db.collection("products").where(filter=FieldFilter("name", "==", "p")).get()
    if not faulty:
        db.collection("products").where(filter=FieldFilter("words", "array_contains", "word1")).get()
    return "products"


def missing_index(db, server, faulty):
    query = db.collection("posts").where(filter=FieldFilter("author", "==", "ann"))
    (query.order_by("date") if faulty else query.where(filter=FieldFilter("draft", "==", False))).get()
    return "posts"


def large_transaction(db, server, faulty):
    writer = db.batch() if faulty else BulkWriteBatch(db)
    for _ in range(600):
        writer.set(db.collection("rows").document(), {"a": True})
    writer.commit()
    return "rows"


def contention(db, server, faulty):
    for _ in range(6):  # as two web clients do it: both read, and each writes if nothing has changed
        seats = [db.document("seats/1a"), db.document("seats/1a" if faulty else "seats/1b")]
        put(db, {seat.path: {"holder": scattered()} for seat in seats})
        for seen in [seat.get() for seat in seats]:
            with contextlib.suppress(FailedPrecondition):
                seen.reference.update({"holder": scattered()}, db.write_option(last_update_time=seen.update_time))
        server.wait(20)
    return "seats/1a"


def repeated_lookups(db, server, faulty):
    authors = [scattered() for _ in range(6)]
    put(db, {f"users/{author}": {"name": "someone"} for author in authors})
    put(db, {f"posts/{scattered()}": {"author": authors[n % 6], "authorName": "someone"} for n in range(12)})
    for _ in range(3):
        posts = db.collection("posts").limit(10).get()
        for post in posts if faulty else posts[:1]:
            db.collection("users").document(post.get("author")).get()
        server.wait(5)
    return "posts"


WORKLOADS = [
    sequential_ids, sequential_index, hot_document, fast_ramp, large_document, growing_array, deep_nesting,
    index_fanout, missing_index, large_transaction, contention, repeated_lookups,
]  # fmt: skip


def findings(server, db):
    return server.api("doctor", db, minutes=30)["findings"]


def kinds(server, db):
    return [finding["kind"] for finding in findings(server, db)]


def test_every_check_has_a_workload():
    assert {check.__name__ for check in doctor.CHECKS} == {workload.__name__ for workload in WORKLOADS}


@pytest.mark.parametrize("workload", WORKLOADS)
def test_a_planted_fault_is_found(watched, db, workload):
    path = workload(db, watched, faulty=True)
    (finding,) = findings(watched, db)
    assert (finding["kind"], finding["path"]) == (workload.__name__.replace("_", "-"), path)
    assert finding["evidence"]
    assert finding["fix"]
    assert finding["hurts"] in ("firebrick", "hosted", "both")


@pytest.mark.parametrize("workload", WORKLOADS)
def test_its_healthy_twin_raises_nothing(watched, db, workload):
    workload(db, watched, faulty=False)
    assert findings(watched, db) == []


@pytest.mark.parametrize("workload", [sequential_index, index_fanout, missing_index])
def test_declaring_the_suggested_json_ends_the_finding(watched, db, workload, tmp_path):
    workload(db, watched, faulty=True)
    (finding,) = findings(watched, db)
    (file := tmp_path / "firestore.indexes.json").write_text(json.dumps(finding["index_json"]))
    watched.run(indexes.declare(watched.node.databases.opened[name_of(db)], *index_file.read(file)))
    assert findings(watched, db) == []


def test_a_wide_document_is_exempted_whole_but_for_its_queried_fields(watched, db):
    db.document("readings/r").set({"sensor": "s", **{f"channel{n}": n for n in range(200)}})
    db.collection("readings").order_by("sensor").get()
    (finding,) = findings(watched, db)
    overrides = finding["index_json"]["fieldOverrides"]
    assert [(each["fieldPath"], len(each["indexes"])) for each in overrides] == [("*", 0), ("sensor", 3)]


def test_timestamps_are_harmless_at_a_low_rate_or_across_subcollections(watched, db):
    for second in range(25):
        put(db, {f"slow/{scattered()}": {"at": 20 * second + n} for n in range(20)})
        watched.wait()
    for second in range(2):
        put(db, {f"users/{n % 100}/log/{scattered()}": {"at": 400 * second + n} for n in range(400)})
        watched.wait()
    assert findings(watched, db) == []


def test_the_documented_number_of_sequential_ids_is_enough(watched, db):
    for start in range(0, 200, 20):
        put(db, {f"invoices/{n}": {} for n in range(start, start + 20)})
        watched.wait()
    assert kinds(watched, db) == ["sequential-ids"]


@pytest.mark.parametrize("seconds", [1, 4])
def test_seeding_a_collection_once_raises_nothing(watched, db, seconds):
    for start in range(0, 400, size := 400 // seconds):
        put(db, {f"products/p{n:03}": {"price": n, "name": f"p{n:03}"} for n in range(start, start + size)})
        watched.wait()
    assert findings(watched, db) == []


def test_the_json_for_a_queried_timestamp_serves_the_sharded_query(tmp_path):
    with watched_server(ephemeral=True, index_mode="enforce") as server:
        events = (db := server.client()).collection("events")
        events.order_by("at").get()
        put(db, {f"events/{scattered()}": {"at": n, "shard": random.randrange(10)} for n in range(1200)})
        (finding,) = findings(server, db)
        (file := tmp_path / "firestore.indexes.json").write_text(json.dumps(finding["index_json"]))
        server.run(indexes.declare(server.node.databases.opened[name_of(db)], *index_file.read(file)))
        sharded = events.where(filter=FieldFilter("shard", "in", list(range(10))))
        for direction, first in (("ASCENDING", 0), ("DESCENDING", 1199)):
            assert sharded.order_by("at", direction=direction).limit(1).get()[0].get("at") == first
        assert findings(server, db) == []


def test_counters_and_statuses_rise_but_are_not_sequential(watched, db):
    users = [f"users/{scattered()}" for _ in range(300)]
    for user_fields in (lambda: {"visits": 0, "seen": False}, lambda: {"visits": random.randint(1, 3), "seen": True}):
        for start in range(0, len(users), 100):
            put(db, {user: user_fields() for user in users[start : start + 100]})
            watched.wait()
    assert findings(watched, db) == []


def test_server_timestamps_in_batches_are_sequential(watched, db):
    put(db, {f"events/{scattered()}": {"at": firestore.SERVER_TIMESTAMP, "kind": "click"} for _ in range(2000)})
    assert [(each["kind"], each["evidence"]["field"]) for each in findings(watched, db)] == [("sequential-index", "at")]


def test_a_composite_index_is_sequential_until_a_shard_leads_it(watched, db):
    db.document("events/first").get()
    at, shard = IndexField(("at",), "desc"), IndexField(("shard",), "asc")
    specs = [IndexSpec.of("events", False, fields) for fields in ([at, shard], [shard, at])]
    database = watched.node.databases.opened[name_of(db)]
    watched.run(indexes.declare(database, specs, [Override("events", ("at",), frozenset())]))
    put(db, {f"events/{scattered()}": {"at": n, "shard": random.randrange(10)} for n in range(1000)})
    (finding,) = findings(watched, db)
    assert finding["fix"].startswith("This index begins with at.")


@pytest.mark.parametrize("target", ["users/{author[id]}", "posts/{id}/private/stats"])
def test_repeated_lookups_by_a_nested_id_or_below_each_result(watched, db, target):
    put(db, {f"posts/{scattered()}": {"author": {"id": scattered()}} for _ in range(25)})
    for post in db.collection("posts").get():
        db.document(target.format(id=post.id, **post.to_dict())).get()
    assert kinds(watched, db) == ["repeated-lookups"]


@pytest.mark.parametrize("element", [int, float])
def test_a_short_array_that_only_grows_is_found(watched, db, element):
    for step in range(5):
        added = [element(12 * step + n) for n in range(12)]
        db.document("sensors/s").set({"readings": firestore.ArrayUnion(added)}, merge=True)
        watched.wait(2)
    assert kinds(watched, db) == ["growing-array"]


@pytest.mark.parametrize(
    ("writes_by_second", "hot"),
    [([5, 5, 5], True), ([2, 2, 2, 2], True), ([1] * 12, False), ([1, 2, 0, 2, 1, 1], False), ([10, 10], False)],
)
def test_a_few_seconds_make_a_document_hot_but_one_burst_does_not(watched, db, writes_by_second, hot):
    for writes in writes_by_second:
        for _ in range(writes):
            db.document("status/now").set({"online": True})  # changing nothing is no excuse
        watched.wait()
    assert kinds(watched, db) == ["hot-document"] * hot


def test_a_surge_of_a_few_seconds_is_a_fast_ramp(watched, db):
    for _ in range(3):
        read(db, watched, 1500)
    assert kinds(watched, db) == ["fast-ramp"]


def test_each_field_has_an_entry_for_each_direction(watched, db):
    db.document("products/p").set({"attributes": {f"a{n}": n for n in range(100)}})
    (finding,) = findings(watched, db)
    assert (finding["evidence"]["fields"], finding["evidence"]["unused_entries"]) == ("attributes", 202)


def test_other_queries_in_the_same_second_do_not_hide_repeated_lookups(watched, db):
    put(db, {f"posts/{scattered()}": {"author": scattered()} for _ in range(40)})
    for _ in range(5):
        db.collection("posts").order_by("author").select([]).get()
    for post in db.collection("posts").get():
        db.document("users", post.get("author")).get()
    assert kinds(watched, db) == ["repeated-lookups"]


def test_a_pipeline_uses_fields_but_needs_no_index(watched, db):
    index_fanout(db, watched, faulty=True)
    words = Field.of("words").array_contains("word1")
    assert len(db.pipeline().collection("products").where(words).sort(Field.of("name").ascending()).execute()) == 1
    assert findings(watched, db) == []


def test_aborted_transactions_are_contention(watched, db):
    seat = db.document("seats/1a")
    seat.set({"n": 0})
    for _ in range(5):
        older, younger = db.transaction(), db.transaction()
        for transaction in (older, younger):
            transaction._begin()
            transaction.update(seat, {"n": seat.get(transaction=transaction).get("n") + 1})
        older._commit()
        with pytest.raises(Exception, match="contention"):
            younger._commit()
        watched.wait(20)
    assert [(each["kind"], each["evidence"]) for each in findings(watched, db)] == [
        ("contention", {"failed_commits": 5})
    ]


def test_transactions_that_queue_instead_of_failing_are_contention(watched, db):
    seat = db.document("seats/1a")
    together = threading.Barrier(4, timeout=PATIENCE_SECONDS)

    def book(_):
        @firestore.transactional
        def attempt(transaction):
            taken = seat.get(transaction=transaction).exists
            if transaction.id == first_attempt.setdefault("id", transaction.id):
                together.wait()
            transaction.set(seat, {"holder": scattered(), "taken": taken})

        first_attempt = {}
        attempt(db.transaction(max_attempts=20))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(book, range(4)))
    (finding,) = findings(watched, db)
    assert (finding["kind"], finding["evidence"]) == ("contention", {"failed_commits": 3, "queued_commits": 3})


def test_a_large_transaction_need_not_read(watched, db):
    @firestore.transactional
    def fill(transaction):
        for _ in range(300):
            transaction.set(db.collection("rows").document(), {"a": True})

    fill(db.transaction())
    assert kinds(watched, db) == ["large-transaction"]


def test_a_refused_query_hurts_here_too():
    with watched_server(ephemeral=True, index_mode="enforce") as server:
        db = server.client()
        with pytest.raises(FailedPrecondition, match=f"http://{server.address}/console/#/indexes"):
            missing_index(db, server, faulty=True)
        (finding,) = findings(server, db)
    assert (finding["hurts"], finding["evidence"]["query"]) == ("both", "posts where author == ? order by date")


def test_faults_in_stored_data_are_found_without_traffic_and_end_with_it(watched, db):
    large_document(db, watched, faulty=True)
    db.document("rooms/lobby").set({"ids": [n % 3 for n in range(2000)], "embedding": [0.5] * 2000})
    watched.wait(3 * 3600)
    assert [each["path"] for each in findings(watched, db)] == ["files/big", "rooms/lobby"]
    db.document("files/big").delete()
    assert kinds(watched, db) == ["growing-array"]


def test_clearing_a_database_clears_its_traffic(watched, db):
    hot_document(db, watched, faulty=True)
    watched.http.delete(f"/emulator/v1/{name_of(db)}/documents").raise_for_status()
    assert findings(watched, db) == []


def bill(server, db):
    """Requests, reads, writes and deletes, by shape."""
    return {line.pop("shape"): tuple(line.values()) for line in server.api("billing", db)}


def test_the_bill_is_by_shape_and_follows_firestores_rules(watched, db):
    put(db, {f"users/ann/posts/p{n}": {"likes": n} for n in range(20)})
    posts = db.collection("users/ann/posts")
    for least in (5, 18, 99):  # 10, 2 and no results; an empty result costs one read
        posts.where(filter=FieldFilter("likes", ">=", least)).limit(10).get()
    posts.offset(15).get()
    posts.count().get()
    list(db.get_all([posts.document("p1"), posts.document("absent")]))
    posts.document("p1").delete()
    assert bill(watched, db) == {
        "write users/*/posts": (1, 0, 20, 0),
        "query users/*/posts offset ?": (1, 20, 0, 0),
        "query users/*/posts where likes >= ? limit ?": (3, 13, 0, 0),
        "get users/*/posts": (1, 2, 0, 0),
        "aggregate users/*/posts": (1, 1, 0, 0),
        "delete users/*/posts": (1, 0, 0, 1),
    }


def test_the_bill_is_exact_far_past_the_samplers_allowance(watched, db):
    put(db, {f"a/{n}": {} for n in range(1000)})
    for n in range(5):
        db.document("b", str(n), "a", "x").set({})
    for _ in range(200):
        db.collection("a").limit(1).get()
    db.collection("a").get()
    read(db, watched, 3000)
    refused = BulkWriteBatch(db)
    refused.create(db.document("a/1"), {})
    refused.commit()
    assert bill(watched, db) == {
        "write a": (5, 0, 1000, 0),
        "write b/*/a": (5, 0, 5, 0),
        "query a limit ?": (200, 200, 0, 0),
        "query a": (1, 1000, 0, 0),
        "get items": (1, 3000, 0, 0),
    }


def test_the_bills_total_is_exact_however_many_shapes_there_are(watched, db):
    for second in range(2):
        names = [f"{name_of(db)}/documents/c{second}-{n}/d" for n in range(2500)]
        watched.http.post(f"/v1/{name_of(db)}/documents:batchGet", json={"documents": names}).raise_for_status()
        watched.wait()
    lines = watched.api("billing", db)
    assert (sum(line["reads"] for line in lines), lines[0]["shape"]) == (5000, "get (all others)")


def test_listeners_and_the_look_ups_of_rules_are_billed(watched, db):
    def reads():
        return {line["shape"]: line["reads"] for line in watched.api("billing", db) if line["reads"]}

    snapshots = queue.Queue()
    listeners = [db.collection("posts").on_snapshot(lambda *_: snapshots.put(None)) for _ in range(2)]
    snapshots.get(), snapshots.get()
    db.document("posts/p").set({})
    wait_until(lambda: reads() == {"query posts": 2, "listen posts": 2})
    for listener in listeners:
        listener.unsubscribe()

    rules = """service cloud.firestore { match /databases/{d}/documents/posts/{p} {
        allow get: if exists(/databases/$(d)/documents/admins/$(request.auth.uid)); } }"""
    files = {"rules": {"files": [{"content": rules}]}}
    watched.http.put(f"/emulator/v1/projects/{db.project}:securityRules", json=files).raise_for_status()
    assert watched.rest(mock_token("ann")).get(f"/v1/{name_of(db)}/documents/posts/p").status_code == 403
    assert reads()["rules get admins"] == 1
