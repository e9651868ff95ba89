"""Every RPC, on every transport, against every kind of caller who should be turned away."""

import json
import queue
import re
import time

import grpc
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from starlette.routing import Mount

from firebrick.model import protos
from firebrick.model.errors import Code
from firebrick.server import protojson
from firebrick.service.api import FIRESTORE
from tests.support.production import DATABASE, PROJECT, serving, status
from tests.support.webchannel import WebChannel

ROOT = f"{DATABASE}/documents"
ANN = f"{ROOT}/users/ann"
SECRET = "ann's secret"
NOTE = {"name": f"{ANN}/notes/1", "fields": {"text": {"stringValue": SECRET}}}
SCRATCH = {"name": f"{ANN}/notes/scratch"}
NOTES = {"from": [{"collectionId": "notes"}]}
GROUP = {"from": [{"collectionId": "notes", "allDescendants": True}], "orderBy": [{"field": {"fieldPath": "__name__"}}]}
PIPELINE = {"pipeline": {"stages": [{"name": "collection", "args": [{"referenceValue": "/users/ann/notes"}]}]}}

# By RPC: the field that says where, its value, the rest of the request, and the REST verb and suffix.
RPCS = {
    "GetDocument": ("name", NOTE["name"], {}, "GET", ""),
    "BatchGetDocuments": ("database", DATABASE, {"documents": [NOTE["name"]]}, "POST", "/documents:batchGet"),
    "ListDocuments": ("parent", ANN, {"collectionId": "notes"}, "GET", "/notes"),
    "ListCollectionIds": ("parent", ANN, {}, "POST", ":listCollectionIds"),
    "RunQuery": ("parent", ANN, {"structuredQuery": NOTES}, "POST", ":runQuery"),
    "RunAggregationQuery": (
        "parent",
        ANN,
        {"structuredAggregationQuery": {"structuredQuery": NOTES, "aggregations": [{"count": {}}]}},
        "POST",
        ":runAggregationQuery",
    ),
    "PartitionQuery": ("parent", ROOT, {"structuredQuery": GROUP, "partitionCount": 2}, "POST", ":partitionQuery"),
    "ExecutePipeline": ("database", DATABASE, {"structuredPipeline": PIPELINE}, "POST", "/documents:executePipeline"),
    "BeginTransaction": ("database", DATABASE, {}, "POST", "/documents:beginTransaction"),
    "Rollback": ("database", DATABASE, {}, "POST", "/documents:rollback"),
    "Commit": ("database", DATABASE, {"writes": [{"update": SCRATCH}]}, "POST", "/documents:commit"),
    "BatchWrite": ("database", DATABASE, {"writes": [{"update": SCRATCH}]}, "POST", "/documents:batchWrite"),
    "CreateDocument": ("parent", ANN, {"collectionId": "notes", "document": {}}, "POST", "/notes"),
    "UpdateDocument": ("document", SCRATCH, {}, "PATCH", ""),
    "DeleteDocument": ("name", SCRATCH["name"], {}, "DELETE", ""),
}
STREAMS = {
    "Listen": [
        {"database": DATABASE, "addTarget": {"targetId": 2, "query": {"parent": ANN, "structuredQuery": NOTES}}}
    ],
    "Write": [{"database": DATABASE}, {"writes": [{"update": SCRATCH}]}],
}
WRITES = {"Commit", "BatchWrite", "CreateDocument", "UpdateDocument", "DeleteDocument", "Write"}
BACKENDS_ONLY = {"ListCollectionIds", "PartitionQuery", "BeginTransaction", "BatchWrite"}
DOORS = [(rpc, transport) for rpc in RPCS for transport in ("grpc", "rest")]
DOORS += [(rpc, transport) for rpc in STREAMS for transport in ("grpc", "webchannel")]
PUBLIC_ROUTES = re.compile(r"/healthz|/readyz|/firebrick/v1/token|/oauth2/v3/token|.*/channel|/console(?!/api).*")


@pytest.fixture(scope="module")
def server(tmp_path_factory, provider):
    with serving(tmp_path_factory.mktemp("doors"), provider, projects=(PROJECT, "other")) as server:
        server.backend = server.rest(server.key().token)
        server.backend.patch(f"/v1/{NOTE['name']}", json=NOTE).raise_for_status()
        yield server


