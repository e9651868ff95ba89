import time
from concurrent.futures import ThreadPoolExecutor, TimeoutError
from random import Random

import grpc
import pytest
from google.cloud import firestore

from firebrick.model import clock, codec
from tests.api.helpers import fails, fill, update
from tests.support import history

OPTIMISTIC = {"read_write": {"concurrency_mode": "OPTIMISTIC"}}


class Session:
    """One transaction over bare gRPC."""

    def __init__(self, stub, database, options=None):
        self.stub, self.database = stub, database
        self.id = stub.BeginTransaction(database=database, options=options).transaction

    def get(self, path, **options):
        names = [f"{self.database}/documents/{path}"]
        (response,) = self.stub.BatchGetDocuments(
            database=self.database, documents=names, transaction=self.id, **options
        )
        self.read_time = clock.from_proto(response.read_time)
        return codec.decode_fields(response.found.fields)

    def query(self, **query):
        query = {"from_": [{"collection_id": "c"}], **query}
        responses = self.stub.RunQuery(parent=f"{self.database}/documents", structured_query=query, transaction=self.id)
        return {
            r.document.name.rpartition("/")[2]: codec.decode_fields(r.document.fields)
            for r in responses
            if r.document.name
        }

    def commit(self, documents, **options):
        writes = [update(self.database, path, fields) for path, fields in documents.items()]
        response = self.stub.Commit(database=self.database, writes=writes, transaction=self.id, **options)
        return clock.from_proto(response.commit_time)

    def rollback(self):
        self.stub.Rollback(database=self.database, transaction=self.id)


@pytest.fixture
def begin(stub, database):
    return lambda options=None: Session(stub, database, options)


@pytest.fixture
def pool():
    with ThreadPoolExecutor(32) as pool:
        yield pool


def blocked(future):
    with pytest.raises(TimeoutError):
        future.result(0.2)
    return future


def test_32_clients_increment_one_document_with_the_default_attempts(server, project, db, pool):
    db.document("c/counter").set({"n": 0})

    @firestore.transactional
    def increment(transaction, reference):
        transaction.update(reference, {"n": reference.get(transaction=transaction).get("n") + 1})

    def work(_):
        client = server.client(project)
        for _ in range(5):
            increment(client.transaction(), client.document("c/counter"))

    list(pool.map(work, range(32)))
    assert db.document("c/counter").get().get("n") == 160


def test_a_lock_holds_back_writers_but_not_readers(begin, db, pool):
    transaction = begin()
    assert transaction.get("c/d") == {}
    writer = blocked(pool.submit(db.document("c/d").set, {"by": "writer"}))
    assert not db.document("c/d").get().exists
    transaction.commit({"c/d": {"by": "transaction"}})
    writer.result()
    assert db.document("c/d").get().get("by") == "writer"


def test_the_older_wounds_and_the_younger_learns_it_only_at_commit(begin, db):
    fill(db, {"c/a": {"n": 1}, "c/b": {"n": 1}})
    older, younger = begin(), begin()
    assert younger.get("c/a") == older.get("c/a") == {"n": 1}
    older.commit({"c/a": {"n": 2}, "c/b": {"n": 2}})
    assert younger.get("c/b") == {"n": 1}
    assert younger.query() == {"a": {"n": 1}, "b": {"n": 1}}
    with fails("ABORTED", "contention"):
        younger.commit({"c/other": {}})


def test_a_retry_keeps_its_place(begin):
    first, later = begin(), begin()
    first.rollback()
    later.get("c/d")
    begin({"read_write": {"retry_transaction": first.id}}).commit({"c/d": {}})
    with fails("ABORTED"):
        later.commit({"c/d": {}})


def test_a_query_locks_its_range_up_to_its_limit(begin, db, pool):
    fill(db, {"c/a": {"n": 1}, "c/b": {"n": 5}})
    transaction = begin()
    assert list(transaction.query(order_by=[{"field": {"field_path": "n"}}], limit={"value": 1})) == ["a"]
    fill(db, {"c/beyond": {"n": 3}, "c/unordered": {}, "other/a": {"n": 0}})
    phantom = blocked(pool.submit(db.document("c/phantom").set, {"n": 0}))
    transaction.rollback()
    phantom.result()


