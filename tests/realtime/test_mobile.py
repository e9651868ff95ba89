"""What the Android and Apple SDKs, and Flutter on top of them, do differently from the JS SDK.

They cannot run here, so their behaviour is played by a client on gRPC's C core, which the Apple SDK also uses.
"""

import socket

import pytest
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from firebrick.model import limits, protos
from tests.api.helpers import update
from tests.support.listening import Listener, describe, document_target, query_target


@pytest.fixture
def phone(server, database):
    options = [
        ("grpc.default_authority", f"10.0.2.2:{server.port}"),  # the host, as an Android emulator sees it
        ("grpc.max_receive_message_length", 4 * limits.MIB),  # neither SDK raises gRPC's default
        ("grpc.keepalive_time_ms", 30_000),
    ]
    with server.grpc(None, options=options) as stub:
        stub.metadata += [
            ("google-cloud-resource-prefix", database),
            ("x-goog-request-params", database),
            ("x-goog-api-client", "gl-java/ fire/26.0.0 grpc/"),
            ("x-firebase-gmpid", "1:1234567890:android:abcdef"),
            ("x-firebase-appcheck", "any.token.passes"),
        ]
        yield stub


def raw_fields(message):
    """A serialized message's fields by number, none of which may come twice."""
    fields = [(field.field_number, field.data) for field in UnknownFieldSet(Empty.FromString(message))]
    assert len(dict(fields)) == len(fields)
    return dict(fields)


def test_large_results_fit_their_message_limit_and_nanopb(phone, db, database):
    for name in "abcdef":
        db.document("c", name).set({"data": bytes(1_000_000)})
    request = protos.ListenRequest(
        database=database,
        add_target={"target_id": 2, **query_target(database, "c")},
        labels={"goog-listen-tags": "existence-filter-mismatch"},
    )
    raw = phone.channel.stream_stream("/google.firestore.v1.Firestore/Listen")
    messages = list(raw(iter([request.SerializeToString()]), metadata=phone.metadata))
    responses = list(map(protos.ListenResponse.FromString, messages))
    assert [describe(response).split()[0] for response in responses] == ["ADD", *["change"] * 6, "CURRENT", "boundary"]
    # Responses are spliced. A field that came twice would be merged by other parsers, but not by nanopb.
    for message in messages:
        (body,) = raw_fields(message).values()
        first_field = raw_fields(body).get(1)
        if isinstance(first_field, bytes):  # a document
            assert raw_fields(first_field).keys() == {1, 2, 3, 4}


def test_a_limbo_look_up_says_when_the_document_was_missing(phone, database):
    listener = Listener(phone, database)
    listener.send(add_target={"target_id": 1, **document_target(database, "c/a")}, labels={"goog-listen-tags": "limbo"})
    listener.half_close()
    _, deletion, _, boundary = listener.call
    assert deletion.document_delete.read_time == boundary.target_change.read_time


def test_a_stream_outlives_its_last_target(phone, database):
    listener = Listener(phone, database)
    for target_id in (2, 4):
        listener.add(target_id, query_target(database, "c"))
        assert listener.read() == [f"ADD [{target_id}]", f"CURRENT [{target_id}]"]
        listener.send(remove_target=target_id)
        assert listener.read("REMOVE") == [f"REMOVE [{target_id}]"]
    listener.half_close()
    assert listener.read() == ["end"]


def test_a_transaction_is_a_batch_get_and_a_commit_with_verify(phone, db, database):
    db.document("c/a").set({})
    names = [f"{database}/documents/c/{name}" for name in "ab"]
    found, missing = phone.BatchGetDocuments(database=database, documents=names)
    writes = [
        protos.Write(verify=names[0], current_document={"update_time": found.found.update_time}),
        update(database, "c/b", {}, current_document={"exists": False}),
    ]
    assert missing.read_time.seconds and len(phone.Commit(database=database, writes=writes).write_results) == 2


def test_keepalive_pings_are_answered_however_many_come(server):
    """Both SDKs ping every 30 seconds. gRPC's own servers hang up after three such pings without data."""

    def frame(kind, flags=0, payload=b""):
        return len(payload).to_bytes(3) + bytes([kind, flags]) + bytes(4) + payload

    settings, ping, go_away, ack = 4, 6, 7, 1
    with (
        socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection,
        connection.makefile("rb") as reader,
    ):
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(settings) + frame(settings, ack))
        for number in range(120):  # an hour's worth
            connection.sendall(frame(ping, 0, number.to_bytes(8)))
            while (header := reader.read(9))[3:5] != bytes([ping, ack]):
                assert header and header[3] != go_away
                reader.read(int.from_bytes(header[:3]))
            assert reader.read(8) == number.to_bytes(8)
