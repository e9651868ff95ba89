"""A `[[trigger]]` that posts to handlers of each kind, under Google's functions frameworks."""

import contextlib
import os
import subprocess

import msgspec
import pytest

from firebrick.server.auth.keyfile import KeyFile
from tests.functions.test_functions import VALUES, seen
from tests.support import programs
from tests.support.production import PROJECT

FRAMEWORK = {"@google-cloud/functions-framework": "4.0.0"}
# The framework's own command listens on every interface.
START = """
const { getServer } = require(`${process.argv[1]}/@google-cloud/functions-framework/build/src/server.js`);
const { first, second } = require(".");
const [handler, signatureType] = process.argv[2] === "v1" ? [first.written, "event"] : [second, "cloudevent"];
getServer(handler, { signatureType, timeoutMilliseconds: 0, ignoredRoutes: null }).listen(process.argv[3], "127.0.0.1");
"""


@pytest.fixture
def handled_by(start_server, request, tmp_path):
    def start(kind, settings=""):
        port = str(programs.free_port())
        trigger = f'[[trigger]]\npath = "things/{{id}}"\nurl = "http://127.0.0.1:{port}/"\n{settings}'
        (tmp_path / "firebrick.toml").write_text(trigger)
        folder = request.getfixturevalue("python_folder" if kind == "python" else "folder")
        if kind == "python":
            command = [folder / "venv/bin/python", "-m", "functions_framework", "--target", "written"]
            command += ["--signature-type", "cloudevent", "--host", "127.0.0.1", "--port", port]
        else:
            command = ["node", "-e", START, programs.npm_install(FRAMEWORK), kind, port]
        server = start_server(cwd=tmp_path)
        (key := tmp_path / "key.json").write_bytes(msgspec.json.encode(KeyFile.generate(PROJECT, server.url)[0]))
        variables = os.environ | server.env | {"GCLOUD_PROJECT": PROJECT, "GOOGLE_APPLICATION_CREDENTIALS": str(key)}
        variables |= {"METADATA_SERVER_DETECTION": "none", "NO_GCE_CHECK": "true"}
        stack.callback(stack.enter_context(subprocess.Popen(command, cwd=folder, env=variables)).terminate)
        return server.client(PROJECT)

    with contextlib.ExitStack() as stack:
        yield start


@pytest.mark.parametrize(
    "kind", ["v1", pytest.param("v2", marks=pytest.mark.long), pytest.param("python", marks=pytest.mark.long)]
)
def test_each_kind_of_handler_works_by_default(handled_by, kind):
    db, name = handled_by(kind), "é 1" if kind == "v1" else "a"  # the others do not decode an id in a header
    db.collection("things").document(name).set(VALUES)
    assert seen(db, f"{kind} {name}") == {"before": None, "after": VALUES}


@pytest.mark.parametrize("kind", [pytest.param("v1", marks=pytest.mark.long), "v2"])
def test_node_handlers_take_the_json_format(handled_by, kind):
    db = handled_by(kind, 'format = "json"')
    db.document("things/a").set(VALUES)
    assert seen(db, f"{kind} a") == {"before": None, "after": VALUES}