def test_optimistic_transactions_block_nobody_and_abort_on_conflict(begin, db):
    reader, querier, bystander = begin(OPTIMISTIC), begin(OPTIMISTIC), begin(OPTIMISTIC)
    reader.get("c/d"), querier.query(), bystander.get("c/other")
    db.document("c/d").set({})
    for loser in (reader, querier):
        with fails("ABORTED"):
            loser.commit({"x/y": {}})
    bystander.commit({"x/y": {}})


def test_read_only_transactions_keep_one_snapshot(begin, db):
    db.document("c/d").set({"n": 1})
    transaction = begin({"read_only": {}})
    assert transaction.get("c/d") == {"n": 1}
    db.document("c/d").set({"n": 2})
    assert transaction.query() == {"d": {"n": 1}}
    with fails("INVALID_ARGUMENT", "read-only"):
        transaction.commit({"c/d": {}})


def test_a_finished_transaction_is_gone(begin):
    transaction = begin()
    transaction.commit({})
    with fails("INVALID_ARGUMENT", "transaction has expired"):
        transaction.get("c/d")
    transaction.rollback()


def test_a_commit_that_passes_its_deadline_frees_its_locks(begin, db):
    holder, waiter = begin(), begin()
    holder.get("c/held"), waiter.get("c/mine")
    with fails("DEADLINE_EXCEEDED"):
        waiter.commit({"c/held": {}}, timeout=0.2)
    db.document("c/mine").set({}, timeout=15)
    holder.commit({})
    assert not db.document("c/held").get().exists


@pytest.mark.parametrize("seed", range(2))
def test_concurrent_histories_are_serializable(begin, db, stub, database, pool, seed):
    keys, attempts = list("abcde"), []
    fill(db, {f"c/{key}": {"list": []} for key in keys})

    def work(client):
        random, retry = Random(seed * 100 + client), b""
        for number in range(25):
            attempt = history.Attempt(f"{client}.{number}", time.monotonic(), {}, [])
            attempts.append(attempt)
            kind = random.choice(["locking", "locking", "optimistic", "read-only", "blind"])
            try:
                if kind == "blind":
                    attempt.appends = random.sample(keys, 2)
                    append = {
                        "field_path": "list",
                        "append_missing_elements": {"values": [codec.encode(attempt.element)]},
                    }
                    writes = [
                        update(database, f"c/{k}", {}, update_mask={}, update_transforms=[append])
                        for k in attempt.appends
                    ]
                    attempt.time = clock.from_proto(stub.Commit(database=database, writes=writes).commit_time)
                else:
                    options = {"locking": {"read_write": {"retry_transaction": retry}}, "optimistic": OPTIMISTIC}
                    session = begin(options.get(kind, {"read_only": {}}))
                    read = (
                        session.query()
                        if random.random() < 0.2
                        else {k: session.get(f"c/{k}") for k in random.sample(keys, 3)}
                    )
                    attempt.reads = {key: fields["list"] for key, fields in read.items()}
                    attempt.appends = [] if kind == "read-only" else random.sample(sorted(read), random.randint(1, 2))
                    retry = session.id if kind == "locking" else retry
                    attempt.time = session.commit(
                        {f"c/{k}": {"list": [*attempt.reads[k], attempt.element]} for k in attempt.appends}
                    )
                    retry = b""
                attempt.outcome, attempt.ended = "committed", time.monotonic()
            except grpc.RpcError as error:
                assert error.code() == grpc.StatusCode.ABORTED
                attempt.outcome = "failed"

    list(pool.map(work, range(12)))
    history.check(attempts, {snapshot.id: snapshot.get("list") for snapshot in db.collection("c").stream()})
    assert {attempt.outcome for attempt in attempts} == {"committed", "failed"}
