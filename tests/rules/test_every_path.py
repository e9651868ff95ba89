"""Every method that touches data, on every transport that carries it, obeys the rules."""

import contextlib
import json
import queue

import grpc
import pytest
from google.protobuf import json_format

from firebrick.model import protos
from tests.support import rules
from tests.support.clients import mock_token
from tests.support.webchannel import WebChannel

RULES = """
match /notes/{id} {
  allow read, update, delete: if resource.data.owner == request.auth.uid;
  allow create: if request.resource.data.owner == request.auth.uid;
}
match /anns/{id} { allow read: if request.auth.uid == 'ann'; }
"""
NOTE = {"owner": "ann", "text": "the secret"}
STORED = {"notes/a": NOTE, "anns/a": NOTE}
CALLERS = {"ann": mock_token("ann"), "bob": mock_token("bob"), "signed out": None}
SERVER_ONLY = {"BatchWrite", "ListCollectionIds", "PartitionQuery", "BeginTransaction"}
DENIED = 7


def requests(database):
    """For each method: a request that only ann may make, and the verb and path of its REST form."""
    root = f"{database}/documents"
    note, hers = f"{root}/notes/a", rules.structured("notes", owner="ann")
    edit = rules.write(database, "notes/a", {**NOTE, "edited": True})
    count = {"structured_query": hers, "aggregations": [{"alias": "n", "count": {}}]}
    group = {"from_": [{"collection_id": "anns", "all_descendants": True}]}
    source = {"name": "collection", "args": [{"reference_value": "/anns"}]}
    return {
        "GetDocument": ({"name": note}, "GET", note),
        "BatchGetDocuments": ({"database": database, "documents": [note]}, "POST", f"{root}:batchGet"),
        "ListDocuments": ({"parent": root, "collection_id": "anns"}, "GET", f"{root}/anns"),
        "RunQuery": ({"parent": root, "structured_query": hers}, "POST", f"{root}:runQuery"),
        "RunAggregationQuery": (
            {"parent": root, "structured_aggregation_query": count},
            "POST",
            f"{root}:runAggregationQuery",
        ),
        "ExecutePipeline": (
            {"database": database, "structured_pipeline": {"pipeline": {"stages": [source]}}},
            "POST",
            f"{root}:executePipeline",
        ),
        "Commit": ({"database": database, "writes": [edit]}, "POST", f"{root}:commit"),
        "CreateDocument": (
            {"parent": root, "collection_id": "notes", "document": rules.message("", NOTE)},
            "POST",
            f"{root}/notes",
        ),
        "UpdateDocument": ({"document": edit.update}, "PATCH", note),
        "DeleteDocument": ({"name": note}, "DELETE", note),
        "BatchWrite": ({"database": database, "writes": [edit]}, "POST", f"{root}:batchWrite"),
        "ListCollectionIds": ({"parent": root}, "POST", f"{root}:listCollectionIds"),
        "PartitionQuery": (
            {"parent": root, "structured_query": group, "partition_count": 2},
            "POST",
            f"{root}:partitionQuery",
        ),
        "BeginTransaction": ({"database": database}, "POST", f"{root}:beginTransaction"),  # one that takes locks
    }


def contents(stub, database):
    responses = stub.RunQuery(parent=f"{database}/documents", structured_query=rules.structured("notes"))
    return [response.document for response in responses]


def test_no_method_is_left_out():
    from google.cloud.firestore_v1.services.firestore.transports import FirestoreTransport

    names = {name for name, member in vars(FirestoreTransport).items() if isinstance(member, property)}
    names = {name.title().replace("_", "") for name in names - {"host", "kind"} if "operation" not in name}
    assert names == {*requests("d"), "Listen", "Write", "Rollback"}


@pytest.mark.parametrize("transport", ["grpc", "rest"])
@pytest.mark.parametrize("method", requests("d"))
def test_requests(server, stub, given, database, method, transport):
    fields, verb, path = requests(database)[method]
    request = getattr(protos, f"{method}Request")(**fields)

    def status(token):
        if transport == "grpc":
            with server.grpc(token) as client:
                return rules.status(getattr(client, method), request)
        body = json_format.MessageToDict(request.document if "document" in fields else request)
        headers = {"authorization": f"Bearer {token}"} if token else {}
        response = http.request(verb, f"/v1/{path}", json=None if verb in ("GET", "DELETE") else body, headers=headers)
        assert response.is_success or "the secret" not in response.text
        return {200: "OK", 403: "PERMISSION_DENIED"}.get(response.status_code, response.text)

    given(RULES, STORED)
    before = contents(stub, database)
    with server.rest(None) as http:
        for who in ("bob", "signed out", *["ann"] * (method in SERVER_ONLY)):
            assert status(CALLERS[who]) == "PERMISSION_DENIED", who
        assert contents(stub, database) == before
        assert status("owner" if method in SERVER_ONLY else CALLERS["ann"]) == "OK"


class GrpcStream:
    """The same calls as a WebChannel, with messages as JSON. A failed stream gives its status as a last message."""

    def __init__(self, client, rpc, first):
        self._kind, self._requests = getattr(protos, f"{rpc}Request"), queue.Queue()
        self._responses = getattr(client, rpc)(iter(self._requests.get, None))
        self.send(first)

    def send(self, message):
        self._requests.put(json_format.ParseDict(message, self._kind()))

    def read(self, count):
        try:
            return [json_format.MessageToDict(next(self._responses)) for _ in range(count)]
        except grpc.RpcError as error:
            return [{"error": {"status": error.code().name}}]


