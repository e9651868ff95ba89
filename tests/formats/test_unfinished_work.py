"""Work that a release had begun is finished by every later one. Never write a fixture again."""

import json
import shutil
from pathlib import Path

import pytest

from firebrick.transfer.commands import Finish
from tests.formats import unfinished
from tests.formats.unfinished import DATABASE, PROJECT, RESTORED
from tests.support.automation import Model, Receiver, write
from tests.support.servers import Server, wait_until


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module", params=["0.2.0"])
def upgraded(request, tmp_path_factory, receiver):
    folder = tmp_path_factory.mktemp("upgraded")
    shutil.unpack_archive(Path(__file__).with_name(f"unfinished-{request.param}.tar.gz"), folder)
    unfinished.write_settings(folder, receiver.url)
    receiver.accepted.clear()
    with Server(cwd=folder) as server:
        yield server


def test_triggers_send_what_they_owed_and_nothing_else(upgraded, receiver):
    model = Model(upgraded, PROJECT)
    wait_until(lambda: not any(trigger["backlog"] for trigger in model.status()["triggers"]))
    events = [(each.headers["ce-document"], json.loads(each.body)["value"]["fields"]) for each in receiver.accepted]
    assert sorted(events, key=lambda event: event[0]) == [
        ("mail/rejected", {"n": {"integerValue": "0"}}),
        ("mail/rejected", {"n": {"integerValue": "1"}}),
        ("orders/waiting", {"n": {"integerValue": "0"}}),
    ]


def test_derived_fields_make_the_writes_that_waited_and_go_on_from_their_totals(upgraded):
    db, model = upgraded.client(PROJECT), Model(upgraded, PROJECT)

    def likes():
        model.settle()
        return db.document("posts/p").get().get("likeCount"), db.document("users/ann").get().get("likesReceived")

    assert likes() == (2, 2)
    assert {post.get("authorName") for post in db.collection("posts").get()} == {"Ann"}
    write(db, {"likes/a": None, "likes/c": {"postId": "p"}, "likes/d": {"postId": "p"}})
    assert likes() == (3, 3)


def test_operations_are_remembered_and_resumed(upgraded):
    def operations():
        return upgraded.rest().get(f"/v1/{DATABASE}/operations").json()["operations"]

    wait_until(lambda: all(each.get("done") for each in operations()))
    outcomes = {each["metadata"]["collectionIds"][0]: each["metadata"]["operationState"] for each in operations()}
    assert outcomes == {"drafts": "SUCCESSFUL", "notes": "SUCCESSFUL"}
    assert not upgraded.client(PROJECT).collection("notes").get()


def test_uploaded_rules_still_apply(upgraded):
    with upgraded.rest(None) as signed_out:
        assert signed_out.get(f"/v1/{DATABASE}/documents/posts/p").status_code == 200
        assert signed_out.get(f"/v1/{DATABASE}/documents/users/ann").status_code == 403


def test_a_restore_finishes_and_builds_the_index_that_it_postponed(upgraded):
    def create(user):
        return rest.patch(f"/v1/{RESTORED}/documents/users/{user}", json={"fields": {"email": {"stringValue": "x"}}})

    def index_states():
        return [each["state"] for each in rest.get(f"/v1/{RESTORED}/collectionGroups/-/indexes").json()["indexes"]]

    with upgraded.rest() as rest:
        assert "being restored" in create("a").text
        unfinished.send(rest, Finish("token"))
        assert wait_until(lambda: (states := index_states()) != ["CREATING"] and states) == ["READY"]
        assert create("a").is_success and "unique index" in create("b").text
