"""The playground judges as the server does, and leaves no trace."""

import json

import pytest

from tests.support.automation import LIKE_COUNT, embedded_with
from tests.support.clients import mock_token
from tests.support.watched import console_api, put

RULES = """rules_version = '2';
service cloud.firestore {
  match /databases/{database}/documents {
    match /posts/{id} {
      allow read: if resource.data.public || resource.data.author == request.auth.uid;
      allow create: if request.resource.data.author == request.auth.uid && request.resource.data.at == request.time;
      allow update: if request.resource.data.diff(resource.data).affectedKeys().hasOnly(['meta']);
      allow delete: if get(/databases/$(database)/documents/admins/$(request.auth.uid)).data.on;
    }
    match /staff/{id} {
      allow get: if request.auth.token.role == 'editor' && request.auth.token.email_verified;
    }
  }
}
"""
DOCUMENTS = {
    "posts/open": {"public": True, "author": "ann", "meta": {"n": 1}},
    "posts/draft": {"public": False, "author": "ann"},
    "admins/bo": {"on": True},
}
BY_ANN = {"fieldFilter": {"field": {"fieldPath": "author"}, "op": "EQUAL", "value": {"stringValue": "ann"}}}
POSTS = {"from": [{"collectionId": "posts"}]}
NEW = json.dumps({"author": "ann", "at": {"__timestamp__": "now"}})


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    (rules := tmp_path_factory.mktemp("rules") / "firestore.rules").write_text(RULES)
    with embedded_with(LIKE_COUNT, rules=rules) as server:
        yield server


@pytest.fixture
def ask(server, db, database):
    put(db, DOCUMENTS)
    with server.rest() as http:
        yield lambda method, path, **trial: http.post(
            "/console/api/try-rules", params={"database": database}, json={"method": method, "path": path, **trial}
        ).json()


def test_each_kind_of_request_is_judged_and_leaves_no_trace(server, db, ask):
    cases = [
        ("get", "posts/open", {}, {"", "ann", "bo"}),
        ("get", "posts/draft", {}, {"ann"}),
        ("list", "", {"query": POSTS}, set()),
        ("list", "", {"query": POSTS | {"where": BY_ANN}}, {"ann"}),
        ("create", "posts/new", {"fields": NEW}, {"ann"}),
        ("set", "posts/new", {"fields": NEW}, {"ann"}),
        ("create", "posts/new", {"fields": '{"author": "ann"}'}, set()),
        ("update", "posts/open", {"fields": '{"meta.n": 2}'}, {"", "ann", "bo"}),
        ("set", "posts/open", {"fields": '{"meta": {"n": 2}}'}, set()),
        ("delete", "posts/open", {}, {"bo"}),
    ]
    stored = [(each.id, each.update_time) for each in db.collection("posts").stream()]
    bill = console_api(server.rest(), "billing", db)
    for method, path, trial, users in cases:
        assert {user for user in ("", "ann", "bo") if ask(method, path, user=user, **trial)["allowed"]} == users, trial
    deletion = ask("delete", "posts/open", user="bo")
    assert (deletion["looked_up"], deletion["decisions"][0]["lines"]) == (["admins/bo"], [8])
    assert "exists" in ask("create", "posts/open", user="ann", fields=NEW)["failure"]

    assert console_api(server.rest(), "billing", db) == bill
    assert console_api(server.rest(), "rules", db)["decisions"] == []
    assert [(each.id, each.update_time) for each in db.collection("posts").stream()] == stored


def test_edited_rules_apply_to_the_trial_alone(server, database, ask):
    assert ask("get", "posts/draft", user="bo", rules=RULES.replace("resource.data.public", "true"))["allowed"]
    assert server.rest(mock_token("bo")).get(f"/v1/{database}/documents/posts/draft").status_code == 403
    assert "Line 5 of the rules" in ask("get", "a/b", rules=RULES.replace("||", "|||"))["error"]["message"]


def test_an_account_is_tried_with_the_claims_of_its_token(server, project, ask):
    accounts = f"/identitytoolkit.googleapis.com/v1/projects/{project}/accounts"
    with server.rest() as http:
        http.post(accounts, json={"localId": "u1", "email": "ed@example.com", "emailVerified": True}).raise_for_status()
        http.post(f"{accounts}:update", json={"localId": "u1", "customAttributes": '{"role": "editor"}'})
    for user in ("u1", "Ed@example.com"):
        judgement = ask("get", "staff/a", user=user)
        assert (judgement["allowed"], judgement["token"]["sub"], judgement["account"]) == (True, "u1", "enabled")
    assert not ask("get", "staff/a", user="u1", claims='{"role": "reader"}')["allowed"]
    assert ask("get", "staff/a", user="stranger", claims='{"role": "editor", "email_verified": true}')["allowed"]


@pytest.mark.parametrize(
    ("method", "path", "trial"),
    [
        ("get", "posts", {}),
        ("list", "", {"query": {"where": 5}}),
        ("create", "posts/a", {"fields": "[]"}),
        ("create", "posts/a", {"fields": '{"a":' * 900 + "1" + "}" * 900}),
        ("get", "posts/a", {"user": "ann", "claims": "role"}),
    ],
    ids=["path", "query", "fields", "depth", "claims"],
)
def test_a_malformed_trial_is_refused(ask, method, path, trial):
    assert ask(method, path, **trial)["error"]["status"] == "INVALID_ARGUMENT"
