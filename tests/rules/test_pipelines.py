"""A pipeline may read only what its leading filters prove readable, however it is put together."""

import grpc
import pytest

from firebrick.model import codec, protos

RULES = """
match /notes/{id} { allow read: if resource.data.owner == request.auth.uid || resource.data.state != 'private'; }
match /notes/{id}/replies/{reply} { allow read: if id == 'anns'; }
"""
STORED = {
    "notes/anns": {"owner": "ann", "state": "private", "text": "hers"},
    "notes/anns/replies/a": {"text": "hers"},
    "notes/bobs": {"owner": "bob", "state": "private", "text": "the secret"},
    "notes/bobs/replies/a": {"owner": "ann", "text": "the secret"},
    "notes/stateless": {"owner": "bob", "text": "the secret"},
    "notes/public": {"owner": "bob", "state": "public", "text": "anyone's"},
    "notes/public/replies/a": {"text": "the secret"},
}


def field(name):
    return protos.Value(field_reference_value=name)


def call(name, *arguments):
    arguments = [a if isinstance(a, protos.Value) else codec.encode(a) for a in arguments]
    return protos.Value(function_value={"name": name, "args": arguments})


def stage(name, *arguments):
    return {"name": name, "args": arguments}


def named(**values):
    return protos.Value(map_value={"fields": values})


def nested(*stages):
    return protos.Value(pipeline_value={"stages": stages})


def at(path):
    return protos.Value(reference_value=f"/{path}")


NOTES = stage("collection", at("notes"))
IS_HERS = call("equal", field("owner"), "ann")
HERS = stage("where", IS_HERS)
REPLIES = stage("add_fields", named(r=call("array", nested(stage("subcollection", codec.encode("replies"))))))

ALLOWED = {
    "a filter": [NOTES, HERS],
    "an aggregate": [NOTES, HERS, stage("aggregate", named(t=call("maximum", field("text"))), named())],
    "a document": [stage("documents", at("notes/anns"))],
    "a union": [NOTES, HERS, stage("union", nested(NOTES, HERS))],
    "a subcollection": [NOTES, HERS, REPLIES],
}
DENIED = {
    "no filter": [NOTES],
    "a filter after a limit": [NOTES, stage("limit", codec.encode(9)), HERS],
    "a filter on a replaced field": [NOTES, stage("add_fields", named(owner=codec.encode("ann"))), HERS],
    "half of an or": [NOTES, stage("where", call("or", IS_HERS, call("exists", field("text"))))],
    "a negation": [NOTES, stage("where", call("not", IS_HERS))],
    "an inequality that an absent field passes": [NOTES, stage("where", call("not_equal", field("state"), "private"))],
    "another's document": [stage("documents", at("notes/anns"), at("notes/bobs"))],
    "a group": [stage("collection_group", protos.Value(reference_value=""), codec.encode("replies")), HERS],
    "the database": [stage("database"), HERS],
    "a union": [NOTES, HERS, stage("union", nested(NOTES))],
    "a subquery": [NOTES, HERS, stage("add_fields", named(all=call("array", nested(NOTES))))],
    "a subcollection": [NOTES, stage("where", call("equal", field("state"), "public")), REPLIES],
    "a delete": [NOTES, HERS, stage("delete")],
}


@pytest.fixture
def execute(ann, given, database):
    given(RULES, STORED)
    return lambda stages: ann.ExecutePipeline(database=database, structured_pipeline={"pipeline": {"stages": stages}})


@pytest.mark.parametrize("name", ALLOWED)
def test_allowed(execute, name):
    results = str(list(execute(ALLOWED[name])))
    assert "hers" in results and "the secret" not in results


@pytest.mark.parametrize("name", DENIED)
def test_denied(execute, name):
    with pytest.raises(grpc.RpcError) as raised:
        for response in execute(DENIED[name]):
            assert "the secret" not in str(response)
    assert raised.value.code().name == "PERMISSION_DENIED", raised.value.details()
