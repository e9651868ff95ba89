"""A real `firebrick serve` with TLS, set up and used as docs/serving.md says."""

import json
import os
import re
import shlex
import signal
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf.wrappers_pb2 import StringValue
from prometheus_client.parser import text_string_to_metric_families

from firebrick.server.auth.keyfile import KeyFile
from firebrick.storage.contract import StorageError
from tests.support import programs
from tests.support.production import DATABASE, RULES, Key, Listener, status, write_certificate
from tests.support.servers import PATIENCE_SECONDS, Server, firebrick, wait_until

PAGE = (Path(__file__).parents[2] / "docs/serving.md").read_text()
DOCUMENT = f"/v1/{DATABASE}/documents/public/a"
SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def run_documented(start, folder, **options):
    (line,) = (line for block in examples("sh") for line in block.splitlines() if line.startswith(start))
    result = firebrick(*shlex.split(line)[1:], cwd=folder, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("documented")
    write_certificate(folder)
    (folder / "firebrick.toml").write_text(examples("toml")[0])
    (folder / "firestore.rules").write_text(RULES)
    (folder / "firestore.indexes.json").write_text('{"indexes": []}')
    with Server("--host", "localhost", "--log-level", "debug", command="serve", cwd=folder) as server:
        run_documented("firebrick keys create --name", folder)
        yield server


def test_the_documented_clients_connect_with_a_key(server):
    trust = ["GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"]
    env = dict.fromkeys(trust, str(server.cwd / "cert.pem"))
    env |= {"GOOGLE_APPLICATION_CREDENTIALS": str(server.cwd / "backend.json"), "no_proxy": "localhost"}
    python, node, admin = (
        example.replace("db.example.com:8443", f"localhost:{server.port}")
        for example in examples("python") + examples("js")
    )
    ran = subprocess.run(
        [sys.executable, "-c", python],
        env={**os.environ, **env},
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert ran.stdout == "{'total': 25}\n", ran.stderr
    assert "25" in run_documented("firebrick get", server.cwd, env=env)
    assert programs.run_node(node, env=env) == "{ total: 40 }\n"
    assert programs.run_node(admin, env=env, packages={"firebase-admin": "13.10.0"}) == "{ count: 2 }\n"


def test_large_requests_and_responses_cross_tls_on_both_protocols(server):
    token, text = KeyFile.read(server.cwd / "backend.json").token(), "x" * 1_000_000
    names = [f"{DATABASE}/documents/large/{n}" for n in range(8)]
    writes = [{"update": {"name": name, "fields": {"text": {"string_value": text}}}} for name in names]
    with server.grpc(token, root_certificate=(server.cwd / "cert.pem").read_bytes()) as stub:
        stub.Commit(database=DATABASE, writes=writes)
        found = stub.BatchGetDocuments(database=DATABASE, documents=names)
        assert [each.found.fields["text"].string_value for each in found] == [text] * 8
    with server.rest(token) as rest:
        rest.post(f"/v1/{DATABASE}/documents:commit", json={"writes": writes}).raise_for_status()
        assert rest.post(f"/v1/{DATABASE}/documents:batchGet", json={"documents": names}).text.count(text) == 8


def test_a_renewed_certificate_is_taken_up_and_a_broken_one_is_not(server):
    def presented():
        return ssl.get_server_certificate(("127.0.0.1", server.port))

    first = (server.cwd / "cert.pem").read_text()
    listener = Listener(server.grpc(None, root_certificate=first.encode()))
    assert listener.add("public/a") == "OK"
    (server.cwd / "key.pem").write_text("half written")
    wait_until(lambda: "Kept the previous" in server.output)
    assert presented() == first and listener.add("public/b") == "OK"

    write_certificate(server.cwd)
    wait_until(lambda: presented() == (server.cwd / "cert.pem").read_text() != first)
    assert listener.add("public/c") == "OK"


def test_the_log_is_json_without_tokens_or_documents(server):
    token = KeyFile.read(server.cwd / "backend.json").token()
    secret = {"fields": {"card": {"stringValue": "4111-secret"}}}
    assert server.rest(token).patch(DOCUMENT, json=secret).is_success
    assert server.rest(token).patch(DOCUMENT, json={"fields": {"a": {"integerValue": "4111-secret"}}}).is_error
    assert server.rest(None).patch(DOCUMENT.replace("public", "private"), json=secret).is_error
    assert server.rest(token + "x").get(DOCUMENT).is_error
    wait_until(lambda: "UNAUTHENTICATED" in server.output)
    entries = [json.loads(line) for line in server.output.splitlines()]
    assert any(entry.get("code") == "OK" and entry["caller"].startswith("key ") for entry in entries)
    assert "4111-secret" not in server.output and token[-40:] not in server.output


def test_sigterm_lets_calls_finish_and_ends_streams(start_server, tmp_path):
    (tmp_path / "rules").write_text(RULES)
    token = Key(tmp_path / "data", "shop", "--metrics").token
    flags = "--project", "shop", "--rules", tmp_path / "rules", "--data", tmp_path / "data", "--drain-seconds", 100
    server = start_server(*flags, command="serve")
    listener = Listener(server.grpc(None))
    assert listener.add("public/a") == "OK"
    with socket.create_connection(("127.0.0.1", server.port), PATIENCE_SECONDS) as slow:
        slow.sendall(f"PATCH {DOCUMENT} HTTP/1.1\r\nHost: db\r\nContent-Length: 2\r\n\r\n{{".encode())
        wait_until(lambda: "firebrick_running_calls 1" in server.rest(token).get("/metrics").text)
        server.process.send_signal(signal.SIGTERM)
        assert listener.end() == "UNAVAILABLE"
        slow.sendall(b"}")
        assert slow.recv(100).startswith(b"HTTP/1.1 200")
    assert server.process.wait(PATIENCE_SECONDS) == 0


def test_serve_needs_a_project():
    assert firebrick("serve").stderr == "Error: name the project to serve with --project ID\n"


def test_health_follows_storage(serve, monkeypatch):
    server = serve()
    http, stub = server.rest(None), server.grpc(None)
    check = stub.channel.unary_unary("/grpc.health.v1.Health/Check")
    watch = stub.channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
    assert (http.get("/readyz").status_code, check(b""), next(watch)) == (200, SERVING, SERVING)
    assert status(check, StringValue(value="other").SerializeToString()) == "NOT_FOUND"

    async def unreachable(batch, swap):
        raise StorageError("unreachable")

    monkeypatch.setattr(server.node.store, "apply", unreachable)
    assert next(watch) == NOT_SERVING
    assert (http.get("/healthz").status_code, http.get("/readyz").status_code, check(b"")) == (200, 503, NOT_SERVING)


def test_metrics(serve):
    server = serve()
    http, listener = server.rest(None), Listener(server.grpc(None))
    assert (http.get(DOCUMENT).status_code, http.get(DOCUMENT).status_code, listener.add("public/a")) == (
        404,
        404,
        "OK",
    )
    scraper = server.key("--metrics")
    families = list(text_string_to_metric_families(server.rest(scraper.token).get("/metrics").text))
    samples = {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}
    assert samples["firebrick_calls_total", "GetDocument", "NOT_FOUND"] == 2
    assert samples["firebrick_call_seconds_bucket", "+Inf", "GetDocument"] == 2
    assert samples["firebrick_open_streams",] == samples["firebrick_listeners",] == 1
    documented = set(re.findall(r"`(firebrick_\w+?)(?:_total)?[`{]", PAGE))
    assert documented - {family.name for family in families} == {  # these need TLS or a cluster, and are tested there
        "firebrick_certificate_expiry_timestamp_seconds",
        "firebrick_refused_tickets",
        "firebrick_ticketed_commits",
    }

    assert http.get("/metrics").status_code == 403  # though it comes from this machine, as a balancer's requests may
    assert server.rest(server.key("--read-only").token).get("/metrics").is_success
    scraper.revoke()
    assert server.rest(scraper.token).get("/metrics").status_code == 401
