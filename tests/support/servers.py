"""Running the `firebrick` command as a user would."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import clients

COMMAND = [sys.executable, "-m", "firebrick"]
PATIENCE_SECONDS = 120  # for anything that should take a moment: the machine may be busy


def wait_until(condition, what="the condition", seconds=PATIENCE_SECONDS):
    """Return the first true result of `condition()`."""
    deadline, pause = time.monotonic() + seconds, 0.005
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause := min(pause * 1.5, 0.1))
    return result


def firebrick(*arguments, cwd=None, env=None, input=None):
    """Run a command to its end, by default in an empty folder. Returns a CompletedProcess with text output."""
    with tempfile.TemporaryDirectory() as empty:
        return subprocess.run(
            [*COMMAND, *map(str, arguments)],
            cwd=cwd or empty,
            env={**os.environ, **(env or {})},
            input=input,
            capture_output=True,
            encoding="utf-8",
            timeout=PATIENCE_SECONDS,
        )


class Endpoint:
    """Anything that speaks Firestore at `address`."""

    address: str
    scheme = "http"

    @property
    def url(self):
        return f"{self.scheme}://{self.address}"

    @property
    def port(self):
        return int(self.address.rpartition(":")[2])

    @property
    def env(self):
        """Variables that point an SDK in another process here."""
        return {"FIRESTORE_EMULATOR_HOST": self.address}

    def client(self, project=None, database=None, **options):
        """Google's Python client, as the owner, by default on a new project."""
        return clients.sdk(self.address, project or clients.new_project(), database, **options)

    def grpc(self, token="owner", **options):
        return clients.Grpc(self.address, token, **options)

    def rest(self, token="owner", **options):
        return clients.rest(self.url, token, **options)


class Server(Endpoint):
    """`firebrick dev` (or another command) in a process of its own, on a free port unless the flags name one.

    It runs in `cwd`, by default a folder of its own, where its data then is. `prefix` goes before the command.
    """

    def __init__(self, *flags, command="dev", cwd=None, env=None, prefix=()):
        self._scratch = tempfile.TemporaryDirectory(prefix="firebrick-test-")
        self._log = Path(self._scratch.name) / "output.log"
        self._arguments = [*prefix, *COMMAND, command, "--port", "0", *map(str, flags)]
        self._env = {**os.environ, **(env or {})}
        self.cwd = Path(cwd or self._scratch.name)
        self.start()

    def start(self, *more_flags):
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*self._arguments, *map(str, more_flags)], cwd=self.cwd, env=self._env, stdout=log, stderr=log
            )
        try:
            self.scheme, self.address = wait_until(self._listening, "the server to start").groups()
        except BaseException:
            self.kill()
            raise

    def _listening(self):
        found = re.search(r"listening on (https?)://([^\s\"]+)[\s\"]", self.output)
        assert found or self.process.poll() is None, f"the server did not start:\n{self.output}"
        return found

    @property
    def output(self):
        """All that it has printed and logged since it last started."""
        return self._log.read_text(encoding="utf-8", errors="replace")

    def stop(self, how=signal.SIGTERM):
        """Returns the exit code."""
        self.process.send_signal(how)
        try:
            return self.process.wait(PATIENCE_SECONDS)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self, *more_flags):
        """`kill -9` it if it is running, and start it again on the same port and data."""
        self.kill()
        self.start("--port", self.port, *more_flags)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.send_signal(signal.SIGCONT)
        self.stop()
        print(self.output, file=sys.stderr)  # pytest shows this for a test that failed
        self._scratch.cleanup()


@contextlib.contextmanager
def embedded(**settings):
    """A server in a thread of this process, which starts far sooner. It is an Endpoint, with its `node`."""
    from firebrick.app import running
    from firebrick.settings import Settings

    with running.in_thread(Settings(**{"port": 0, "ephemeral": "data" not in settings, **settings})) as node:
        endpoint = Endpoint()
        endpoint.node = node
        endpoint.scheme, endpoint.address = node.url.split("://")
        yield endpoint
