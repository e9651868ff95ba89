"""Search indexes in real servers: how they come to be, what they survive, and whom they keep secrets from."""

import json
import shutil
from random import Random

import pytest
from google.cloud import firestore
from google.cloud.firestore_v1.base_vector_query import DistanceMeasure
from google.cloud.firestore_v1.pipeline_expressions import DocumentMatches
from google.cloud.firestore_v1.vector import Vector

from firebrick.model import codec, protos, values
from tests.support import clients, docs
from tests.support.cluster import servers_on
from tests.support.engines import storage_url
from tests.support.pipelines import collection, field, fn, request, rows, stage
from tests.support.searches import BEST, ranked
from tests.support.servers import embedded, firebrick, wait_until

PROJECT = "p"
DATABASE = f"projects/{PROJECT}/databases/(default)"
TEXT = {"fieldPath": "text", "searchConfig": {"textSpec": {}}}
VECTOR = {"fieldPath": "v", "vectorConfig": {"dimension": 2, "flat": {}}}
REBUILT = "will be built again"
RULES = """rules_version = '2';
service cloud.firestore { match /databases/{database}/documents {
  match /c/{id} { allow read: if resource.data.owner == request.auth.uid; }
  match /users/{uid}/c/{id} { allow read: if uid == request.auth.uid; }
}}"""


@pytest.fixture
def index_file(tmp_path):
    file = tmp_path / "indexes.json"
    file.write_text(json.dumps({"indexes": [{"collectionGroup": "c", "fields": [one]} for one in (TEXT, VECTOR)]}))
    return file


def fill(db, numbers, word="brick"):
    batch = db.batch()
    for number in numbers:
        batch.set(db.document(f"c/{number}"), {"text": f"{word} number{number}", "v": Vector([number, 1])})
    batch.commit()


def with_word(db, word, **how):
    results = db.pipeline().collection("c").search(DocumentMatches(word)).execute(**how)
    return sorted(int(result.id) for result in results)


def nearest(db, number, **how):
    query = db.collection("c").find_nearest("v", Vector([number, 1]), 1, DistanceMeasure.EUCLIDEAN)
    return [int(document.id) for document in query.get(**how)]


def listed(server):
    with server.rest() as rest:
        return rest.get(f"/firebrick/v1/{DATABASE}/indexes").raise_for_status().json()["indexes"]


def wait_until_ready(server):
    wait_until(lambda: [index["state"] for index in listed(server)] == ["READY"] * 2, "the indexes")


def test_the_manual(db):
    scope = {"db": db}
    for block in docs.blocks("search.md", "python"):
        exec(block, scope)
    assert scope["hybrid"]


def test_in_dev_they_appear_on_first_use_and_follow_a_clear():
    with embedded() as server, server.rest() as rest:
        db = server.client(PROJECT)
        assert with_word(db, "brick") == nearest(db, 1) == listed(server) == []
        fill(db, range(100))
        assert with_word(db, "number7") == nearest(db, 7) == [7]
        wait_until_ready(server)
        assert with_word(db, "number8") == nearest(db, 8) == [8]
        assert all(index["origin"] == "auto" and index["uses"] for index in listed(server))
        rest.delete(f"/emulator/v1/{DATABASE}/documents").raise_for_status()
        fill(db, [50])
        assert with_word(db, "brick") == nearest(db, 7) == [50]


def test_a_transaction_locks_what_it_searched_and_the_past_can_be_searched(index_file):
    with embedded(indexes=index_file, concurrency_mode="optimistic") as server:
        db = server.client(PROJECT)
        fill(db, range(0, 400, 2))
        wait_until_ready(server)
        before = db.document("c/0").get().read_time
        attempts = []

        @firestore.transactional
        def search(transaction):
            attempts.append((with_word(db, "kiln", transaction=transaction), nearest(db, 7.1, transaction=transaction)))
            if len(attempts) == 1:
                fill(db, [7], "kiln")
            transaction.set(db.document("log/1"), {})

        search(db.transaction())
        assert attempts == [([], [8]), ([7], [7])]
        db.document("c/8").delete()
        assert with_word(db, "number8") == with_word(db, "kiln", read_time=before) == []
        assert with_word(db, "number8", read_time=before) == [8]
        query = db.collection("c").find_nearest("v", Vector([7.1, 1]), 1, DistanceMeasure.EUCLIDEAN)._to_protobuf()
        with server.grpc() as stub:
            asked = {
                "structured_query": protos.StructuredQuery.FromString(type(query).serialize(query)),
                "read_time": before,
            }
            assert next(stub.RunQuery(parent=f"{DATABASE}/documents", **asked)).document.name.endswith("/c/8")


