"""A transaction whose Commit goes unanswered is applied once, whatever its SDK does next."""

import asyncio
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from google.cloud import firestore

from firebrick.database import receipts
from firebrick.model import protos
from tests.api.helpers import fails, update
from tests.support import clients, embedded, programs
from tests.support.relay import Relay
from tests.support.servers import wait_until
from tests.support.sessions import Session


def balance(db):
    return db.document("c/account").get().get("n")


@pytest.mark.parametrize("fault", ["dropped connection", "killed server"])
def test_python(start_server, project, fault):
    server, runs = start_server(), []
    db = server.client(project)
    db.document("c/account").set({"n": 100})

    @firestore.transactional
    def withdraw(transaction, account):
        transaction.update(account, {"n": account.get(transaction=transaction).get("n") - 10})
        relay.swallowing = not runs
        runs.append(transaction.id)

    with Relay(server.port) as relay, ThreadPoolExecutor() as pool:
        client = clients.sdk(relay.address, project)
        done = pool.submit(withdraw, client.transaction(), client.document("c/account"))
        wait_until(lambda: balance(db) == 90, "the commit")
        if fault == "killed server":
            server.restart()
        relay.hang_up()
        done.result()
    assert (balance(server.client(project)), len(runs)) == (90, 1)


@pytest.mark.parametrize(
    ("timeout", "outcome"), [(100_000, "ok after 1"), (1500, "code 6 after 1")], ids=["dropped", "timed out"]
)
def test_node(server, db, project, timeout, outcome):
    db.document("c/account").set({"n": 100})
    with Relay(server.port) as relay, programs.node_command(Path(__file__).with_name("resent_commit.mjs")) as command:
        environment = {**os.environ, "FIRESTORE_EMULATOR_HOST": relay.address}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([*command, project, str(timeout)], env=environment, **pipes) as node:
            assert node.stdout.readline() == "ready\n"
            relay.swallowing = True
            print(file=node.stdin, flush=True)
            wait_until(lambda: balance(db) == 90, "the commit")
            if "code" in outcome:
                wait_until(lambda: b"Rollback" in relay.sent or relay.sent.count(b"c/account") > 1, "it to give up")
            relay.hang_up()
            assert node.stdout.readline().strip() == outcome
    assert balance(db) == 90


def increment(database, transaction):
    write = update(database, "c/account", {}, update_mask={})
    write.update_transforms.add(field_path="n", increment={"integer_value": 1})
    return protos.CommitRequest(database=database, writes=[write], transaction=transaction.id)


def test_only_the_same_request_gets_the_same_answer(stub, database, db):
    transaction = Session(stub, database)
    response = stub.Commit(increment(database, transaction))
    assert stub.Commit(increment(database, transaction)) == response
    with fails("ABORTED"):
        transaction.commit({"c/account": {"n": 5}})
    assert balance(db) == 1


def test_copies_that_arrive_together_agree_with_the_data(stub, database, db):
    def send(request):
        try:
            return stub.Commit(request).SerializeToString()
        except grpc.RpcError as error:
            return error.code().name

    db.document("c/account").set({"n": 0})
    with ThreadPoolExecutor(4) as pool:
        answers = [set(pool.map(send, [increment(database, Session(stub, database))] * 4)) for _ in range(30)]
        late = increment(database, Session(stub, database))  # on a slow engine, all of those may be aborted
        answers.append({send(late), *pool.map(send, [late] * 4)})
    assert all(len(answer) == 1 for answer in answers)
    assert balance(db) == sum(answer != {"ABORTED"} for answer in answers) > 0


async def test_old_receipts_are_removed(monkeypatch):
    monkeypatch.setattr(receipts, "_TRIM_SECONDS", 0.01)
    async with embedded.open_database() as database:
        transaction = database.leader().transactions.begin(False)

        async def prepare(draft):
            draft.receipt = receipts.row_for(database, transaction.id, [b""])

        draft = await database.transact(prepare, transaction)
        await asyncio.sleep(0.05)
        assert (await receipts.settle(database, transaction.id)).committed.time == draft.time
        monkeypatch.setattr(receipts, "_KEEP_SECONDS", 0)
        while await receipts.settle(database, transaction.id):
            await asyncio.sleep(0.01)