@pytest.fixture(scope="module")
def callers(server, provider):
    """By name: the token, and what it gets where only Ann and backends may go."""
    key, revoked = server.key(), server.key()
    assert server.rest(revoked.token).get(f"/v1/{NOTE['name']}").is_success
    revoked.revoke()
    stranger, kid, now = rsa.generate_private_key(65537, 2048), {"kid": next(iter(provider.keys))}, int(time.time())
    account = {"iss": key.file.client_email, "sub": key.file.client_email, "iat": now, "exp": now + 600}
    custom = {
        "uid": "bob",
        "aud": "https://identitytoolkit.googleapis.com/google.identity.identitytoolkit.v1.IdentityToolkit",
    }
    invalid = {
        "owner": "owner",
        "garbage": "a.b.c",
        "expired": provider.token("ann", exp=now - 5),
        "never expiring": provider.token("ann", exp=None),
        "not yet valid": provider.token("ann", nbf=now + 3000),
        "nameless": provider.token(None),
        "wrong audience": provider.token("ann", aud="another-app"),
        "wrong issuer": provider.token("ann", iss=provider.url + "/other"),
        "alg none": jwt.encode(provider.claims("ann"), None, "none", headers=kid),
        "alg none, with a signature": jwt.encode(provider.claims("ann"), None, "none", headers=kid) + "c2ln",
        "symmetric": jwt.encode(provider.claims("ann"), "k" * 32, "HS256", headers=kid),
        "forged": jwt.encode(provider.claims("ann"), stranger, "RS256", headers=kid),
        "revoked key": revoked.token,
        "forged key": jwt.encode(account, stranger, "RS256"),
        "unsigned key": jwt.encode(account, None, "none"),
        "key, expired": jwt.encode({**account, "exp": now - 5}, key.file.private_key, "RS256"),
        "key, for a year": jwt.encode({**account, "exp": now + 365 * 86400}, key.file.private_key, "RS256"),
        "key, a user's custom token": jwt.encode({**account, **custom}, key.file.private_key, "RS256"),
    }
    denied = {
        "signed out": None,
        "metrics token": server.key("--metrics").token,
        "wrong user": provider.token("bob"),
        "other project": server.key(project="other").token,
    }
    return {
        **{name: (token, "UNAUTHENTICATED") for name, token in invalid.items()},
        **{name: (token, "PERMISSION_DENIED") for name, token in denied.items()},
        "ann": (provider.token("ann"), "OK"),
        "backend": (key.token, "OK"),
        "read-only key": (server.key("--read-only").token, "OK"),
    }


def by_grpc(server, rpc, token, request):
    with server.grpc(token) as stub:
        message = protojson.loads(getattr(protos, f"{rpc}Request"), json.dumps(request))
        return status(getattr(stub, rpc), message)


def by_rest(server, rpc, token, request):
    field, place, _, verb, suffix = RPCS[rpc]
    body = {name: value for name, value in request.items() if name not in (field, "collectionId", "document")}
    with server.rest(token) as http:
        path = f"/v1/{place['name'] if field == 'document' else place}{suffix}"
        response = http.request(verb, path, json=body if verb in ("POST", "PATCH") else None)
    if response.is_success:
        return "OK"
    assert SECRET not in response.text
    answer = response.json()
    return (answer[0] if isinstance(answer, list) else answer)["error"]["status"]


def outcome(response):
    """What a stream's message says of the attempt, if it settles it."""
    change = response.get("targetChange", {})
    if "error" in response:
        return response["error"]["status"]
    if "cause" in change:
        return Code(change["cause"]["code"]).name
    return "OK" if "writeResults" in response or "documentChange" in response else None


def converse(send, read, requests):
    first, *later = requests
    send(first)
    while not (settled := outcome(response := read())):
        if later:
            send({**later.pop(), "streamToken": response["streamToken"]})
    return settled


def by_grpc_stream(server, rpc, token):
    requests, kind = queue.Queue(), getattr(protos, f"{rpc}Request")
    with server.grpc(token) as stub:
        stream = getattr(stub, rpc)(iter(requests.get, None))
        try:
            return converse(
                lambda request: requests.put(protojson.loads(kind, json.dumps(request))),
                lambda: json.loads(protojson.dumps(type(response := next(stream)), response.SerializeToString())),
                STREAMS[rpc],
            )
        except grpc.RpcError as error:
            return error.code().name
        finally:
            requests.put(None)


def by_webchannel(server, rpc, token):
    first, *later = STREAMS[rpc]
    with server.rest(None) as http:
        channel = WebChannel(http, rpc, first, token)
        try:
            while True:
                for response in channel.read(1):
                    if settled := outcome(response):
                        return settled
                    if later:
                        channel.send({**later.pop(), "streamToken": response["streamToken"]})
        finally:
            channel.request("GET", TYPE="terminate")


def knock(server, rpc, transport, token):
    if rpc in STREAMS:
        return (by_grpc_stream if transport == "grpc" else by_webchannel)(server, rpc, token)
    field, place, request = RPCS[rpc][:3]
    if rpc == "Rollback":
        request = server.backend.post(f"/v1/{ROOT}:beginTransaction").json()
    return (by_grpc if transport == "grpc" else by_rest)(server, rpc, token, {field: place, **request})


def test_the_table_has_every_rpc(server):
    served = {path.removeprefix(FIRESTORE) for path in server.node.service.methods if path.startswith(FIRESTORE)}
    assert served == {*RPCS, *STREAMS}


@pytest.mark.parametrize(("rpc", "transport"), DOORS)
def test_who_gets_through(server, callers, rpc, transport):
    expected = {name: result for name, (_, result) in callers.items()}
    if rpc in WRITES or rpc == "BeginTransaction":  # which would take locks
        expected["read-only key"] = "PERMISSION_DENIED"
    if rpc in BACKENDS_ONLY:
        expected["ann"] = "PERMISSION_DENIED"
    if rpc == "Rollback":  # a transaction's id is a secret, which is all that it takes to end it
        expected |= {"signed out": "OK", "wrong user": "OK"}
    assert {name: knock(server, rpc, transport, token) for name, (token, _) in callers.items()} == expected


