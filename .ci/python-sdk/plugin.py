"""Makes the Python SDK's system tests treat Firebrick as the hosted service. `run`, beside this file, loads it."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import google.auth
import grpc
import pytest
import test__helpers as suite
from google.cloud import firestore
from google.cloud.firestore_admin_v1 import FirestoreAdminClient
from google.cloud.firestore_admin_v1.services.firestore_admin.transports import FirestoreAdminGrpcTransport
from google.cloud.firestore_v1.vector import Vector

CANNOT_PASS = {
    "aggregates.yaml: testArrayAggDistinct": "expects one order of array_agg_distinct, which is documented as unstable",
    "subqueries.yaml: array_subquery_with_variable": "expects one order of a sub-query that has no sort",
    "general.yaml: testStorageSize": "expects limit(1), with no sort, to give a name as long as books/book10",
}
"""By the id of a case, the reason. Each is run all the same, and the run fails if one passes."""

# The clients still go to FIRESTORE_EMULATOR_HOST. Only the skips, and the choice of credentials, read this flag.
suite.FIRESTORE_EMULATOR = False
google.auth.default = lambda *arguments, **options: (suite.EMULATOR_CREDS, suite.FIRESTORE_PROJECT)


def pytest_addoption(parser):
    parser.addoption("--server-python", required=True, help="the Python that Firebrick is installed in")


def pytest_collection_modifyitems(items):
    for item in items:
        test, _, case = item.name.removesuffix("]").partition("[")
        if test.startswith("test_pipeline_results") and (reason := CANNOT_PASS.get(case)):
            item.add_marker(pytest.mark.xfail(reason=reason, strict=True))


@pytest.fixture(scope="session", autouse=True)
def firebrick_server(request):
    port = os.environ["FIRESTORE_EMULATOR_HOST"].rpartition(":")[2]
    command = [request.config.getoption("--server-python"), "-m", "firebrick", "dev", "--port", port]
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("wb") as output:
        server = subprocess.Popen(command, cwd=folder, env={}, stdout=output, stderr=output)
        try:
            deadline = time.monotonic() + 120
            while "listening on" not in log.read_text():
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            _seed()
            yield
        finally:
            server.terminate()
            server.wait()
        assert "Traceback" not in log.read_text(), log.read_text()


def _seed():
    """What the suite expects of its project: two named databases, and some vectors."""
    channel = grpc.insecure_channel(os.environ["FIRESTORE_EMULATOR_HOST"])
    admin = FirestoreAdminClient(transport=FirestoreAdminGrpcTransport(channel=channel))
    for name, edition in ((suite.FIRESTORE_ENTERPRISE_DB, "ENTERPRISE"), (suite.FIRESTORE_OTHER_DB, "STANDARD")):
        admin.create_database(
            parent=f"projects/{suite.FIRESTORE_PROJECT}",
            database_id=name,
            database={"type_": "FIRESTORE_NATIVE", "location_id": "nam5", "database_edition": edition},
            metadata=[("authorization", "Bearer owner")],
        ).result()
    client = firestore.Client(project=suite.FIRESTORE_PROJECT, credentials=suite.EMULATOR_CREDS)
    for number, (embedding, color) in enumerate([((1, 2, 3), "red"), ((2, 2, 3), "red"), ((3, 4, 5), "yellow")], 1):
        client.document(f"vector_search/doc{number}").set({"embedding": Vector(embedding), "color": color})