def test_hidden_documents_change_neither_results_nor_scores(tmp_path):
    (tmp_path / "rules").write_text(RULES)
    random = Random(1)
    texts = [" ".join(random.choices(["merger", "layoffs", "lunch", "plan"], k=1 + n % 9)) for n in range(80)]
    mine = stage.where(fn.equal(field("owner"), "ann"))
    asked = [
        [
            collection("c"),
            stage.search(query=fn.document_matches("merger OR layoffs"), sort=BEST),
            mine,
            stage.limit(5),
        ],
        [collection("users/ann/c"), ranked("merger plan")],
        [collection("c"), _scored(fn.and_(fn.document_matches("merger"), fn.equal(field("owner"), "ann")))],
    ]
    with embedded(rules=tmp_path / "rules") as server, server.grpc(clients.mock_token("ann")) as ann:

        def write(owner, texts):
            batch = (db := server.client(PROJECT)).batch()
            for number, text in enumerate(texts):
                for path in f"c/{owner}{number}", f"users/{owner}/c/{number}":
                    batch.set(db.document(path), {"owner": owner, "text": text})
            batch.commit()

        def seen():
            return [rows(ann.ExecutePipeline(request(DATABASE, stages))) for stages in asked]

        write("ann", texts)
        alone = seen()
        assert all(alone) and len({row["score"] for row in alone[1]}) > 3
        write("bo", ["merger merger plan " * 40] * 100)
        assert seen() == alone
        with pytest.raises(Exception, match="PERMISSION_DENIED"):
            list(ann.ExecutePipeline(request(DATABASE, [collection("c"), ranked("merger")])))


def _scored(query):
    return stage.search(query=query, sort=BEST, add_fields={"score": fn.score()})


def test_a_text_index_keeps_its_language(server, rest, project):
    groups = f"/v1/projects/{project}/databases/(default)/collectionGroups"
    db, options = server.client(project), {"textLanguage": "de", "textLanguageOverrideFieldPath": "language"}
    db.document("c/1").set({"text": "Häuser"})
    index = {"queryScope": "COLLECTION", "fields": [TEXT], "searchIndexOptions": options}
    operation = rest.post(f"{groups}/c/indexes", json=index).raise_for_status().json()["name"]
    wait_until(lambda: rest.get(f"/v1/{operation}").json().get("done"))
    (made,) = rest.get(f"{groups}/c/indexes").json()["indexes"]
    assert (made["state"], made["searchIndexOptions"]) == ("READY", options)
    assert with_word(db, "Haus") == [1]


@pytest.mark.slow
def test_kill_9_costs_no_rebuild_even_during_a_build(start_server, index_file):
    server = start_server()
    for start in range(0, 40_000, 500):
        with server.grpc() as stub:
            stub.Commit(_commit(range(start, start + 500)))
    server.restart("--indexes", index_file)

    def done():
        return min(
            index.get("documentsDone", 40_000) for index in listed(server) if index["fields"][0]["mode"] == "search"
        )

    wait_until(lambda: done() > 17_000, "progress")
    assert " of 40,000" in firebrick("indexes", "list", "--project", PROJECT, env=server.env).stdout or done() == 40_000
    server.restart("--indexes", index_file)
    assert wait_until(done, "the build to go on") >= 16_000
    wait_until_ready(server)
    db, folders = server.client(PROJECT), _index_folders(server)
    for folder in folders:
        (folder / "mark").touch()
    fill(db, [40_000, 5], "kiln")
    db.document("c/6").delete()
    server.restart("--indexes", index_file)
    wait_until_ready(server)
    db = server.client(PROJECT)
    assert with_word(db, "kiln OR number6 OR number39999") == [5, 39_999, 40_000]
    assert nearest(db, 6.1) + nearest(db, 50_000) == [7, 40_000]
    assert REBUILT not in server.output and all((folder / "mark").exists() for folder in folders)


