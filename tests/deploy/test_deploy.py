"""`firebrick deploy`, the history of rules, and which of a file and a deploy wins."""

import json
import logging

import pytest

from firebrick.model.errors import SetupError
from firebrick.rules import history
from tests.serve.test_index_file import in_force, index, override, save
from tests.support import engines
from tests.support.production import DATABASE, PROJECT, Key, serving
from tests.support.servers import embedded, wait_until
from tests.support.transfer import command

API = f"/firebrick/v1/{DATABASE}"


def allowing(collection):
    match = f"match /databases/{{d}}/documents/{collection}/{{id}} {{ allow read; }}"
    return f"rules_version = '2';\nservice cloud.firestore {{\n  {match}\n}}\n"


def readable(server, database=DATABASE):
    """The collections that a signed-out user may read."""
    with server.rest(None) as http:
        return "".join(each for each in "abc" if http.get(f"/v1/{database}/documents/{each}/x").status_code == 404)


@pytest.fixture
def app(tmp_path, monkeypatch):
    """The current folder, which is a Firebase project."""
    (folder := tmp_path / "app").mkdir()
    (folder / "firebase.json").write_text('{"firestore": {"rules": "app.rules", "indexes": "app.json"}}')
    (folder / "app.rules").write_bytes(allowing("b").replace("\n", "\r\n").encode("utf-8-sig"))
    save(folder / "app.json", [index("a", "b")])
    monkeypatch.chdir(folder)
    return folder


def run(server, key, *arguments, **options):
    return command(server, *arguments, "--key", key.path, **options)


def versions(server, key):
    return json.loads(run(server, key, "rules", "history", "--json"))["versions"]


def test_a_deploy_shows_the_difference_and_can_be_rolled_back(tmp_path, app, caplog):
    caplog.set_level(logging.INFO, "firebrick.audit")
    with serving(tmp_path, rules=allowing("a")) as server:
        key, reader = server.key("--name", "ci"), server.key("--read-only")
        shown = run(server, reader, "deploy", "--dry-run")
        assert "-  match /databases/{d}/documents/a/" in shown and "+  match /databases/{d}/documents/b/" in shown
        assert "+ build the index (a asc, b asc, __name__ asc) of posts" in shown
        assert "read-only" in run(server, reader, "deploy", fails=True)
        assert "read-only" in run(server, reader, "rules", "rollback", 1, fails=True)
        assert "no earlier version" in run(server, key, "rules", "rollback", fails=True)
        assert (readable(server), in_force(server, key)) == ("a", ([], []))

        assert "version 2" in run(server, key, "deploy", "-m", "commit 1f3a")
        assert (readable(server), in_force(server, key)) == ("b", ([index("a", "b")], []))
        assert "creating" not in run(server, key, "indexes", "list")
        again = run(server, key, "deploy")
        assert "rules are unchanged" in again and "indexes are unchanged" in again and "version 2" in again

        run(server, key, "rules", "rollback", "--dry-run")
        assert readable(server) == "b"
        assert "version 3" in run(server, key, "rules", "rollback")
        assert readable(server) == "a" and run(server, key, "rules", "show", 2) == allowing("b")
        assert [(each["number"], each["how"], each["who"], each["message"]) for each in versions(server, key)] == [
            (3, "rollback", f"ci (key {key.id})", "Back to version 1"),
            (2, "deploy", f"ci (key {key.id})", "commit 1f3a"),
            (1, "file", "", ""),
        ]
        assert "3 (in force)" in run(server, key, "rules", "history")
        assert "no such version" in run(server, key, "rules", "show", 10**30, fails=True)
    acts = [(each.fields["act"], each.fields["key"]) for each in caplog.records if each.name == "firebrick.audit"]
    assert [act for act, by in acts if by == key.id] == ["Deploy", "Deploy", "RollBackRules"]


@pytest.mark.parametrize(
    ("file", "content", "complaint"),
    [
        ("app.rules", b"service cloud.firestore {\n  match }", "app.rules:2:9: "),
        ("app.rules", allowing("b").encode("utf-16"), "not UTF-8"),
        ("app.json", b'{"indexes": [\n{"fields": []}]}', "app.json:2: "),
        ("app.json", None, "there is no file 'app.json'"),
    ],
)
def test_a_mistake_in_either_file_changes_nothing(tmp_path, app, file, content, complaint):
    (app / file).write_bytes(content) if content else (app / file).unlink()
    with serving(tmp_path, rules=allowing("a")) as server:
        key = server.key()
        assert complaint in run(server, key, "deploy", fails=True)
        assert (readable(server), in_force(server, key)) == ("a", ([], []))


def test_nothing_is_taken_away_unasked(tmp_path, app):
    with serving(tmp_path, rules=allowing("a")) as server:
        run(server, key := server.key(), "deploy", "--only", "indexes")
        wanted = [index("c", "d")], [override("until", ttl=True)]
        save(app / "app.json", *wanted)
        for answer in ("n\n", ""):
            shown = run(server, key, "deploy", input=answer, fails=True)
            assert "! drop the index (a asc, b asc, __name__ asc) of posts" in shown and "! delete documents" in shown
        emptied = {"indexes": {"name": "i", "content": "{}"}, "rules": {"name": "r", "content": allowing("c")}}
        assert server.rest(key.token).post(f"{API}/deploy", json=emptied).status_code == 409
        assert (readable(server), in_force(server, key)) == ("a", ([index("a", "b")], []))
        run(server, key, "deploy", input="y\n")
        assert (readable(server), in_force(server, key)) == ("b", wanted)


