"""The audit log says who did each administrative act."""

import json
import logging

import pytest

from firebrick.model import audit
from tests.support.production import DATABASE, PROJECT, Key
from tests.support.servers import wait_until
from tests.support.transfer import command


@pytest.fixture
def acts(caplog):
    """Returns the entries since it was last called."""
    caplog.set_level(logging.INFO, audit.logger.name)

    def take():
        found = [record.fields for record in caplog.records if record.name == audit.logger.name]
        caplog.clear()
        return found

    return take


def test_commands_are_recorded_with_their_key(serve, acts, tmp_path):
    server = serve()
    key = server.key("--name", "nightly")
    (made,) = acts()
    assert (made["act"], made["who"], made["details"]["id"]) == ("CreateKey", "operator", key.id)
    lines = tmp_path / "many.jsonl"  # enough for several requests
    data = {"secret": "hunter2", "padding": ["x" * 1400] * 500}
    lines.write_text("".join(json.dumps({"path": f"orders/{n}", "data": data}) + "\n" for n in range(8)))
    for arguments, expected in [
        (["import", lines], ["Import"]),
        (["import", lines], ["Import"]),
        (["get", "orders/1"], []),
        (["export", tmp_path / "out.jsonl"], ["Export"]),
        (["backup", tmp_path / "b"], ["Backup"]),
        (["delete", "-r", "orders"], ["Delete"]),
        (["restore", tmp_path / "b"], ["BeginRestore", "FinishRestore"]),
    ]:
        command(server, *arguments, "--key", key.path)
        found = acts()
        assert [each["act"] for each in found] == expected
        assert all((each["key"], each["resource"], each["outcome"]) == (key.id, DATABASE, "OK") for each in found)
        assert "hunter2" not in json.dumps(found)
    key.revoke()
    assert [each["act"] for each in acts()] == ["RevokeKey"]


def test_the_admin_api_is_recorded_when_it_fails_too(serve, acts):
    server = serve()
    key = server.key()
    acts()
    with server.rest(key.token) as rest:
        for _ in range(2):
            rest.post(f"/v1/projects/{PROJECT}/databases?databaseId=orders", json={})
        rest.get(f"/v1/projects/{PROJECT}/databases")
    found = [each for each in acts() if each["who"] != "server"]
    assert [(each["act"], each["key"], each["outcome"]) for each in found] == [
        ("CreateDatabase", key.id, "OK"),
        ("CreateDatabase", key.id, "ALREADY_EXISTS"),
    ]
    assert 'database_id: "orders"' in found[0]["details"]["request"]


def test_a_key_that_was_made_while_no_server_ran_is_recorded_once_at_any_log_level(start_server, tmp_path):
    key = Key(tmp_path / "data", PROJECT)
    server = start_server("--project", PROJECT, "--data", tmp_path / "data", "--log-level", "error", command="serve")
    line = wait_until(lambda: next((line for line in server.output.splitlines() if "CreateKey" in line), None))
    assert json.loads(line)["details"]["id"] == key.id
    server.restart("--log-level", "info")
    assert "CreateKey" not in server.output


def test_a_name_cannot_forge_a_line(caplog):
    caplog.set_level(logging.INFO, audit.logger.name)
    audit.record(audit.SERVER, "Delete", "a\nb" * 10_000, path="c\nd" * 10_000)
    assert "\n" not in caplog.messages[0] and len(caplog.messages[0]) < 10_000
