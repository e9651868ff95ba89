import contextlib
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC

import pytest
from google.cloud import firestore

from firebrick.model.values import Timestamp
from firebrick.transfer import archive
from firebrick.transfer.frames import Page
from tests.support import clients, cluster, engines, production, programs
from tests.support.servers import embedded, firebrick, wait_until
from tests.support.transfer import EXPORT, admin_client, clone, command, contents, documents, expected, put

ACCOUNTS = 2500  # several scans of a snapshot
RULES = "service cloud.firestore { match /databases/{d}/documents { match /posts/{p} { allow read; } } }"
INDEXES = {
    "indexes": [
        {
            "collectionGroup": "posts",
            "queryScope": "COLLECTION",
            "fields": [{"fieldPath": "a", "order": "ASCENDING"}, {"fieldPath": "b", "order": "DESCENDING"}],
        }
    ],
    "fieldOverrides": [{"collectionGroup": "posts", "fieldPath": "until", "ttl": True, "indexes": []}],
}


@contextlib.contextmanager
def transfers(db):
    """Move money between accounts, and open new ones, for as long as the block runs."""
    done, moved = threading.Event(), []

    def work(source):
        while not done.is_set():
            batch = db.batch()
            for amount in (-7, 7):
                account = db.document(f"accounts/{source.randrange(ACCOUNTS + 200)}")
                batch.set(account, {"balance": firestore.Increment(amount)}, merge=True)
            moved.append(batch.commit())

    with ThreadPoolExecutor(2) as threads:
        workers = [threads.submit(work, random.Random(seed)) for seed in range(2)]
        try:
            wait_until(lambda: len(moved) > 10)
            yield moved
        finally:
            done.set()
        for worker in workers:
            worker.result()


def check_backup_under_load(writer, reader, project, file):
    put(writer, f"projects/{project}/databases/(default)", {f"accounts/{n}": {"balance": 100} for n in range(ACCOUNTS)})
    with transfers(writer.client(project)) as moved:
        before = len(moved)
        command(reader, "backup", file, "--project", project)
        assert len(moved) > before
    command(reader, "restore", file, "--project", copy := clients.new_project())
    balances = [int(fields["balance"]["integerValue"]) for fields in contents(writer, copy).values()]
    assert sum(balances) == 100 * ACCOUNTS and set(balances) != {100}
    assert writer.client(copy).collection("accounts").order_by("balance").count().get()[0][0].value == len(balances)


def test_a_backup_under_write_load_is_consistent(server, project, tmp_path):
    check_backup_under_load(server, server, project, tmp_path / "backup")


@pytest.mark.parametrize("engine", ["postgres", "mongodb"])
def test_on_a_cluster_through_a_server_that_does_not_sequence(engine, project, database, tmp_path):
    recipe = ("--storage", engines.storage_url(engine), "--files", tmp_path), {}
    with cluster.servers_on(recipe, recipe) as servers:
        put(servers[0], database, {"accounts/0": {}})
        leader = cluster.sequencer_of(database, servers)
        (follower,) = (server for server in servers if server is not leader)
        check_backup_under_load(leader, follower, project, tmp_path / "backup")
        command(follower, "restore", tmp_path / "backup", "--replace")
        assert command(follower, "delete", "accounts/0", "-r", "--project", project) == "Deleted 1 document\n"
        command(follower, "import", EXPORT, "--project", project)
        with admin_client(follower) as admin:
            request = {"name": database, "output_uri_prefix": "saved", "collection_ids": ["types", "posts", "comments"]}
            admin.export_documents(request).result()
            name = admin.create_database(parent=f"projects/{project}", database_id="second", database={}).result().name
            admin.import_documents({"name": name, "input_uri_prefix": "saved"}).result()
        assert contents(leader, project, "second") == expected(project, "second")


