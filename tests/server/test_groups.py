"""A call that is served in a group cannot be told from one that is served alone."""

import asyncio
import collections
import contextlib
import re
import threading
from random import Random

import pytest

from firebrick.model import protos
from firebrick.model.errors import Code
from firebrick.server import grpc
from firebrick.service.api import FIRESTORE
from firebrick.storage.contract import StorageError
from tests.support import automation, http2, rules
from tests.support.clients import mock_token
from tests.support.engines import storage_url
from tests.support.production import DATABASE, PROJECT, serving
from tests.support.servers import embedded, wait_until

ROOT = f"{DATABASE}/documents"
RULES = """
match /open/{id} { allow read, write; }
match /posts/{id} { allow read, write; }
match /likes/{id} { allow read, write; }
match /own/{uid} { allow read, write: if request.auth.uid == uid; }
match /small/{id} { allow get: if resource.data.n < 2; allow write: if request.resource.data.n < 3; }
match /gated/{id} { allow read, write: if exists(/databases/$(database)/documents/open/ann); }
"""
INCREMENT = {"update_transforms": [{"field_path": "n", "increment": {"integer_value": 1}}]}


def request(client, method, token, timeout=None, **fields):
    """A call's stream and frames. Sent at once, they arrive whole, so the call may join a group."""
    payload = getattr(protos, f"{method}Request")(**fields).SerializeToString()
    headers = http2.GRPC[:2] + [("authorization", f"Bearer {token}")] * bool(token)
    headers += [("grpc-timeout", timeout)] * bool(timeout)
    return client.request(FIRESTORE + method, headers, len(payload).to_bytes(5) + payload)


def outcomes(client, streams):
    """The status, its message and the response of each stream."""
    bodies, ends = collections.defaultdict(bytes), {}
    for frame in client.frames():
        if frame.kind == http2.DATA:
            bodies[frame.stream] += frame.payload
        elif frame.kind == http2.HEADERS and "grpc-status" in frame.payload:
            ends[frame.stream] = Code(int(frame.payload["grpc-status"])), frame.payload.get("grpc-message", "")
            if ends.keys() >= set(streams):
                break
    return [(*ends[stream], bodies[stream][5:]) for stream in streams]


def send(client, *calls):
    client.send(b"".join(frames for _, frames in calls))
    return [stream for stream, _ in calls]


def commit(client, path, token="owner", fields=None, **options):
    writes = [rules.write(DATABASE, path, fields or {"n": 1})]
    return request(client, "Commit", token, database=DATABASE, writes=writes, **options)


def random_call(random):
    def path():
        collection = random.choice(["open", "open", "own", "small", "gated", "posts", "likes"])
        return f"{collection}/{random.choice(['ann', 'bob'])}"

    def write():
        fields = {"n": random.randrange(4), "postId": "ann"}
        shapes = [(None, {}), (fields, {}), (fields, {}), (fields, {"update_mask": {"field_paths": ["n"]}})]
        shapes += [({}, {"update_mask": {}, **INCREMENT}), ({"__bad__": 1}, {})]
        shapes += [(fields, {"current_document": {"exists": random.random() < 0.5}})]
        fields, more = random.choice(shapes)
        return rules.write(DATABASE, path(), fields, **more)

    token = random.choice(["owner", mock_token("ann"), mock_token("ann"), None])
    name = f"{ROOT}/{random.choice([path(), path(), path(), 'open/large'])}"
    return random.choice(
        [
            ("GetDocument", token, {"name": name}),
            ("BatchGetDocuments", token, {"database": DATABASE, "documents": [name]}),
            ("Commit", token, {"database": DATABASE, "writes": [write()]}),
            ("Commit", token, {"database": DATABASE, "writes": [write(), write()]}),
        ]
    )


def without_times(method, body):
    message = getattr(protos, f"{method}Response", protos.Document).FromString(body)
    return re.sub(r"\s*(seconds|nanos): \d+", "", str(message))


def observe(is_grouping):
    """All that clients and operators can learn of some seeded calls."""
    random, answers, sampled = Random(0), [], collections.Counter()
    with automation.embedded_with(automation.LIKE_COUNT) as server, http2.Client(server.port, 2**30) as client:
        node = server.node
        node.app.groups.is_open = is_grouping
        rules.upload(server, PROJECT, RULES)
        server.client(PROJECT).document("open/large").set({"text": "x" * 40_000})
        lookup, commits = node.service.recorder.lookup, node.service.recorder.commits
        node.service.recorder.lookup = lambda db, paths, *rest, **more: (
            sampled.update(("get", path) for path in paths) or lookup(db, paths, *rest, **more)
        )
        node.service.recorder.commits = lambda db, changes, seconds: (
            sampled.update(("write", w.path) for each in changes for w in each.writes) or commits(db, changes, seconds)
        )
        node.service.guard.meter = lambda db, path: sampled.update([("look-up", path)])
        log, decisions = node.service.guard.of(node.databases.opened[DATABASE]).decisions, collections.deque()
        log._entries = [decisions, decisions]  # so that it forgets none
        with server.rest() as rest:
            for _ in range(300):
                method, token, fields = random_call(random)
                ((code, message, body),) = outcomes(client, send(client, request(client, method, token, **fields)))
                answers.append((code, message, without_times(method, body)))
                if method == "Commit" and code is Code.OK and re.search("likes/|posts/", str(fields)):
                    rest.get(f"/firebrick/v1/{DATABASE}/model", params={"wait": True}).raise_for_status()
            wait_until(lambda: not node.calls.running)
            counts = re.findall(r"^firebrick_\w+_total\{.*(?:Commit|GetDocument).*", rest.get("/metrics").text, re.M)
    decisions = [decision for time, *decision in decisions]
    return {"answers": answers, "decisions": decisions, "samples": sampled, "metrics": sorted(counts)}


