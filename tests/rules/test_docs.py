"""Runs the example of docs/rules.md."""

import json
import re
from pathlib import Path

import grpc
import pytest

from firebrick.model import codec
from tests.support import rules
from tests.support.clients import mock_token

PAGE = (Path(__file__).parents[2] / "docs" / "rules.md").read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def example(rest, project, given):
    upload = {"rules": {"files": [{"content": re.search(r"```js\n(.*?)```", PAGE, re.DOTALL)[1]}]}}
    assert rest.put(f"/emulator/v1/projects/{project}:securityRules", json=upload).json() == {}
    given(documents={"teams/red/members/ann": {}})


def test_the_denial(server, database):
    with server.grpc(mock_token("bob")) as bob, pytest.raises(grpc.RpcError) as raised:
        rules.put(bob, database, {"notes/a": {"owner": "ann"}})
    assert f"```text\n{raised.value.details()}\n```" in PAGE


def test_the_queries(ann, database):
    rows = re.findall(r"^\| `(\w+) (==|in) (.*)` \| (yes|no) \|$", PAGE, re.MULTILINE)
    assert len(rows) == 4
    for field, op, value, allowed in rows:
        operator, operand = {"==": "EQUAL", "in": "IN"}[op], codec.encode(json.loads(value))
        where = {"field_filter": {"field": {"field_path": field}, "op": operator, "value": operand}}
        query = {**rules.structured("notes"), "where": where}
        status = rules.status(ann.RunQuery, parent=f"{database}/documents", structured_query=query)
        assert status == {"yes": "OK", "no": "PERMISSION_DENIED"}[allowed]