def test_a_restore_replaces_only_when_asked_and_keeps_times(server, project, database, tmp_path):
    file = tmp_path / "backup"
    command(server, "import", EXPORT, "--project", project)
    put(server, database, {"posts/p1": {"title": "Edited"}})
    before = documents(server, project)
    command(server, "backup", file, "--project", project)
    put(server, database, {"posts/later": {}})
    assert "--replace" in command(server, "restore", file, fails=True)
    whole = file.read_bytes()
    for damaged in (whole[:-3], whole[:200] + bytes([whole[200] ^ 1]) + whole[201:], b"", b"{}"):
        file.write_bytes(damaged)
        assert "not a Firebrick backup" in command(server, "restore", file, "--replace", fails=True)
    file.write_bytes(whole)

    with server.rest() as rest:
        rest.patch(f"/v1/{database}", json={"deleteProtectionState": "DELETE_PROTECTION_ENABLED"}).raise_for_status()
        assert "delete protection" in command(server, "restore", file, "--replace", fails=True)
        rest.patch(f"/v1/{database}", json={"deleteProtectionState": "DELETE_PROTECTION_DISABLED"}).raise_for_status()
    assert "posts/later" in contents(server, project)
    command(server, "restore", file, "--replace")
    assert documents(server, project) == before


def test_large_documents_go_a_few_to_a_frame(server, project, database, tmp_path):
    put(server, database, {f"files/{n}": {"content": bytes(1_000_000)} for n in range(8)})
    command(server, "backup", tmp_path / "backup", "--project", project)
    pages = [len(frame.documents) for frame in archive.read(tmp_path / "backup") if isinstance(frame, Page)]
    assert (max(pages), sum(pages)) == (2, 8)


@pytest.mark.slow
def test_a_new_server_gets_indexes_rules_and_keys(start_server, tmp_path):
    (tmp_path / "rules").write_text(RULES)
    (tmp_path / "indexes").write_text(json.dumps(INDEXES))
    data, file = tmp_path / "data", tmp_path / "backup"
    key, revoked, foreign = (production.Key(data, project) for project in ("shop", "shop", "other"))
    revoked.revoke()
    flags = "--project", "shop", "--project", "other"
    old = start_server(
        *flags, "--data", data, "--rules", tmp_path / "rules", "--indexes", tmp_path / "indexes", command="serve"
    )
    command(old, "import", EXPORT, "--key", key.path)
    with old.rest(key.token) as rest:
        rest.post("/v1/projects/shop/databases?databaseId=second", json={}).raise_for_status()
        rest.patch("/v1/projects/shop/databases/second/documents/a/b", json={}).raise_for_status()
        export = {"outputUriPrefix": "shops"}
        name = rest.post("/v1/projects/shop/databases/(default):exportDocuments", json=export).json()["name"]
        wait_until(lambda: rest.get(f"/v1/{name}").json().get("done"))
    with old.rest(foreign.token) as rest:
        assert rest.get("/v1/projects/shop/databases").status_code == 403
        export = {"inputUriPrefix": "shops"}
        name = rest.post("/v1/projects/other/databases/(default):importDocuments", json=export).json()["name"]
        assert wait_until(lambda: rest.get(f"/v1/{name}").json().get("error"))["code"] == 7
    with old.rest(None) as rest:
        assert rest.get("/v1/projects/shop/databases").status_code == 403
    assert "another project" in command(old, "backup", file, "--key", foreign.path, "--project", "shop", fails=True)
    command(old, "backup", file, "--key", key.path)

    new = start_server(*flags, command="serve")
    result = firebrick("restore", file, "--with-ttl", "--server", new.address, "--key", key.path, cwd=new.cwd)
    assert result.returncode == 0, result.stderr
    assert json.loads(command(new, "indexes", "export", "--key", key.path)) == INDEXES

    def status(token, path, database="(default)"):
        with new.rest(token) as rest:
            return rest.get(f"/v1/projects/shop/databases/{database}/documents/{path}").status_code

    assert [status(token, "types/empty") for token in (key.token, revoked.token, foreign.token)] == [200, 401, 401]
    assert (status(None, "posts/p1"), status(None, "types/empty"), status(key.token, "a/b", "second")) == (
        200,
        403,
        200,
    )


def test_the_servers_index_file_overrules_a_backups_ttl_policy(start_server, tmp_path):
    file, indexes = tmp_path / "backup", tmp_path / "indexes.json"
    indexes.write_text(json.dumps(INDEXES))
    server = start_server("--indexes", indexes)
    put(server, "projects/shop/databases/(default)", {"posts/p": {}})
    command(server, "backup", file)
    indexes.write_text(json.dumps(INDEXES).replace('"ttl": true, ', ""))
    server.restart()
    command(server, "restore", file, "--replace", "--with-ttl")
    [override] = json.loads(command(server, "indexes", "export"))["fieldOverrides"]
    assert not override.get("ttl")


