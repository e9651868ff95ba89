"""What end users' pipelines may read."""

import grpc
import pytest

from tests.support import clients, pipelines
from tests.support.pipelines import array_of, collection, documents, field, fn, let, nested, select, stage, variable
from tests.support.servers import Server

RULES = """rules_version = '2';
service cloud.firestore {
  match /databases/{database}/documents {
    match /posts/{post} {
      allow read, write;
      match /replies/{reply} { allow list: if resource.data.public == true; }
    }
    match /notes/{note} { allow read: if resource.data.owner == request.auth.uid; }
  }
}"""
POSTS, NOTES = collection("posts"), collection("notes")
MINE = stage.where(fn.equal(field("owner"), "ann"))
PUBLIC = stage.where(fn.equal(field("public"), True))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    (rules := tmp_path_factory.mktemp("rules") / "firestore.rules").write_text(RULES)
    with Server("--ephemeral", "--rules", rules) as server, server.grpc(clients.mock_token("ann")) as stub:
        db = server.client("p")
        db.document("posts/1").set({"n": 1})
        db.document("posts/1/replies/a").set({"public": True, "n": 2})
        db.document("posts/1/replies/b").set({"public": False, "n": 0})
        db.document("notes/ann").set({"owner": "ann", "n": 1})
        db.document("notes/bo").set({"owner": "bo", "n": 0})
        database = "projects/p/databases/(default)"
        yield lambda *stages, **more: pipelines.rows(stub.ExecutePipeline(pipelines.request(database, stages, **more)))


def test_leading_filters_satisfy_rules_in_every_source(run):
    replies = array_of(stage.subcollection("replies"), PUBLIC, select("n"))
    notes = array_of(NOTES, stage.where(fn.equal(field("n"), variable("n"))), MINE, select("owner"))
    assert run(POSTS, let(n=field("n")), select(replies=replies, notes=notes)) == [{"replies": [2], "notes": ["ann"]}]
    assert run(documents("notes/ann"), select("n")) == [{"n": 1}]


def test_a_hidden_document_cannot_cause_an_error(run):
    fails_on_zero = stage.where(fn.equal(fn.divide(1, field("n")), 1))
    assert run(NOTES, fails_on_zero, MINE, select("owner")) == [{"owner": "ann"}]


@pytest.mark.parametrize(
    "stages",
    [
        [NOTES],
        [NOTES, stage.limit(1), MINE],
        [NOTES, stage.add_fields({"owner": "ann"}), MINE],
        [NOTES, stage.where(fn.or_(fn.equal(field("owner"), "ann"), fn.exists(field("n"))))],
        [documents("notes/ann", "notes/bo")],
        [POSTS, stage.union(nested(NOTES))],
        [POSTS, select(all=fn.if_error(array_of(NOTES), 0))],
        [POSTS, select(all=fn.if_error(array_of(stage.subcollection("replies")), 0))],
        [POSTS, let(x="bo"), select(all=array_of(NOTES, stage.where(fn.equal(field("owner"), variable("x")))))],
        [stage.database()],
        [stage.literals({})],
        [POSTS, stage.delete()],
    ],
)
def test_denied(run, stages):
    with pytest.raises(grpc.RpcError, match="PERMISSION_DENIED"):
        run(*stages)


def test_explaining_is_denied(run):
    with pytest.raises(grpc.RpcError, match="PERMISSION_DENIED"):
        run(POSTS, explain="analyze")