def _commit(numbers):
    made = protos.CommitRequest(database=DATABASE)
    for number in numbers:
        write = made.writes.add(update={"name": f"{DATABASE}/documents/c/{number}"})
        codec.encode_fields({"text": f"brick number{number}", "v": values.Vector.of([number, 1])}, write.update.fields)
    return made


def _index_folders(server):
    folders = list((server.cwd / "firebrick-data/search/0").glob("*/*"))
    assert len(folders) == 2
    return folders


def _flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 3] ^= 1
    file.write_bytes(content)


def _largest(folder):
    return max(folder.iterdir(), key=lambda file: file.stat().st_size)


HARMS = [
    lambda folder: _flip_a_bit(_largest(folder)),
    lambda folder: _flip_a_bit(folder / "manifest"),
    lambda folder: _largest(folder).unlink(),
    lambda folder: _largest(folder).write_bytes(b""),
]


@pytest.mark.slow
def test_files_that_are_damaged_or_lost_are_built_again(start_server, index_file):
    server = start_server("--indexes", index_file)
    fill(server.client(PROJECT), range(400))

    def check(number):
        db = server.client(PROJECT)
        assert with_word(db, f"number{number}") == nearest(db, number) == [number]
        wait_until_ready(server)
        assert with_word(db, f"number{number}") == nearest(db, number) == [number]

    for harm in HARMS:
        check(7)
        assert server.stop() == 0
        for folder in _index_folders(server):
            harm(folder)
        server.restart()
        check(7)
        assert server.output.count(REBUILT) == 2
    for folder in _index_folders(server):  # and while it runs
        shutil.rmtree(folder)
    fill(server.client(PROJECT), [1000])
    wait_until(lambda: server.output.count(REBUILT) == 4, "the loss to be noticed")
    check(1000)


@pytest.mark.slow
def test_they_follow_a_restore_and_tables_that_are_put_back_as_they_were(start_server, index_file, tmp_path):
    server = start_server("--indexes", index_file)
    tables = server.cwd / "firebrick-data/rocksdb"
    fill(server.client(PROJECT), range(100))
    assert firebrick("backup", tmp_path / "backup", "--project", PROJECT, env=server.env).returncode == 0
    server.stop()
    shutil.copytree(tables, tmp_path / "tables")

    def put_back():
        server.stop()
        shutil.rmtree(tables)
        shutil.copytree(tmp_path / "tables", tables)
        server.restart()

    def restore():
        done = firebrick("restore", tmp_path / "backup", "--project", PROJECT, "--replace", env=server.env)
        assert done.returncode == 0, done.stderr

    server.restart()
    for go_back in put_back, restore:
        db = server.client(PROJECT)
        wait_until_ready(server)
        db.recursive_delete(db.collection("c"))
        assert with_word(db, "brick") == nearest(db, 7) == []
        go_back()
        wait_until_ready(server)
        db = server.client(PROJECT)
        assert with_word(db, "number7") == nearest(db, 7) == [7]


@pytest.mark.parametrize("engine", ["postgres", "mongodb"])
def test_each_server_of_a_cluster_sees_every_commit(engine, index_file, tmp_path):
    recipe = ["--storage", storage_url(engine), "--indexes", index_file], {"cwd": tmp_path}
    with servers_on(recipe, recipe) as servers:
        dbs = [server.client(PROJECT) for server in servers]
        fill(dbs[0], range(1000, 1400))
        for server in servers:
            wait_until_ready(server)
        for number in range(12):
            fill(dbs[number % 2], [number], f"kiln{number}")
            dbs[0].document(f"c/{number - 1}").delete()
            for db in dbs:
                assert with_word(db, "kiln*") == nearest(db, -5) == [number]
        assert {folder.name for folder in (tmp_path / "firebrick-data/search").glob("*/")} == {"0", "1"}
        assert not any(REBUILT in server.output for server in servers)