def test_clients_rules_metrics_and_the_doctor_see_the_same(monkeypatch):
    groups, serve_group = [], grpc.serve_group
    monkeypatch.setattr(grpc, "serve_group", lambda group: groups.append(group) or serve_group(group))
    alone = observe(False)
    assert not groups and all(alone.values()) and len({code for code, _, _ in alone["answers"]}) >= 5
    together = observe(True)
    assert len(groups) > 200
    for kind, seen in alone.items():
        assert together[kind] == seen, kind


def test_reads_that_arrive_together_are_each_judged_by_their_own_look_ups(monkeypatch):
    source = """
    function after(id) { return get(/databases/$(database)/documents/links/$(id)).data.next; }
    match /near/{id} { allow get: if after(request.auth.uid) == id; }
    match /far/{id} { allow get: if after(after(after(after(request.auth.uid)))) == id; }
    """
    alone, serve = [], grpc.serve
    with embedded() as server, http2.Client(server.port) as client:
        rules.upload(server, PROJECT, source)
        db, users = server.client(PROJECT), "abcde"
        for user, following in zip(users, "bcdef", strict=True):
            db.document(f"links/{user}").set({"next": following, "text": "x" * (40_000 if user == "e" else 1)})
            for collection in ("near", "far"):
                db.document(f"{collection}/{following}").set({})
        monkeypatch.setattr(grpc, "serve", lambda *arguments: alone.append(1) or serve(*arguments))

        def granted(*reads):
            calls = [request(client, "GetDocument", mock_token(user), name=f"{ROOT}/{path}") for user, path in reads]
            alone.clear()
            return [code is Code.OK for code, _, _ in outcomes(client, send(client, *calls))]

        reads = [(user, f"near/{other}") for user in users for other in "bcdef"]
        assert granted(*reads) == [ord(path[-1]) == ord(user) + 1 for user, path in reads]
        assert granted(("a", "far/e"), ("a", "far/f"), ("b", "far/f"), ("z", "near/b")) == [True, False, True, False]
        assert granted(("a", "near/b"), ("b", "near/c"), ("a", "near/b")) == [True] * 3 and not alone


@contextlib.contextmanager
def stalled_reads(server):
    """The engine does not answer the reads of documents. Yields an event that is set once one waits."""
    store, waits, is_stalled = server.node.store, threading.Event(), [True]
    documents = server.node.databases.opened[DATABASE].layout.documents

    def stalling(read):
        async def slowly(keys):
            while is_stalled and (keys if isinstance(keys, bytes) else keys[0]).startswith(documents):
                waits.set()
                await asyncio.sleep(0.005)
            return await read(keys)

        return slowly

    store.get, store.get_many = stalling(store.get), stalling(store.get_many)
    try:
        yield waits
    finally:
        is_stalled.clear()


def test_keys_are_held_to_their_project_and_their_rights(tmp_path):
    with serving(tmp_path, projects=(PROJECT, "other")) as server, http2.Client(server.port) as client:
        tokens = [key.token for key in (server.key(), server.key("--read-only"), server.key(project="other"))]
        for _ in range(2):  # the second time, each token is known
            calls = [commit(client, "private/a", token) for token in tokens]
            codes = [code for code, _, _ in outcomes(client, send(client, *calls))]
            calls = [request(client, "GetDocument", token, name=f"{ROOT}/private/a") for token in tokens]
            codes += [code for code, _, _ in outcomes(client, send(client, *calls))]
            assert [code is Code.OK for code in codes] == [True, False, False, True, True, False]


def test_a_users_requests_count_toward_their_memory(tmp_path):
    with serving(tmp_path, max_memory_mib=1) as server, http2.Client(server.port) as client:
        for size, expected in [(10, Code.OK), (10_000, Code.RESOURCE_EXHAUSTED), (20, Code.OK)]:
            ((code, _, _),) = outcomes(client, send(client, commit(client, "public/a", None, {"text": "x" * size})))
            assert code is expected
        assert not server.node.calls.ledger.memory.held


