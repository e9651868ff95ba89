"""Runs the examples in docs/realtime.md and docs/clients.md."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.programs import run_node
from tests.support.servers import PATIENCE_SECONDS

DOCS = Path(__file__).parents[2] / "docs"


def first_example(page, language, project):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1].replace("demo", project)


def test_the_python_listener(server, project):
    command = [sys.executable, "-c", first_example("realtime.md", "python", project)]
    subprocess.run(command, env=os.environ | server.env, check=True, timeout=PATIENCE_SECONDS)


def test_the_web_set_up(server, project, db):
    script = first_example("clients.md", "js", project).replace("8080", str(server.port))
    assert "Hello" in run_node(script + "process.exit(0);")
    assert db.document("greetings/first").get().get("text") == "Hello"
