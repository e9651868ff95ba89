import pytest

from tests.support import rules
from tests.support.clients import mock_token


@pytest.fixture(scope="package")
def ann(server):
    with server.grpc(mock_token("ann")) as stub:
        yield stub


@pytest.fixture
def given(server, stub, project, database):
    """`given(rules, documents)` sets up the test's database."""

    def given(body=None, documents=None):
        if body is not None:
            rules.upload(server, project, body)
        if documents:
            return rules.put(stub, database, documents)
        return None

    return given