@pytest.mark.parametrize("ending", ["cancellation", "deadline", "revocation"])
def test_a_commit_that_has_ended_is_not_applied_later_and_the_others_are(tmp_path, ending):
    with serving(tmp_path) as server, http2.Client(server.port) as client:
        key, other = server.key(), server.key()
        outcomes(client, send(client, commit(client, "c/first", key.token), commit(client, "c/first", other.token)))
        with stalled_reads(server) as waits:
            timeout = "1m" if ending == "deadline" else None
            ended, kept = send(
                client, commit(client, "c/ended", key.token, timeout=timeout), commit(client, "c/kept", other.token)
            )
            waits.wait()
            if ending == "cancellation":
                client.send(http2.cancel(ended))
            elif ending == "revocation":
                key.revoke()
            wait_until(lambda: len(server.node.calls.running) == 1, "the call to end", 10)
        assert outcomes(client, [kept])[0][0] is Code.OK
        calls = [request(client, "GetDocument", other.token, name=f"{ROOT}/c/{name}") for name in ("ended", "kept")]
        assert [code for code, _, _ in outcomes(client, send(client, *calls))] == [Code.NOT_FOUND, Code.OK]


def test_a_cluster_stops_retrying_a_commit_that_has_ended():
    with embedded(storage=storage_url("postgres"), ephemeral=False) as server, http2.Client(server.port) as client:
        outcomes(client, send(client, commit(client, "c/first")))
        store, failures = server.node.store, []
        apply, documents = store.apply, server.node.databases.opened[DATABASE].layout.documents

        async def refuse_documents(batch, swap):
            if not any(key.startswith(documents) for key in batch):
                return await apply(batch, swap)
            failures.append(batch)
            raise StorageError("the engine is away")

        store.apply = refuse_documents
        ended, kept = send(client, commit(client, "c/ended"), commit(client, "c/kept"))
        wait_until(lambda: len(failures) > 2)
        client.send(http2.cancel(ended))
        wait_until(lambda: len(server.node.calls.running) == 1)
        seen = len(failures)
        wait_until(lambda: len(failures) > seen + 1)  # an attempt that had been sequenced may still land
        store.apply = apply
        assert outcomes(client, [kept])[0][0] is Code.OK
        calls = [request(client, "GetDocument", "owner", name=f"{ROOT}/c/{name}") for name in ("ended", "kept")]
        assert [code for code, _, _ in outcomes(client, send(client, *calls))] == [Code.NOT_FOUND, Code.OK]


def test_no_group_outlives_the_calls_in_progress():
    left = []
    with contextlib.ExitStack() as later, embedded(drain_seconds=0.05) as server:
        client = later.enter_context(http2.Client(server.port))
        outcomes(client, send(client, commit(client, "c/a")))
        waits = later.enter_context(stalled_reads(server))
        send(client, commit(client, "c/b"), request(client, "GetDocument", "owner", name=f"{ROOT}/c/a"))
        waits.wait()

        async def look():
            left.append([task for task in asyncio.all_tasks() if "serve_group" in repr(task)])

        server.node.on_stop.append(look)
    assert left == [[]]


@pytest.mark.parametrize(
    ("fields", "is_masked", "stays", "author"),
    [
        ({"n": 2}, True, True, "Ann"),
        ({"authorId": "ann", "authorName": "Ann", "likeCount": 0, "n": 2}, False, True, "Ann"),
        ({"authorId": "ann", "n": 2}, False, False, "Ann"),
        ({"authorName": "Forged"}, True, False, "Ann"),
        ({"likeCount": 0.0, "n": 2}, True, False, "Ann"),
        ({"authorId": "bob"}, True, False, "Bob"),
    ],
)
def test_a_write_stays_in_its_group_only_if_no_derived_field_needs_correcting(fields, is_masked, stays, author):
    declared = automation.AUTHOR_NAME + automation.LIKE_COUNT
    with automation.embedded_with(declared) as server, http2.Client(server.port, 2**30) as client:
        db, committer, alone = server.client(PROJECT), server.node.service.committer, []
        automation.write(db, {"users/ann": {"name": "Ann"}, "users/bob": {"name": "Bob"}})
        automation.write(db, {"posts/p": {"authorId": "ann", "n": 1}})
        automation.Model(server, PROJECT).settle()
        commit_alone = committer.commit
        committer.commit = lambda *arguments: alone.append(arguments) or commit_alone(*arguments)
        mask = {"update_mask": {"field_paths": list(fields)}} if is_masked else {}
        writes = [rules.write(DATABASE, "posts/p", fields, **mask)]
        ((code, _, _),) = outcomes(
            client, send(client, request(client, "Commit", "owner", database=DATABASE, writes=writes))
        )
        post = db.document("posts/p").get()
        assert (code, not alone, post.get("authorName"), repr(post.get("likeCount"))) == (Code.OK, stays, author, "0")
