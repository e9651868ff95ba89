"""`serve --workers`: several processes that are one server to clients, operators and other machines."""

import collections
import contextlib
import copy
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import psutil
import pytest

from firebrick.model import protos
from tests.cluster.workload import Workload
from tests.support.cluster import status
from tests.support.engines import storage_url
from tests.support.production import DATABASE, PROJECT, Listener, Provider, write_certificate
from tests.support.servers import firebrick, wait_until
from tests.support.webchannel import WebChannel
from tests.support.workers import machine

STREAMS_PER_USER = 5
BACKEND = """
import sys, threading
from google.cloud import firestore

clients = [firestore.Client(project="shop", client_options={"api_endpoint": sys.argv[1]}) for _ in range(3)]

@firestore.transactional
def count(transaction, reference):
    transaction.update(reference, {"n": reference.get(transaction=transaction).get("n") + 1})

heard = threading.Event()
clients[0].document("sdk/a").set({"n": 0})
watch = clients[0].document("sdk/a").on_snapshot(lambda found, *_: found[0].get("n") == 3 and heard.set())
for db in clients:
    count(db.transaction(), db.document("sdk/a"))
assert heard.wait(100)
watch.unsubscribe()
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    flags = [*write_certificate(folder), "--max-streams-per-caller", STREAMS_PER_USER]
    with Provider() as provider, machine(folder, *flags, *provider.flags) as server:
        server.provider = provider
        yield server


def commit(stub, path, **options):
    return stub.Commit(database=DATABASE, writes=[{"update": {"name": f"{DATABASE}/documents/{path}"}}], **options)


def commits(server):
    return server.metric("firebrick_calls_total", method="Commit", code="OK")


@contextlib.contextmanager
def one_client_each(server, token=None):
    """HTTP clients with one connection each, by the worker that it leads to."""
    with contextlib.ExitStack() as stack:
        clients = {}
        while len(clients) < len(server.workers):
            client = stack.enter_context(server.rest(token, limits=httpx.Limits(keepalive_expiry=None)))
            _, port, *_ = client.get("/healthz").extensions["network_stream"].get_extra_info("client_addr")
            clients.setdefault(server.worker_of(port), client)
        yield clients


def test_the_embedded_engine_is_refused_with_the_way_out():
    result = firebrick("serve", "--project", PROJECT, "--workers", 2, "--data", "mine")
    assert result.returncode == 1
    assert "`firebrick copy --from mine --to postgresql://...`" in result.stderr


def test_a_mistake_in_the_settings_is_told_once(tmp_path):
    flags = ["--workers", 3, "--storage", storage_url("postgres"), "--port", 0, "--rules", tmp_path / "absent.rules"]
    result = firebrick("serve", "--project", PROJECT, *flags)
    assert (result.returncode, result.stderr.count("absent.rules")) == (1, 1), result.stderr


def test_connections_are_spread_evenly(served):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_connection(("127.0.0.1", served.port))) for _ in range(30)]
        ports = [each.getsockname()[1] for each in sockets]
        spread = collections.Counter(wait_until(lambda port=port: served.worker_of(port)) for port in ports)
    assert len(spread) == 3 and max(spread.values()) - min(spread.values()) <= 2, spread


def test_googles_sdk_writes_and_listens_over_tls(served):
    certificate = str(served.cwd / "cert.pem")
    env = {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": certificate, "REQUESTS_CA_BUNDLE": certificate}
    key = json.loads(served.key.path.read_text()) | {"token_uri": f"{served.url}/firebrick/v1/token"}
    (served.cwd / "backend.json").write_text(json.dumps(key))
    env["GOOGLE_APPLICATION_CREDENTIALS"] = str(served.cwd / "backend.json")
    subprocess.run([sys.executable, "-c", BACKEND, served.address], env=os.environ | env, check=True, timeout=120)


def test_a_users_quota_and_the_metrics_are_the_machines(served):
    stubs = [served.grpc(served.provider.token("ann")) for _ in range(STREAMS_PER_USER + 1)]
    for stub in stubs:
        stub.DeleteDocument(name=f"{DATABASE}/documents/users/ann")
    listeners = [Listener(stub) for stub in stubs[:-1]]
    assert [listener.add("users/ann") for listener in listeners] == ["OK"] * STREAMS_PER_USER
    assert Listener(stubs[-1]).add("users/ann") == "RESOURCE_EXHAUSTED"
    wait_until(lambda: served.metric("firebrick_listeners") == STREAMS_PER_USER)
    wait_until(lambda: served.metric("firebrick_calls_total", method="DeleteDocument", code="OK") == len(stubs))
    assert served.metric("firebrick_workers") == 3
    stubs[0].close()
    wait_until(lambda: Listener(stubs[-1]).add("users/ann") == "OK")
    for stub in stubs:
        stub.close()


def test_each_request_of_a_webchannel_may_reach_another_worker(served):
    with one_client_each(served) as clients:
        first, second, third = clients.values()
        channel = WebChannel(first, "Write", {"database": DATABASE}, served.provider.token("bob"))
        channel.http = second
        (hello,) = channel.read(1)
        name, text = f"{DATABASE}/documents/users/bob", "é🧱" * 150_000
        writes = [{"update": {"name": name, "fields": {"text": {"stringValue": text}}}}]
        channel.http = third
        channel.send({"streamToken": hello["streamToken"], "writes": writes})
        assert "commitTime" in channel.read(1)[0]
        assert channel.request("GET", TYPE="terminate").status_code == 200
        for channel.http in (first, second):
            assert channel.request("GET", RID="rpc", CI=1).text == "Error: Unknown SID"
        channel.sid = "made.up"
        assert channel.request("GET", RID="rpc", CI=1).text == "Error: Unknown SID"

        target = {"database": DATABASE, "addTarget": {"targetId": 1, "documents": {"documents": [name]}}}
        channel = WebChannel(third, "Listen", target, served.provider.token("bob"))
        channel.http = first
        assert channel.read(2)[1]["documentChange"]["document"]["fields"]["text"]["stringValue"] == text
        channel.request("GET", TYPE="terminate")


def test_new_rules_reach_every_worker_and_the_console_shows_what_each_decided(served):
    rules, path = served.cwd / "firestore.rules", f"/v1/{DATABASE}/documents/news/a"
    with one_client_each(served) as clients:
        assert {client.get(path).status_code for client in clients.values()} == {403}
        with served.rest() as rest:
            decisions = rest.get("/console/api/rules", params={"database": DATABASE}).json()["decisions"]
        assert [each["allowed"] for each in decisions if each["path"] == "news/a"] == [False] * 3
        rules.write_text(rules.read_text().replace("/public/", "/news/"))
        wait_until(lambda: {client.get(path).status_code for client in clients.values()} == {404})


def test_another_machine_reaches_each_worker_through_the_one_port(served, tmp_path):
    with machine(tmp_path, workers=1, url=served.storage) as other, one_client_each(served) as clients:
        addresses = {server["address"] for server in status(other)["servers"]}
        assert addresses == {other.address, *(f"{served.address}/{number}" for number in (1, 2, 3))}
        for client in clients.values():
            channel = WebChannel(client, "Write", {"database": DATABASE}, served.provider.token("cat"))
            with other.rest(None) as channel.http:
                assert "streamToken" in channel.read(1)[0]
                channel.request("GET", TYPE="terminate")


def test_dead_workers_are_replaced_and_nothing_is_lost(tmp_path):
    with machine(tmp_path, workers=2) as server, Workload([copy.copy(server) for _ in range(4)], DATABASE) as workload:
        workload.avoid(*workload.servers[:2])
        workload.avoid(*workload.servers[2:])  # so that it expects any connection to break
        workload.avoid()
        counted = 0
        for restarts, worker in enumerate(server.workers, 1):
            workload.wait_for_commits()
            worker.kill()
            wait_until(lambda restarts=restarts: server.output.count("serving again") == restarts)
            assert counted <= (counted := commits(server)), "a counter fell"
        workload.wait_for_commits()
        wait_until(lambda: server.metric("firebrick_worker_restarts_total") == 2)
        assert [each["state"] for each in status(server)["servers"]] == ["live", "live"]
        assert "worker 2 was ended by signal 9" in server.output


@pytest.mark.long
def test_a_worker_that_keeps_dying_waits_longer_and_one_that_hangs_is_replaced(tmp_path):
    with machine(tmp_path, workers=2) as server:
        (tmp_path / "firestore.rules").rename(tmp_path / "away")
        first, second = server.workers
        first.kill()
        wait_until(lambda: "starts again in 2 s" in server.output)
        (tmp_path / "away").rename(tmp_path / "firestore.rules")
        wait_until(lambda: "serving again" in server.output)
        second.suspend()
        for n in range(10):
            with server.grpc() as stub:
                commit(stub, f"notes/{n}")
        wait_until(lambda: "worker 2 has hung" in server.output and server.output.count("serving again") == 2)


def test_stopping_answers_every_write_that_it_applies(tmp_path):
    with machine(tmp_path) as server, ThreadPoolExecutor(6) as threads:
        answered, under_way = set(), threading.Barrier(7)

        def write(client):
            with server.grpc() as stub:
                for n in itertools.count():
                    try:
                        commit(stub, f"notes/{client}-{n}")
                    except grpc.RpcError as error:
                        return error.code().name
                    answered.add(f"{client}-{n}")
                    if n == 3:
                        under_way.wait()
            return None

        endings, workers = threads.map(write, range(6)), server.workers
        under_way.wait()
        assert server.stop() == 0
        assert set(endings) == {"UNAVAILABLE"}
        assert not any(worker.is_running() for worker in workers)
        assert '"error"' not in server.output

        server.start("--workers", 2)
        query = protos.RunQueryRequest(parent=f"{DATABASE}/documents")
        query.structured_query.from_.add(collection_id="notes")
        assert {each.document.name.rpartition("/")[2] for each in server.grpc().RunQuery(query)} == answered

        workers = server.workers
        server.stop(signal.SIGKILL)
        wait_until(lambda: all(map(has_ended, workers)), "the workers to follow their supervisor")


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