def has_ttl(server, *options):
    overrides = json.loads(command(server, "indexes", "export", *options))["fieldOverrides"]
    return any(override.get("ttl") for override in overrides)


def test_a_ttl_policy_that_was_ended_comes_back_only_when_asked(server, rest, project, database, tmp_path):
    file, field = tmp_path / "backup", f"/v1/{database}/collectionGroups/posts/fields/until?updateMask=ttlConfig"
    rest.patch(field, json={"ttlConfig": {}}).raise_for_status()
    command(server, "backup", file, "--project", project)
    rest.patch(field, json={}).raise_for_status()
    assert "TTL policy on until in posts" in command(server, "restore", file, "--project", project)
    assert not has_ttl(server, "--project", project)
    command(server, "restore", file, "--project", project, "--with-ttl")
    assert has_ttl(server, "--project", project)


def test_a_restored_copy_keeps_what_has_expired(tmp_path):
    file, indexes = tmp_path / "backup", tmp_path / "indexes.json"
    with embedded() as source:
        put(source, production.DATABASE, {"posts/p": {"until": Timestamp(0)}})
        command(source, "backup", file)
    indexes.write_text(json.dumps(INDEXES))
    with production.serving(tmp_path, indexes=indexes) as server:
        key = server.key()
        for database in ("drill", "(default)"):
            command(server, "restore", file, "--key", key.path, "--database", database)
        rest, post = server.rest(key.token), "/v1/projects/shop/databases/{}/documents/posts/p"
        wait_until(lambda: rest.get(post.format("(default)")).status_code == 404, "the file's policy to apply")
        assert rest.get(post.format("drill")).is_success and not has_ttl(
            server, "--key", key.path, "--database", "drill"
        )


def test_a_clone_has_no_ttl_policy_from_the_general_index_file(start_server, tmp_path):
    (tmp_path / "indexes.json").write_text(json.dumps(INDEXES))
    server, source = start_server("--indexes", tmp_path / "indexes.json"), "projects/shop/databases/(default)"
    written = put(server, source, {"posts/p": {"until": Timestamp(0)}}).ToDatetime(UTC)
    wait_until(lambda: not contents(server, "shop"), "it to expire")
    clone(server, source, "recovered", written)
    for _ in range(2):
        [override] = json.loads(command(server, "indexes", "export", "--database", "recovered"))["fieldOverrides"]
        assert not override.get("ttl") and list(contents(server, "shop", "recovered")) == ["posts/p"]
        server.restart()


def create_index(rest, database, *fields, **settings):
    """Returns the error that the build ended with, if any."""
    index = {"queryScope": "COLLECTION", "fields": fields, **settings}
    name = rest.post(f"/v1/{database}/collectionGroups/users/indexes", json=index).raise_for_status().json()["name"]
    return wait_until(lambda: (operation := rest.get(f"/v1/{name}").json()).get("done") and operation).get("error")


def index_states(rest, database):
    return [index["state"] for index in rest.get(f"/v1/{database}/collectionGroups/-/indexes").json()["indexes"]]


def test_a_copy_keeps_duplicates_from_before_a_unique_index(server, rest, project, tmp_path):
    parent = f"projects/{project}/databases"
    with admin_client(server) as admin:
        edition = {"database_edition": "ENTERPRISE"}
        source = admin.create_database(parent=f"projects/{project}", database_id="source", database=edition).result()
        with_duplicates = put(server, source.name, {"users/a": {"email": "x"}, "users/b": {"email": "x"}})
        without = put(server, source.name, {"users/b": {"email": "y"}})
        assert not create_index(rest, source.name, {"fieldPath": "email", "order": "ASCENDING"}, unique=True)
        for copy, time in (("broken", with_duplicates), ("sound", without)):
            snapshot = {"database": source.name, "snapshot_time": {"seconds": time.seconds, "nanos": time.nanos}}
            admin.clone_database(
                {"parent": f"projects/{project}", "database_id": copy, "pitr_snapshot": snapshot}
            ).result()
    assert contents(server, project, "broken")["users/b"] == {"email": {"stringValue": "x"}}
    wait_until(lambda: index_states(rest, f"{parent}/broken") == ["NEEDS_REPAIR"])
    wait_until(lambda: index_states(rest, f"{parent}/sound") == ["READY"])

    command(server, "backup", tmp_path / "backup", "--project", project, "--database", "source")
    command(server, "restore", tmp_path / "backup", "--database", "restored")
    assert index_states(rest, f"{parent}/restored") == ["READY"]
    for copy in ("sound", "restored"):
        duplicate = {"fields": {"email": {"stringValue": "y"}}}
        assert rest.patch(f"/v1/{parent}/{copy}/documents/users/c", json=duplicate).status_code == 409


