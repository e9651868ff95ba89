"""A real S3 server on loopback: rclone's, which checks signatures and keeps each object as a file."""

import contextlib
import os
import socket
import subprocess
from unittest import mock

from firebrick.cluster.local.engine import free_ports
from tests.support import programs, tiers
from tests.support.servers import wait_until


@contextlib.contextmanager
def s3_server(folder):
    """Yields the folder of the bucket `bucket`. Meanwhile the environment points at this server, and nowhere else."""
    tiers.slow("starts an S3 server")
    (folder / "bucket").mkdir()
    (port,) = free_ports(1)
    command = [programs.require("rclone"), "serve", "s3", folder, "--addr", f"127.0.0.1:{port}", "--quiet"]
    command += ["--auth-key", "tester,secret", "--config", os.devnull]
    variables = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "tester",
        "AWS_SECRET_ACCESS_KEY": "secret",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command) as process, mock.patch.dict(os.environ, variables, clear=True):
        try:
            wait_until(is_listening, "the S3 server")
            yield folder / "bucket"
        finally:
            process.kill()
