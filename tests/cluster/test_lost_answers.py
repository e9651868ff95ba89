"""The sequencer's answers are lost on their way to a follower. Its clients must still get the real outcomes.

Its writes are all forwarded, because their collection has a mirror.
"""

import contextlib
import threading

import grpc
import pytest

from firebrick.cluster.local.engine import free_ports
from firebrick.model import protos
from tests.support.cluster import servers_on
from tests.support.engines import storage_url
from tests.support.relay import Relay
from tests.support.servers import wait_until

MIRROR = """
[[mirror]]
of = "c/{id}"
arrays = { "users/{userId}" = "groupIds", "groups/{groupId}" = "memberIds" }
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mirrored")
    (folder / "firebrick.toml").write_text(MIRROR)
    url, [port] = storage_url("postgres"), free_ports(1)
    with Relay(port) as relay:
        # The first stays the sequencer, because the second is outside the primary region.
        flags = ["--storage", url, "--primary-region", "east", "--region"]
        recipes = (
            ([*flags, "east", "--port", port, "--advertise", relay.address], {"cwd": folder}),
            ([*flags, "west"], {"cwd": folder}),
        )
        with servers_on(*recipes) as (leader, follower), leader.grpc() as direct, follower.grpc() as forwarded:
            yield relay, leader, direct, forwarded


@pytest.fixture
def lose_answer(cluster, database):
    relay, _, direct, forwarded = cluster

    def documents():
        return list(direct.ListDocuments(parent=f"{database}/documents", collection_id="c").documents)

    def call(method, then=lambda: None, **request):
        """Returns the response, and the documents as the first attempt left them."""
        before, answers = documents(), []
        forwarded.ListDocuments(parent=f"{database}/documents", collection_id="c")
        relay.swallowing = True
        client = threading.Thread(target=lambda: answers.append(getattr(forwarded, method)(**request)))
        client.start()
        wait_until(lambda: documents() != before, "the write to be applied")
        applied = documents()
        then()
        relay.hang_up()
        client.join()
        assert list(forwarded.ListDocuments(parent=f"{database}/documents", collection_id="c").documents) == applied
        return answers[0], applied

    return call


def increment(database):
    transform = {"field_path": "n", "increment": {"integer_value": 1}}
    return {"update": {"name": f"{database}/documents/c/a"}, "update_mask": {}, "update_transforms": [transform]}


def test_a_batch_write(lose_answer, database):
    missing = {"delete": f"{database}/documents/c/z", "current_document": {"exists": True}}
    response, _ = lose_answer("BatchWrite", database=database, writes=[increment(database), missing])
    assert [status.code for status in response.status] == [0, 5]
    assert response.write_results[0].transform_results[0].integer_value == 1


def test_the_single_document_writes(lose_answer, database):
    fields = {"a": {"integer_value": 1}}
    created, [stored] = lose_answer(
        "CreateDocument", parent=f"{database}/documents", collection_id="c", document={"fields": fields}
    )
    assert created == stored
    request = {"document": {"name": stored.name}, "current_document": {"update_time": stored.update_time}}
    updated, [stored] = lose_answer("UpdateDocument", **request)
    assert updated == stored != created
    assert lose_answer("DeleteDocument", name=stored.name, current_document={"exists": True})[1] == []


def test_an_old_enough_read_time_needs_no_answer_from_the_sequencer(cluster, database):
    relay, _, direct, forwarded = cluster
    name = f"{database}/documents/c/a"
    then, _ = (direct.Commit(database=database, writes=[increment(database)]).commit_time for _ in range(2))
    assert forwarded.GetDocument(name=name).fields["n"].integer_value == 2
    relay.swallowing = True
    try:
        assert forwarded.GetDocument(name=name, read_time=then).fields["n"].integer_value == 1
    finally:
        relay.hang_up()


def resend(stub, request):
    with contextlib.suppress(grpc.RpcError):  # the channel may not have reconnected yet
        return stub.Commit(request)


def test_a_transaction_whose_sequencer_then_dies(lose_answer, cluster, database):
    _, leader, direct, forwarded = cluster
    transaction = direct.BeginTransaction(database=database).transaction
    request = protos.CommitRequest(database=database, writes=[increment(database)], transaction=transaction)
    response, [stored] = lose_answer("Commit", then=leader.kill, request=request)
    assert forwarded.Commit(request) == response
    leader.restart()
    assert wait_until(lambda: resend(direct, request)) == response
    assert response.commit_time == stored.update_time
    assert response.write_results[0].transform_results[0].integer_value == stored.fields["n"].integer_value == 1