def resource_for(rpc, field):
    """A well-formed name for a request of the Admin API, so that only the caller can be the reason to refuse it."""
    backups = f"projects/{PROJECT}/locations/local"
    group = f"{DATABASE}/collectionGroups/notes"
    kinds = [
        ("BackupSchedule", DATABASE, f"{DATABASE}/backupSchedules/1"),
        ("Backup", backups, f"{backups}/backups/1"),
        ("Index", group, f"{group}/indexes/1"),
        ("Field", group, f"{group}/fields/text"),
        ("Operation", DATABASE, DATABASE if rpc.startswith("List") else f"{DATABASE}/operations/1"),
        ("User", DATABASE, f"{DATABASE}/userCreds/1"),
        ("", f"projects/{PROJECT}", DATABASE),
    ]
    return next(parent if field == "parent" else name for words, parent, name in kinds if words in rpc)


def test_the_admin_api_is_for_the_projects_backends(server, callers):
    server.backend.get(f"/v1/{DATABASE}")  # it is loaded on first use
    methods = [m for path, m in server.node.service.methods.items() if not path.startswith((FIRESTORE, "/grpc.health"))]
    assert len(methods) > 20
    for name, (token, expected) in callers.items():
        with server.grpc(token) as stub:
            for method in methods:
                rpc, request = method.path.rpartition("/")[2], method.request()
                first = request.DESCRIPTOR.fields[0]
                if first.message_type:
                    getattr(request, first.name).name = resource_for(rpc, "name")
                else:
                    setattr(request, first.name, resource_for(rpc, first.name))
                if rpc == "RestoreDatabase":
                    request.backup = resource_for("Backup", "name")
                if rpc == "CloneDatabase":
                    request.pitr_snapshot.database = DATABASE
                    request.pitr_snapshot.snapshot_time.GetCurrentTime()
                if name != "backend" and (name != "read-only key" or not rpc.startswith(("Get", "List"))):
                    result = status(
                        stub.channel.unary_unary(method.path), request.SerializeToString(), metadata=stub.metadata
                    )
                    assert result in (expected if expected != "OK" else "PERMISSION_DENIED", "UNIMPLEMENTED"), (
                        name,
                        rpc,
                    )


def endpoints(routes, prefix=""):
    for route in routes:
        if isinstance(route, Mount):
            yield from endpoints(route.routes, prefix + route.path)
        else:
            yield from ((verb, prefix + route.path) for verb in (route.methods or {"GET"}) - {"HEAD"})


def test_every_other_endpoint_is_closed_to_users(server, callers):
    closed = [(verb, path) for verb, path in endpoints(server.node.app.routes) if not PUBLIC_ROUTES.fullmatch(path)]
    assert closed and not any(path.startswith("/emulator") for _, path in closed)
    values = {"project": PROJECT, "database": "(default)", "number": "1"}
    for name in ("signed out", "ann", "owner", "revoked key", "alg none", "metrics token"):
        with server.rest(callers[name][0]) as http:
            for verb, path in closed:
                url = re.sub(r"\{(\w+)[^}]*\}", lambda part: values.get(part[1], "x"), path)
                response = http.request(verb, url, json={}, params={"database": DATABASE})
                allowed = (200,) if (name, path) == ("metrics token", "/metrics") else (401, 403)
                assert response.status_code in allowed, (name, verb, path, response.text)


def test_only_configured_databases_exist(server, callers):
    with server.grpc(callers["ann"][0]) as ann, server.grpc(callers["backend"][0]) as backend:
        assert status(ann.Commit, database="projects/unknown/databases/(default)") == "NOT_FOUND"
        assert status(backend.Commit, database=f"projects/{PROJECT}/databases/unknown") == "NOT_FOUND"
    assert server.backend.get("/firebrick/v1/databases").json() == {"databases": [DATABASE]}
    assert server.backend.delete(f"/emulator/v1/{ROOT}").status_code == 404


def test_a_denial_reveals_nothing(server, callers):
    with server.rest(callers["wrong user"][0]) as bob:
        present, absent = bob.get(f"/v1/{NOTE['name']}"), bob.get(f"/v1/{ANN}/notes/2")
    assert present.text == absent.text and "uid" not in present.text and "line" not in present.text


def test_without_rules_users_get_nothing_and_queries_need_indexes(serve, provider):
    server = serve(provider, rules=None)
    assert server.rest(provider.token("ann")).get(f"/v1/{ANN}").status_code == 403
    query = {**NOTES, "orderBy": [{"field": {"fieldPath": "a"}}, {"field": {"fieldPath": "b"}}]}
    refusal = server.rest(server.key().token).post(f"/v1/{ROOT}:runQuery", json={"structuredQuery": query})
    assert refusal.json()[0]["error"]["status"] == "FAILED_PRECONDITION"