def test_a_build_that_fails_fails_the_deploy(tmp_path, app):
    save(app / "app.json", [index("slug", "site", unique=True)])
    with serving(tmp_path, edition="enterprise") as server:
        key, same = server.key(), {"fields": {"slug": {"stringValue": "x"}}}
        for name in "12":
            server.rest(key.token).patch(f"/v1/{DATABASE}/documents/posts/{name}", json=same).raise_for_status()
        assert "could not be built" in run(server, key, "deploy", fails=True)
        server.rest(key.token).delete(f"/v1/{DATABASE}/documents/posts/2").raise_for_status()
        run(server, key, "deploy")
        assert "ready" in run(server, key, "indexes", "list")


def test_the_later_of_a_deploy_and_a_change_to_the_file_wins(tmp_path, app, caplog):
    caplog.set_level(logging.INFO, "firebrick")
    hosts = {"rules": allowing("a"), "indexes": save(tmp_path / "indexes.json", [index("x", "y")], [override("body")])}
    with serving(tmp_path, **hosts) as server:
        run(server, key := server.key(), "deploy", "--yes")
    with serving(tmp_path, **hosts) as server:
        (tmp_path / "firestore.rules").write_text(allowing("a"))
        wait_until(lambda: "Reloaded" in caplog.text)
        assert (readable(server), in_force(server, key)) == ("b", ([index("a", "b")], []))
        assert "Kept the indexes" not in caplog.text
        (tmp_path / "firestore.rules").write_text(allowing("c"))
        wait_until(lambda: readable(server) == "c")
        run(server, key, "deploy")
    with serving(tmp_path, rules=None) as server:
        assert readable(server) == "b"
    with serving(tmp_path, rules=allowing("a"), indexes=save(hosts["indexes"], [index("y", "z")])) as server:
        assert (readable(server), in_force(server, key)[0]) == ("a", [index("a", "b"), index("y", "z")])
        assert [each["how"] for each in versions(server, key)] == ["file", "deploy", "file", "deploy", "file"]


def test_a_typo_on_the_host_does_not_stop_a_restart(tmp_path, caplog):
    file = save(tmp_path / "indexes.json", [index("a", "b")])
    with pytest.raises(SetupError, match=r"firestore\.rules:1:1"), serving(tmp_path, rules="typo"):
        pass
    with serving(tmp_path, rules=allowing("a"), indexes=file) as server:
        assert readable(server) == "a"
    file.write_text("{typo")
    with serving(tmp_path, rules="typo", indexes=file) as server:
        key = server.key()
        assert (readable(server), in_force(server, key)) == ("a", ([index("a", "b")], []))
        assert caplog.text.count("Kept the previous") == 2
        assert "has a mistake" in run(server, key, "indexes", "apply", fails=True)
        (tmp_path / "firestore.rules").write_text(allowing("b"))
        save(file, [index("a", "b"), index("c", "d")])
        wait_until(lambda: readable(server) == "b" and len(in_force(server, key)[0]) == 2)


def test_deployed_rules_and_backups(tmp_path, app):
    with serving(tmp_path, rules=allowing("a")) as server:
        run(server, key := server.key(), "deploy")
        run(server, key, "backup", tmp_path / "backup")
        (app / "app.rules").write_text(allowing("c"))
        run(server, key, "deploy")
        run(server, key, "restore", tmp_path / "backup", "--replace")
        assert (readable(server), in_force(server, key)[0]) == ("c", [index("a", "b")])
    with serving(tmp_path / "new", rules=allowing("a")) as server:
        run(server, key := server.key(), "restore", tmp_path / "backup")
        assert readable(server) == "b" and versions(server, key)[0]["how"] == "restore"


def test_serve_disregards_what_was_deployed_to_dev(tmp_path, app):
    with embedded(data=tmp_path / "data") as server:
        command(server, "deploy", "--project", PROJECT)
        assert readable(server) == "b"
    with serving(tmp_path, rules=None) as server:
        assert readable(server) == ""
        run(server, key := server.key(), "deploy")
        assert readable(server) == "b" and "deploy in dev" in run(server, key, "rules", "history")
        assert "no earlier version" in run(server, key, "rules", "rollback", fails=True)


def test_an_editor_is_told_of_mistakes_and_of_a_newer_version(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "VERSIONS_KEPT", 2)
    with serving(tmp_path, rules=allowing("a")) as server, server.rest(server.key().token) as http:

        def publish(collection, base):
            body = {"rules": {"name": "console", "content": allowing(collection)}, "baseVersion": base}
            return http.post(f"{API}/deploy", json=body).status_code

        (issue,) = http.post(f"{API}/rules:check", json={"name": "r", "content": "\n x"}).json()["issues"]
        assert (issue["line"], issue["column"], issue["severity"]) == (2, 2, "ERROR")
        assert [publish("b", 1), publish("c", 1), publish("c", 2)] == [200, 409, 200]
        assert [each["number"] for each in http.get(f"{API}/rules/versions").json()["versions"]] == [3, 2]
        assert http.get(f"{API}/rules/versions/1").status_code == 404


def test_any_server_of_a_cluster_takes_a_deploy(start_server, tmp_path, app):
    url = engines.storage_url("postgres")
    (tmp_path / "host.rules").write_text(allowing("a"))
    key = Key(tmp_path / "unused", PROJECT, storage=url)
    flags = "--project", PROJECT, "--storage", url, "--rules", tmp_path / "host.rules"
    first = start_server(*flags, command="serve")
    assert readable(first) == "a"
    run(second := start_server(*flags, command="serve"), key, "deploy")
    assert readable(first) == readable(second) == "b"
    first.restart()
    assert readable(first) == "b" and len(versions(first, key)) == 2
