"""Running examples/blog."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from tests.support import programs
from tests.support.servers import wait_until

BLOG = Path(__file__).parents[2] / "examples" / "blog"


@contextlib.contextmanager
def running(folder, *command, **variables):
    """Run a command in a copy of the blog that has its packages already. Yields the blog's URL."""
    shutil.copytree(BLOG, folder, ignore=shutil.ignore_patterns("node_modules", "firebrick-data"))
    packages = json.loads((BLOG / "package.json").read_text())["dependencies"]
    (folder / "node_modules").symlink_to(programs.npm_install(packages))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "PORT": str(programs.free_port()), "npm_config_update_notifier": "false"}
    with (log := folder / "log").open("w") as output:
        app = subprocess.Popen(
            command, cwd=folder, env=environment | variables, stdout=output, stderr=output, process_group=0
        )
    try:
        wait_until(lambda: "The blog is at" in log.read_text() or app.poll() is not None, "the blog")
        assert app.poll() is None, log.read_text()
        yield re.search(r"The blog is at (\S+)", log.read_text())[1]
    finally:
        if app.poll() is None:
            os.killpg(app.pid, signal.SIGINT)  # as Ctrl-C does
        app.wait()
