"""A `[[trigger]]` that posts to Node handlers of both generations, under Google's functions framework."""

import contextlib
import os
import subprocess

import pytest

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


@pytest.mark.parametrize("generation", ["v1", "v2"])
def test_node_handlers_take_the_json_format(start_server, folder, tmp_path, generation):
    port = programs.free_port()
    trigger = f'[[trigger]]\npath = "things/{{id}}"\nurl = "http://127.0.0.1:{port}/"\nformat = "json"'
    (tmp_path / "firebrick.toml").write_text(trigger)
    server = start_server(cwd=tmp_path)
    variables = os.environ | server.env | {"GCLOUD_PROJECT": PROJECT, "METADATA_SERVER_DETECTION": "none"}
    command = ["node", "-e", START, programs.npm_install(FRAMEWORK), generation, str(port)]
    with subprocess.Popen(command, cwd=folder, env=variables) as handler, contextlib.ExitStack() as stack:
        stack.callback(handler.kill)
        db = server.client(PROJECT)
        db.document("things/a").set(VALUES)
        assert seen(db, f"{generation} a") == {"before": None, "after": VALUES}
