"""A `[[trigger]]` that posts to Node handlers of both generations, under Google's functions framework."""

import contextlib
import os
import subprocess

import pytest

from tests.functions.test_functions import VALUES, seen, triggers
from tests.support import programs
from tests.support.production import PROJECT
from tests.support.servers import wait_until

FRAMEWORK = {"@google-cloud/functions-framework": "4.0.0"}
# The framework's own command listens on every interface.
START = """
const { getServer } = require(`${process.argv[1]}/@google-cloud/functions-framework/build/src/server.js`);
const { first, second } = require(".");
const [handler, signatureType] = process.argv[2] === "v1" ? [first.written, "event"] : [second, "cloudevent"];
getServer(handler, { signatureType, timeoutMilliseconds: 0, ignoredRoutes: null }).listen(process.argv[3], "127.0.0.1");
"""


@pytest.fixture
def handled_by(start_server, folder, tmp_path):
    def start(generation, form):
        port = programs.free_port()
        trigger = (
            f'[[trigger]]\nname = "t"\npath = "things/{{id}}"\nurl = "http://127.0.0.1:{port}/"\nformat = "{form}"'
        )
        (tmp_path / "firebrick.toml").write_text(trigger)
        server = start_server(cwd=tmp_path)
        variables = os.environ | server.env | {"GCLOUD_PROJECT": PROJECT, "METADATA_SERVER_DETECTION": "none"}
        command = ["node", "-e", START, programs.npm_install(FRAMEWORK), generation, str(port)]
        stack.callback(stack.enter_context(subprocess.Popen(command, cwd=folder, env=variables)).kill)
        server.client(PROJECT).document("things/a").set(VALUES)
        return server

    with contextlib.ExitStack() as stack:
        yield start


@pytest.mark.parametrize("generation", ["v1", "v2"])
def test_node_handlers_take_the_json_format(handled_by, generation):
    db = handled_by(generation, "json").client(PROJECT)
    assert seen(db, f"{generation} a") == {"before": None, "after": VALUES}


@pytest.mark.long
def test_the_status_says_what_a_first_generation_handler_needs(handled_by, folder):
    handler = 'v1.firestore.document("things/{id}").onCreate((snapshot) => snapshot.data().text)'
    (folder / "index.js").write_text(f"{(folder / 'index.js').read_text()}\nexports.first.written = {handler};")
    server = handled_by("v1", "protobuf")
    wait_until(lambda: 'needs format = "json"' in (triggers(server)["t"]["last_error"] or ""))