def test_a_restore_keeps_a_document_that_a_later_index_took_over_the_limit(server, rest, project, database, tmp_path):
    put(server, database, {"users/a": {"tags": list(range(14_000)), "age": 1}})
    for order in ("ASCENDING", "DESCENDING"):
        fields = {"fieldPath": "tags", "arrayConfig": "CONTAINS"}, {"fieldPath": "age", "order": order}
        assert not create_index(rest, database, *fields)
    before = documents(server, project)
    command(server, "backup", tmp_path / "backup", "--project", project)
    command(server, "restore", tmp_path / "backup", "--replace")
    assert documents(server, project) == before


def test_an_array_too_large_to_index_holds_up_neither_other_fields_nor_a_restore(server, project, database, tmp_path):
    with admin_client(server) as admin:

        def configure(field, **settings):
            name = f"{database}/collectionGroups/users/fields/{field}"
            admin.update_field(field={"name": name, "index_config": settings}).result(60)

        configure("tags", indexes=[])
        put(server, database, {"users/a": {"tags": list(range(40_001)), "age": 1}})
        configure("age", indexes=[])
        configure("tags", uses_ancestor_config=True)
    command(server, "backup", tmp_path / "backup", "--project", project)
    command(server, "restore", tmp_path / "backup", "--replace")
    query = server.client(project).collection("users").where(filter=firestore.FieldFilter("tags", "array_contains", 7))
    assert [found.id for found in query.select([]).get()] == ["a"]


def test_a_restore_brings_back_only_the_keys_that_are_asked_for(tmp_path):
    file = tmp_path / "backup"
    with production.serving(tmp_path / "old") as old:
        own, asked, leaked, revoked = keys = [old.key() for _ in range(4)]
        revoked.revoke()
        old.rest(own.token).get(f"/v1/{production.DATABASE}/documents/a").raise_for_status()
        command(old, "backup", file, "--key", own.path)
        leaked.revoke()
    with production.serving(tmp_path / "new") as new:

        def restore(*flags, fails=False):
            return command(new, "restore", file, "--data", tmp_path / "new/data", *flags, fails=fails)

        def working():
            return [key for key in keys if new.rest(key.token).get("/firebrick/v1/databases").is_success]

        assert leaked.id in restore("--keys-only", fails=True) and working() == []
        assert "had been revoked" in restore("--keys-only", "--with-key", revoked.id, fails=True)
        assert leaked.id in restore("--key", own.path) and working() == [own]
        restore("--keys-only", "--with-key", asked.id)
        assert working() == [own, asked]
        production.run_keys(tmp_path / "new/data", "revoke", asked.id)
        assert "stays so" in restore("--keys-only", "--with-key", asked.id) and working() == [own]


def test_an_old_key_comes_back_on_a_server_that_is_reached_by_its_public_name(tmp_path):
    port, file = programs.free_port(), tmp_path / "backup"
    public = {"port": port, "public_url": f"http://127.1:{port}"}  # leads to loopback, without looking like it
    with production.serving(tmp_path / "old", **public) as old:
        key = old.key()
        old.rest(key.token).patch(f"/v1/{production.DATABASE}/documents/a/b", json={}).raise_for_status()
        command(old, "backup", file, "--key", key.path)
    with production.serving(tmp_path / "new", **public):
        elsewhere = firebrick("restore", file, "--key", key.path)
        assert elsewhere.returncode and "on another machine" in elsewhere.stderr
        there = firebrick("restore", file, "--key", key.path, "--data", tmp_path / "new/data")
        assert there.returncode == 0 and f"Restored the key {key.id}" in there.stdout, there.stderr
