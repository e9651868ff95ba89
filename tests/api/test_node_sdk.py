from pathlib import Path

from tests.support.programs import run_node


def test_the_node_server_sdk(server, project):
    assert run_node(Path(__file__).with_name("node_sdk.mjs"), project, env=server.env) == "ok\n"
