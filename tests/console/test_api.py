import json
import random

import pytest

from tests.support.automation import Receiver, embedded_with
from tests.support.clients import mock_token
from tests.support.production import Key
from tests.support.transfer import command
from tests.support.watched import console_api, name_of, put

GETS = ["document", "children", "changes", "heatmap", "doctor", "billing", "ranges", "rules"]
GETS += ["extent", "export", "indexes", "usage", "slow-queries", "keys"]
POSTS = {
    "explain-write": {"path": "a/b"},
    "create-index": {"collection_id": "a", "group": False, "fields": [["x", "asc", 0], ["y", "desc", 0]]},
    "delete": {"path": "a", "recursive": True},
    "edit-document": {"path": "a/b", "fields": [], "creates": True},
    "import-file": {"text": ""},
    "check-import": {"text": ""},
    "measure-storage": {},
    "try-rules": {"method": "delete", "path": "a/b", "user": "ann"},
    "compare-rules": {"before": "a", "after": "b"},
    "to-json": {},
    "from-json": {"text": "{}"},
    "rows": {"query": {"from": [{"collectionId": "a"}], "limit": 1}},
    "count": {"query": {"from": [{"collectionId": "a"}]}},
}


def statuses(http, database):
    where = {"database": database, "path": "a/b"}
    answers = {name: http.get(f"/console/api/{name}", params=where) for name in GETS}
    answers |= {name: http.post(f"/console/api/{name}", params=where, json=body) for name, body in POSTS.items()}
    return {name: answer.status_code for name, answer in answers.items()}


def test_in_serve_every_endpoint_needs_a_key_of_the_project(start_server, project, database, tmp_path):
    data = tmp_path / "data"
    key, viewer, stranger = Key(data, project), Key(data, project, "--read-only"), Key(data, "other")
    server = start_server("--project", project, "--project", "other", "--data", data, command="serve")
    for token in (None, "owner", mock_token("ann"), stranger.token):
        assert set(statuses(server.rest(token), database).values()) <= {401, 403}
    assert set(statuses(server.rest(key.token), database).values()) == {200}
    assert [name for name, status in statuses(server.rest(viewer.token), database).items() if status != 200] == [
        "create-index",
        "delete",
        "edit-document",
        "import-file",
        "measure-storage",
    ]
    assert server.rest(None).get("/console/api/session").status_code in (401, 403)
    assert "give it with --key" in command(server, "get", "a/b", "--project", project, fails=True)
    server.rest(key.token).post(f"/v1/projects/{project}/databases?databaseId=made", json={}).raise_for_status()
    session = server.rest(key.token).get("/console/api/session").json()
    assert [each["name"] for each in session["databases"]] == [database, database.replace("(default)", "made")]


def test_the_site_is_served_under_a_strict_policy(server):
    with server.rest(None, follow_redirects=True) as http:
        page = http.get("/console")
        assert "<title>Firebrick" in page.text
        assert "default-src 'none'" in page.headers["content-security-policy"]
        assert "unsafe" not in page.headers["content-security-policy"]
        assert http.get("/console/js/main.js").headers["content-type"].startswith("text/javascript")
        assert http.get("/console/%2e%2e/api.py").status_code == 404


@pytest.mark.parametrize(
    ("endpoint", "arguments"),
    [
        ("children", {"path": "a//b"}),
        ("children", {"limit": 0}),
        ("children", {"database": "nonsense"}),
        ("document", {"path": "collection"}),
        ("document", {}),
        ("changes", {"since": "soon"}),
        ("heatmap", {"low": "xyz"}),
        ("heatmap", {"metric": "heat"}),
        ("heatmap", {"end": 2**70}),
        ("doctor", {"minutes": 10**6}),
    ],
)
def test_bad_arguments_are_refused(rest, database, endpoint, arguments):
    answer = rest.get(f"/console/api/{endpoint}", params={"database": database, **arguments})
    assert answer.json()["error"]["status"] == "INVALID_ARGUMENT"


@pytest.mark.parametrize(
    ("endpoint", "body"),
    [
        ("delete", b'{"recursive": true}'),
        ("delete", b'{"path": "a"}'),
        ("delete", b'{"path": "a", "recursive": true, "after": "a"}'),
        ("edit-document", b'{"path": "a/..", "fields": []}'),
        ("edit-document", b'{"path": "a/b", "fields": [{"field": "x", "after": {"integerValue": "x"}}]}'),
        ("edit-document", b'{"path": "a/b", "fields": [{"field": "x", "after": {}}]}'),
        ("from-json", b'{"text": "[]"}'),
        ("from-json", b'{"text": "{\\"a\\": 1e999}"}'),
        ("rows", b'{"query": {"from": [{"collectionId": "a"}]}}'),
        ("import-file", b'{"text": "{}"}'),
        ("import-file", b'{"path": "a", "format": "json", "text": "{\\"x/y/z\\": {}}"}'),
        ("import-file", b'{"path": "a", "format": "json", "text": "[1]"}'),
        ("explain-write", b'{"path": "a/b", "fields": "{\\"x\\": 1, \\"x.y\\": 1}"}'),
        ("explain-write", b"\xff"),
        ("explain-write", b'{"path": "a"}'),
        ("explain-write", b'{"path": "a/b", "fields": "[1]"}'),
        ("explain-write", b'{"path": "a/b", "fields": "{"}'),
        ("explain-write", b'{"path": "a/b", "fields": "{\\"__x__\\": 1}"}'),
        ("create-index", b'{"collection_id": "a/b", "group": false, "fields": [["x", "asc", 0]]}'),
        ("create-index", b'{"collection_id": "a", "group": false, "fields": []}'),
        ("create-index", b'{"collection_id": "a", "group": false, "fields": [["__name__", "vector", 3]]}'),
        ("create-index", b'{"collection_id": "a", "group": false, "fields": [["x", "asc", 99999999999999999999999]]}'),
    ],
)
def test_bad_bodies_are_refused(rest, database, endpoint, body):
    answer = rest.post(f"/console/api/{endpoint}", params={"database": database}, content=body)
    assert answer.json()["error"]["status"] == "INVALID_ARGUMENT"


