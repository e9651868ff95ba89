"""Whatever anyone was told is still there after a power cut, which unlike `kill -9` drops what was not synced."""

import contextlib
import itertools
import os
import shutil
import subprocess
import sys
from concurrent import futures
from pathlib import Path
from random import Random

import grpc
import pytest

from tests.api.helpers import update
from tests.support import listening
from tests.support.automation import Receiver
from tests.support.production import DATABASE, PROJECT, Key, run_keys
from tests.support.servers import Server, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a compiler")

_CHANCE_SECONDS = 0.5  # for news to get out that must not


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    built = tmp_path_factory.mktemp("library") / "synced.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", built, Path(listening.__file__).with_name("synced.c")], check=True)
    return built


class Machine(Server):
    def __init__(self, library, folder, *flags, **options):
        self.data, self._notes = folder / "data", folder / "synced"
        self._notes.touch()
        env = {"LD_PRELOAD": str(library), "SYNCED": str(self._notes)}
        super().__init__("--data", self.data, *flags, env=env, **options)

    def synced(self):
        lines = (line.split(" ", 1) for line in self._notes.read_text().splitlines())
        return {path: int(size) for size, path in lines}

    def cut_power_and_restart(self):
        self.kill()
        synced = self.synced()
        for pattern in ("*.log", "*.sst", "*.blob", "MANIFEST-*"):  # RocksDB only appends to these
            for file in self.data.glob(f"rocksdb/{pattern}"):
                os.truncate(file, synced.get(str(file), 0))
        self.start()

    def __exit__(self, *exception):
        self.kill()  # a sync may be held
        super().__exit__(*exception)


def stored(stub):
    query = {"from_": [{"collection_id": "c"}], "select": {"fields": [{"field_path": "__name__"}]}}
    found = stub.RunQuery(parent=f"{DATABASE}/documents", structured_query=query)
    return {each.document.name.rpartition("/")[2] for each in found if each.HasField("document")}


def test_no_answer_read_listener_or_trigger_comes_before_the_sync(library, tmp_path):
    with Receiver() as receiver, futures.ThreadPoolExecutor() as threads:
        (tmp_path / "firebrick.toml").write_text(f'[[trigger]]\npath = "c/{{id}}"\nurl = "{receiver.url}"\n')
        with Machine(library, tmp_path, "--project", PROJECT, cwd=tmp_path) as machine, machine.grpc() as stub:
            listener = listening.Listener(stub, DATABASE)
            listener.add(1, listening.query_target(DATABASE, "c"))
            listener.read()
            stub.Commit(database=DATABASE, writes=[update(DATABASE, "c/first", {})])
            listener.read("change c/first")
            receiver.wait_for(1)

            heard = threads.submit(listener.read, "change c/unsynced")
            answer = threads.submit(stub.Commit, database=DATABASE, writes=[update(DATABASE, "c/unsynced", {})])
            wait_until(lambda: answer.done() or "held" in machine.synced(), "the sync")
            query = threads.submit(stored, stub)
            get = threads.submit(stub.GetDocument, name=f"{DATABASE}/documents/c/unsynced")
            futures.wait([heard, answer], _CHANCE_SECONDS)
            told = {
                "answer": answer.done(),
                "listener": heard.done(),
                "query": query.done() and "unsynced" in query.result(),
                "get": get.done() and not get.exception(),
                "trigger": len(receiver.requests) > 1,
            }
            assert not [way for way in told if told[way]]
            machine.cut_power_and_restart()
            with machine.grpc() as stub:
                assert stored(stub) == {"first"}


def test_keys_and_revocations_are_synced_before_anyone_learns_of_them(library, tmp_path):
    flags = "--project", PROJECT
    with futures.ThreadPoolExecutor() as threads, Machine(library, tmp_path, *flags, command="serve") as machine:
        kept, revoked = Key(machine.data, PROJECT), Key(machine.data, PROJECT)
        revoked.revoke()
        machine.cut_power_and_restart()
        for key, status in ((kept, 404), (revoked, 401)):
            assert machine.rest(key.token).get(f"/v1/{DATABASE}/documents/c/d").status_code == status

        making = threads.submit(
            subprocess.run,
            [sys.executable, "-m", "firebrick", "keys", "create", *flags, "--name=unsynced", "--data", machine.data],
            capture_output=True,
        )
        wait_until(lambda: making.done() or "held" in machine.synced(), "the sync")
        listing = threads.submit(run_keys, machine.data, "list")
        futures.wait([making, listing], _CHANCE_SECONDS)
        assert not making.done() and not (listing.done() and "unsynced" in listing.result().output)


def test_power_cuts_under_load_lose_nothing_acknowledged(library, tmp_path):
    acknowledged, numbers = set(), itertools.count()

    def write_until_cut(stub, seed):
        random = Random(seed)
        with contextlib.suppress(grpc.RpcError):
            while True:
                name, data = str(next(numbers)), random.randbytes(random.choice([10, 500_000]))
                stub.Commit(database=DATABASE, writes=[update(DATABASE, f"c/{name}", {"data": data})])
                acknowledged.add(name)

    with futures.ThreadPoolExecutor(4) as threads, Machine(library, tmp_path) as machine:
        for goal in (20, 200):  # by the second, RocksDB has begun new logs and written a table
            with machine.grpc() as stub:
                writers = [threads.submit(write_until_cut, stub, goal + seed) for seed in range(4)]
                wait_until(lambda goal=goal: len(acknowledged) >= goal, "writes")
                machine.cut_power_and_restart()
                for writer in writers:
                    writer.result()
            with machine.grpc() as stub:
                assert acknowledged <= stored(stub)
