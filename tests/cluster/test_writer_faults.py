"""A follower stops, or loses the engine's answer, while it holds a ticket. Everyone else's commits wait behind that."""

import itertools
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest

from tests.support.cluster import sequencer_of, servers_on
from tests.support.engines import SHARED_ENGINES, storage_url
from tests.support.servers import firebrick, wait_until
from tests.support.tickets import increment, until_ticketed

RESUME_SECONDS = 2

# A file named `fault` in the server's folder says what is to happen to its next batch that swaps a slot.
FAULTS = """
import os, pathlib, signal
from pymongo.asynchronous.client_session import AsyncClientSession
from firebrick.storage.contract import Uncertain
from firebrick.storage.mongodb.store import MongoStore
from firebrick.storage.postgres.store import PostgresStore

order = pathlib.Path("fault")
stops_at_commit = False

def stop():
    os.kill(os.getpid(), signal.SIGSTOP)

async def commit(session, commit=AsyncClientSession.commit_transaction):
    global stops_at_commit
    if stops_at_commit:
        stops_at_commit = False
        stop()
    await commit(session)

def faulty(apply):
    async def apply_badly(store, batch, swap):
        global stops_at_commit
        fault = ""
        if batch and swap.key[4:5] == b"d" and order.exists():
            fault = order.read_text()
            order.unlink()
        stops_at_commit |= fault == "stop within"
        if fault == "stop before":
            stop()
        position = None if fault == "doubt before" else await apply(store, batch, swap)
        if fault == "stop after":
            stop()
        if fault.startswith("doubt"):
            raise Uncertain("the answer was lost")
        return position
    return apply_badly

AsyncClientSession.commit_transaction = commit
for store in (MongoStore, PostgresStore):
    store.apply = faulty(store.apply)
"""


class Scene:
    """A sequencer, a follower that comes to harm, and one that does not."""

    def __init__(self, url, servers, project, database):
        self.url, self.database = url, database
        self.sequencer, self.victim, self.witness = servers
        self.sequencer.client(project).document("first/write").set({})
        assert sequencer_of(database, servers) is self.sequencer
        self._numbers = itertools.count()
        for server in (self.victim, self.witness):
            until_ticketed(server, lambda _, server=server: self.add(server))

    def add(self, server, path=None):
        """Returns the count after the increment."""
        with server.grpc() as stub:
            writes = [increment(self.database, path or f"c/{next(self._numbers)}")]
            return (
                stub.Commit(database=self.database, writes=writes).write_results[0].transform_results[0].integer_value
            )

    def harm(self, threads, fault):
        """Write through the victim until a ticket meets the fault. Returns that write's path, and its call."""
        order = self.victim.cwd / "fault"
        order.write_text(fault)
        while True:
            call = threads.submit(self.add, self.victim, path := f"harmed/{next(self._numbers)}")
            wait_until(lambda call=call: call.done() or not order.exists())
            if not order.exists():
                if fault.startswith("stop"):
                    wait_until(lambda: psutil.Process(self.victim.process.pid).status() == psutil.STATUS_STOPPED)
                return path, call
            assert call.result() == 1


@pytest.fixture(scope="module", params=SHARED_ENGINES)
def cluster(request, tmp_path_factory):
    url, folder = storage_url(request.param), tmp_path_factory.mktemp("faults")
    (folder / "sitecustomize.py").write_text(FAULTS)
    flags = ["--storage", url, "--primary-region", "east", "--region"]
    faulty = {"env": {"PYTHONPATH": str(folder)}}
    with servers_on(([*flags, "east"], {}), ([*flags, "west"], faulty), ([*flags, "west"], {})) as servers:
        yield url, servers


@pytest.fixture
def scene(cluster, project, database):
    return Scene(*cluster, project, database)


@pytest.fixture
def threads(scene):
    with ThreadPoolExecutor(1) as threads:
        yield threads
        scene.victim.process.send_signal(signal.SIGCONT)


def stops(scene):
    """On PostgreSQL a batch is one call, so a server cannot stop within it."""
    return ["stop before", "stop after"] + ["stop within"] * scene.url.startswith("mongodb")


def test_a_paused_writer_is_fenced_and_its_write_is_applied_once(scene, threads):
    for fault in stops(scene):
        path, call = scene.harm(threads, fault)
        is_applied = fault == "stop after"
        assert scene.add(scene.witness, path) == 1 + is_applied
        assert scene.add(scene.sequencer, path) == 2 + is_applied
        scene.victim.process.send_signal(signal.SIGCONT)
        assert call.result() == (1 if is_applied else 3)
        assert scene.add(scene.witness, path) == 4


@pytest.mark.parametrize("fault", ["doubt before", "doubt after"])
def test_a_batch_in_doubt_is_applied_once(scene, threads, fault):
    path, call = scene.harm(threads, fault)
    assert (call.result(), scene.add(scene.witness, path)) == (1, 2)


def test_a_killed_writer_is_fenced(scene, threads):
    path, call = scene.harm(threads, stops(scene)[-1])
    scene.victim.kill()
    assert isinstance(call.exception(), grpc.RpcError)
    assert scene.add(scene.witness, path) == (1 if scene.url.startswith("mongodb") else 2)
    scene.victim.restart()


@pytest.mark.long
def test_commits_resume_within_two_seconds(scene, threads):
    for fault, is_killed in itertools.product(stops(scene), (False, True)):
        path, call = scene.harm(threads, fault)
        began = time.monotonic()
        if is_killed:
            scene.victim.kill()
        scene.add(scene.witness, path)
        print(f"{fault}, {'killed' if is_killed else 'paused'}: {time.monotonic() - began:.2f} s")
        assert time.monotonic() - began < RESUME_SECONDS
        scene.victim.restart() if is_killed else scene.victim.process.send_signal(signal.SIGCONT)
        call.exception()


def test_a_new_sequencer_fences_the_tickets_of_the_last(scene, threads):
    path, call = scene.harm(threads, stops(scene)[-1] if scene.url.startswith("mongodb") else "stop before")
    scene.sequencer.kill()
    assert scene.add(scene.witness, path) == 1
    scene.victim.process.send_signal(signal.SIGCONT)
    assert (call.result(), scene.add(scene.witness, path)) == (2, 3)
    firebrick("verify", "--storage", scene.url).check_returncode()
    scene.sequencer.restart()
