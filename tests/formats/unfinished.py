"""A data folder whose server was killed in the middle of every kind of background work.

`python -m tests.formats.unfinished VERSION PYTHONPATH` has the release at that path make one.
"""

import sys
import tarfile
import tempfile
from pathlib import Path

from msgspec import msgpack

from firebrick.database.config import Config, Index, IndexField, IndexSpec
from firebrick.transfer.commands import Begin
from tests.support.automation import AUTHOR_NAME, LIKE_COUNT, LIKES_RECEIVED, Model, Receiver, write
from tests.support.servers import Server, wait_until

PROJECT = "fixture"
DATABASE = f"projects/{PROJECT}/databases/(default)"
RESTORED = f"projects/{PROJECT}/databases/restored"
RULES = "service cloud.firestore { match /databases/{d}/documents/posts/{post} { allow read; } }"


def write_settings(folder, url):
    trigger = '[[trigger]]\nname = "{0}"\npath = "{0}/{{id}}"\nformat = "json"\nurl = "{1}"\n'
    tables = AUTHOR_NAME + LIKE_COUNT + LIKES_RECEIVED + trigger.format("mail", url) + trigger.format("orders", url)
    (folder / "firebrick.toml").write_text("trigger-backlog-hours = 1000000\n" + tables)  # however old the fixture is


def send(rest, command):
    response = rest.post(f"/firebrick/v1/{RESTORED}/load", content=msgpack.encode(command))
    assert response.is_success, response.text


def make(folder, version, python_path):
    with Receiver() as receiver:
        write_settings(folder, receiver.url)
        with Server(cwd=folder, env={"PYTHONPATH": python_path}) as server:
            _start_work(server, receiver)
            server.kill()
    with tarfile.open(Path(__file__).with_name(f"unfinished-{version}.tar.gz"), "x:gz") as archive:
        archive.add(folder / "firebrick-data", "firebrick-data", filter=lambda f: None if "/LOG" in f.name else f)


def _start_work(server, receiver):
    db, rest, model = server.client(PROJECT), server.rest(), Model(server, PROJECT)

    def delete_all(collection_id):
        response = rest.post(f"/v1/{DATABASE}:bulkDeleteDocuments", json={"collectionIds": [collection_id]})
        return response.raise_for_status().json()["name"]

    # Work that ends: uploaded rules, derived fields, an event and an operation.
    upload = {"rules": {"files": [{"content": RULES}]}}
    rest.put(f"/emulator/v1/projects/{PROJECT}:securityRules", json=upload).raise_for_status()
    write(db, {"users/ann": {}, "posts/p": {"authorId": "ann"}, "likes/a": {"postId": "p"}, "mail/sent": {"n": 0}})
    write(db, {"drafts/a": {}, "notes/free": {}, "notes/locked": {}})
    write(db, {f"posts/a{n:03}": {"authorId": "ann"} for n in range(500)})  # as many as one step visits
    model.settle()
    receiver.wait_for(1)
    ended = delete_all("drafts")
    wait_until(lambda: rest.get(f"/v1/{ended}").json().get("done"))
    server.stop()  # which stores the triggers' cursors
    server.restart()
    db, rest, stub = server.client(PROJECT), server.rest(), server.grpc()

    # A copy that is partly spread, a count and a bulk delete wait for a transaction.
    transaction = stub.BeginTransaction(database=DATABASE).transaction
    for path in ("posts/p", "notes/locked"):
        stub.GetDocument(name=f"{DATABASE}/documents/{path}", transaction=transaction)
    db.document("users/ann").update({"name": "Ann"})
    wait_until(lambda: db.document("posts/a000").get().to_dict().get("authorName"))
    write(db, {"likes/b": {"postId": "p"}})
    waiting = delete_all("notes")

    # A restore has begun, with a unique index that it has to postpone.
    unique = Index(1, IndexSpec.of("users", False, [IndexField(("email",), "asc")], unique="DENSE"), "admin")
    send(rest, Begin("token", Config(edition="enterprise", indexes=(unique,))))

    # The endpoint rejects events.
    receiver.answer = lambda request: 500
    for n in range(2):
        write(db, {"mail/rejected": {"n": n}})
    write(db, {"orders/waiting": {"n": 0}})
    wait_until(lambda: len(receiver.requests) > 6)
    assert db.document("posts/p").get().to_dict() == {"authorId": "ann", "likeCount": 1}
    assert not rest.get(f"/v1/{waiting}").json().get("done")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make(Path(scratch), *sys.argv[1:])