def test_paging_lists_every_child_once_missing_parents_included(db, rest):
    chance = random.Random(9)
    ids = [f"{n:02}" for n in range(60)]
    existing = set(chance.sample(ids, 30))
    parents = set(chance.sample(ids, 30))
    put(db, {f"a/{each}": {} for each in existing})
    put(db, {f"a/{each}/{chance.choice(['a', 'b', 'b/x/a'])}/{n}": {} for each in parents for n in range(5)})
    listed, page = [], console_api(rest, "children", db, path="a", limit=4)
    while page:
        listed += page
        page = console_api(rest, "children", db, path="a", limit=4, start=page[-1]["id"], inclusive=False)
    assert [(each["id"], "missing" in each) for each in listed] == [
        (each, each not in existing) for each in sorted(existing | parents)
    ]
    for each in listed:
        assert console_api(rest, "children", db, path="a", limit=1, start=each["id"]) == [each]


def test_a_change_between_two_waits_is_not_missed(db, rest):
    before = console_api(rest, "changes", db, path="")
    db.document("a/b").set({})
    assert console_api(rest, "changes", db, path="", since=before) > before


def test_browsing_leaves_no_mark(db, rest):
    console_api(rest, "document", db, path="a/b")
    console_api(rest, "children", db, path="a")
    assert console_api(rest, "billing", db) == []


def post(http, endpoint, db, **body):
    answer = http.post(f"/console/api/{endpoint}", params={"database": name_of(db)}, json=body)
    assert answer.is_success, answer.text
    return answer.json()


def test_the_parts_of_an_export_show_one_moment(db, rest):
    stored = {f"a/{n}" + "/b/c" * (n % 2): {"text": str(n) * 900_000} for n in range(5)}
    put(db, stored)
    parts = [console_api(rest, "export", db, path="a", recursive=True)]
    db.document("a/3/b/c").delete()
    while after := parts[-1]["after"]:
        parts.append(console_api(rest, "export", db, path="a", recursive=True, time=parts[0]["time"], after=after))
    lines = [json.loads(line) for part in parts for line in part["lines"].splitlines()]
    assert (len(parts), len(lines)) == (2, 5)
    assert {line["path"]: line["data"] for line in lines} == stored
    assert console_api(rest, "extent", db, path="a") == {"own": 3, "below": 1, "exact": True}


@pytest.mark.parametrize("text", ['{"7": {"id": 7, "x": 2.0}}', '[{"id": 7, "x": 2.0}]'])
def test_plain_json_is_imported_into_a_collection(db, rest, text):
    db.document("a/7").set({"old": True})
    assert post(rest, "import-file", db, path="a", format="json", text=text) == 0
    assert post(rest, "import-file", db, path="a", format="json", text=text, replace=True) == 1
    assert str(sorted(db.document("a/7").get().to_dict().items())) == "[('id', 7), ('x', 2.0)]"


def test_a_plain_object_may_have_fields_named_path_and_data(db, rest):
    fields = {"id": "f", "path": "users/ann", "data": {}}
    assert post(rest, "import-file", db, path="files", text=json.dumps(fields)) == 1
    assert db.document("files/f").get().to_dict() == fields


def test_a_deletion_in_an_export_of_changes_is_not_imported_as_a_document(db, rest):
    line = {"path": "a/b", "deleted": True, "database": name_of(db), "updateTime": "2030-01-01T00:00:00Z"}
    body = {"path": "a", "text": json.dumps(line)}
    answer = rest.post("/console/api/import-file", params={"database": name_of(db)}, json=body)
    assert "Line 1: It is a deletion" in answer.text
    assert not db.collection("a").get()


MODEL = """
count = [{ of = "posts/{post}/likes/{like}", into = "posts/{post}", field = "likes" }]
copy = [{ into = "posts/{post}", from = "users/{author}", fields = { authorName = "profile.name" } }]
cascade = [{ delete = "posts/{post}", with = "users/{author}" }]
trigger = [{ path = "posts/{post}", events = ["updated"], url = "%s" }]
"""


def test_the_life_of_a_write_takes_field_paths_and_tells_what_follows():
    with Receiver() as receiver, embedded_with(MODEL % receiver.url) as server, server.rest() as http:
        db = server.client()
        put(db, {"users/ann": {"profile": {"name": "Ann", "age": 1}}, "posts/p": {"author": "ann"}})

        def explain(path, fields=None, **more):
            plan = post(http, "explain-write", db, path=path, fields=json.dumps(fields or {}), **more)
            following = [(each["effect"].split(" to http")[0], each["indirect"]) for each in plan["consequences"]]
            return plan["changed_fields"], following

        assert explain("users/ann", {"profile.age": 2}) == (["profile"], [])
        assert explain("users/ann", {"profile.name": "A"})[1] == [
            ("updates authorName of posts/{post} for users/ann", False),
            ('sends "updated" for posts/{post}', True),
        ]
        assert explain("posts/p/likes/l")[1] == [
            ("adds 1 to likes of posts/p", False),
            ('sends "updated" for posts/p', True),
        ]
        assert ("deletes posts/{post} for users/ann", False) in explain("users/ann", mode="delete")[1]
        assert explain("posts/p", {"`a.b`": 1}) == (["`a.b`"], [('sends "updated" for posts/p', False)])
