"""Whatever a client sends, the answer is never INTERNAL."""

import collections
import random
import socket

import pytest

from firebrick.model import protos
from firebrick.service.api import FIRESTORE, Kind
from tests.support.messages import fill
from tests.support.production import status
from tests.support.servers import PATIENCE_SECONDS


@pytest.mark.parametrize("rounds", [60, pytest.param(1000, marks=pytest.mark.long)])
def test_random_requests(start, database, rounds):
    server, rng, root = start(), random.Random(1), f"{database}/documents"
    names = [f"{root}/c/a", f"{root}/c/b", f"{root}/c/a/c/a"]
    plausible = {
        **dict.fromkeys(["name", "delete", "verify", "document", "documents", "reference_value"], names),
        **dict.fromkeys(["field_path", "field_paths", "order_by", "alias"], ("a", "a.b", "plain", "__name__")),
        "database": [database],
        "parent": [root, names[0]],
        "collection_id": ["c"],
        "page_token": [""],
    }
    methods = [m for path, m in server.node.service.methods.items() if path.startswith(FIRESTORE)]
    outcomes = collections.Counter()
    with server.grpc() as stub:
        for method in [method for method in methods if method.kind is not Kind.DUPLEX] * rounds:
            fill(rng, request := method.request(), plausible, depth=rng.choice([0, 4, 6]))
            for field in {"database", "parent", "name"} & set(request.DESCRIPTOR.fields_by_name):
                setattr(request, field, rng.choice(plausible[field]))
            outcome = status(getattr(stub, method.path.removeprefix(FIRESTORE)), request, timeout=2)
            assert outcome not in ("INTERNAL", "UNKNOWN"), request
            outcomes[outcome] += 1
        assert status(stub.Commit, protos.CommitRequest(database=database)) == "OK"
    assert outcomes["OK"] > rounds and outcomes["INVALID_ARGUMENT"] > rounds


@pytest.mark.parametrize("production", [False, True])
def test_odd_urls_and_headers(start, production):
    server, rng = start(production=production, projects=("p",)), random.Random(1)
    odd = [b"", b"%", b"%00", b"%ff", b"%2F", b"..", b"[", b"[::1", b"@", b":", b"a:99999", b"\xe9", b"*", b"x" * 3000]
    root = b"/v1/projects/p/databases/(default)"
    paths = [root + b"/documents/c/%b", root + b"/documents/c?%b", root + b"/documents/c?pageToken=%b", root + b"%b"]
    paths += [b"/%b", b"/v1/projects/%b/databases/d/documents/c", b"/emulator/v1/projects/%b/databases/d/documents"]
    paths += [b"/console/%b", b"/metrics/?%b"]
    headers = [
        b"origin: ",
        b"origin: http://",
        b"authorization: ",
        b"authorization: Bearer e30.e30.",
        b"x-forwarded-host: ",
    ]
    headers += [b"content-encoding: ", b"x-server-timeout: ", b"access-control-request-headers: ", b"range: "]
    headers += [b"content-type: application/grpc"]
    for _ in range(600):
        verb = rng.choice([b"GET", b"POST", b"PATCH", b"DELETE", b"OPTIONS", b"HEAD"])
        host = rng.choice(odd) if rng.random() < 0.1 else b"localhost"
        parts = verb, rng.choice(paths) % rng.choice(odd), host, rng.choice(headers) + rng.choice(odd)
        request = b"%b %b HTTP/1.1\r\nhost: %b\r\n%b\r\ncontent-length: 2\r\n\r\n{}" % parts
        with socket.create_connection(("127.0.0.1", server.port), PATIENCE_SECONDS) as connection:
            connection.sendall(request)
            answer = connection.recv(4096)
        assert answer.startswith(b"HTTP/1.1 ") and answer[9:12] != b"500", request