@pytest.fixture(params=["grpc", "webchannel"])
def open_stream(request, server):
    with contextlib.ExitStack() as stack:

        def open_stream(rpc, first, who):
            if request.param == "webchannel":
                return WebChannel(stack.enter_context(server.rest(None)), rpc, first, CALLERS[who])
            stream = GrpcStream(stack.enter_context(server.grpc(CALLERS[who])), rpc, first)
            stack.callback(stream._requests.put, None)
            return stream

        yield open_stream


def until(stream, kind):
    """The messages up to a target change of this kind. Gives up at the removal of the target."""
    messages = []
    while not any(m.get("targetChange", {}).get("targetChangeType") in (kind, "REMOVE") for m in messages):
        messages += stream.read(1)
        assert "error" not in messages[-1]
    return messages


def was_denied(messages):
    return any(message.get("targetChange", {}).get("cause", {}).get("code") == DENIED for message in messages)


def listen(open_stream, database, what, who="ann"):
    """Listen to a document path or a StructuredQuery."""
    root = f"{database}/documents"
    if isinstance(what, str):
        target = protos.Target(target_id=1, documents={"documents": [f"{root}/{what}"]})
    else:
        target = protos.Target(target_id=1, query={"parent": root, "structured_query": what})
    return open_stream("Listen", {"database": database, "addTarget": json_format.MessageToDict(target)}, who)


@pytest.mark.parametrize("what", ["notes/a", rules.structured("notes", owner="ann")], ids=["document", "query"])
@pytest.mark.parametrize("who", ["ann", "bob"])
def test_listen(given, database, open_stream, what, who):
    given(RULES, STORED)
    messages = until(listen(open_stream, database, what, who), "CURRENT")
    assert (was_denied(messages), "the secret" in json.dumps(messages)) == (who != "ann", who == "ann")


@pytest.mark.parametrize("who", ["ann", "bob"])
def test_write_stream(stub, given, database, open_stream, who):
    given(RULES, STORED)
    stream = open_stream("Write", {"database": database}, who)
    (handshake,) = stream.read(1)
    deletion = json_format.MessageToDict(rules.write(database, "notes/a"))
    stream.send({"streamToken": handshake["streamToken"], "writes": [deletion]})
    answer = stream.read(1)
    assert ("PERMISSION_DENIED" in json.dumps(answer)) == (who != "ann")
    assert rules.status(stub.GetDocument, name=deletion["delete"]) == ("NOT_FOUND" if who == "ann" else "OK")


class TestListenersAreCheckedAgain:
    MEMBERS = (
        "match /notes/{id} { allow read: if exists(/databases/$(database)/documents/members/$(request.auth.uid)); }"
    )

    @pytest.fixture(params=["notes/a", rules.structured("notes")], ids=["document", "query"])
    def stream(self, request, given, database, open_stream):
        given(self.MEMBERS, {"notes/a": {}, "members/ann": {}})
        stream = listen(open_stream, database, request.param)
        assert not was_denied(until(stream, "CURRENT"))
        return stream

    def ends_unseen(self, stream):
        messages = until(stream, "REMOVE")
        return was_denied(messages) and "the secret" not in json.dumps(messages)

    def test_when_the_rules_change(self, given, stream):
        given("match /notes/{id} { allow read: if false; }", {"notes/a": NOTE})
        assert self.ends_unseen(stream)

    def test_when_a_looked_up_document_changes(self, given, stream):
        given(documents={"members/ann": None})
        assert self.ends_unseen(stream)

    def test_when_one_commit_revokes_access_and_writes(self, given, stream):
        given(documents={"notes/a": NOTE, "members/ann": None})
        assert self.ends_unseen(stream)

    def test_and_go_on_while_they_are_allowed(self, given, stream):
        given(self.MEMBERS + " // edited", {"members/ann": {"since": 1}, "notes/a": NOTE})
        while "the secret" not in json.dumps(messages := stream.read(1)):
            assert not was_denied(messages)


def test_a_listener_that_began_without_rules_is_checked_when_they_come(given, database, open_stream):
    stream = listen(open_stream, database, rules.structured("notes"), "bob")
    assert not was_denied(until(stream, "CURRENT"))
    given(RULES, STORED)
    assert was_denied(messages := until(stream, "REMOVE")) and "the secret" not in json.dumps(messages)


def test_a_document_that_changes_hands_is_not_sent_to_its_old_owner(given, database, open_stream):
    given(RULES, {"notes/a": {"owner": "ann"}})
    one, many = (listen(open_stream, database, what) for what in ("notes/a", rules.structured("notes", owner="ann")))
    seen = until(one, "CURRENT") + until(many, "CURRENT")
    given(documents={"notes/a": {**NOTE, "owner": "bob"}})
    seen += until(one, "REMOVE")
    while not any("documentRemove" in message or "documentDelete" in message for message in seen):
        seen += many.read(1)
        assert "the secret" not in json.dumps(seen)
    assert was_denied(seen)
