import os
import shutil
import subprocess
from pathlib import Path

import grpc
import pytest

from tests.api.helpers import update
from tests.support.servers import wait_until


def small_disk(folder):
    """A prefix for a command, which then sees a 200 MB file system at `folder`."""
    script = 'mount -t tmpfs -o size=200m tmpfs "$0" && exec "$@"'
    prefix = ["unshare", "--mount", *["--map-root-user"] * (os.geteuid() != 0), "sh", "-c", script, str(folder)]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("cannot mount a small file system here")
    return prefix


def test_on_a_full_disk_writes_fail_clearly_reads_go_on_and_it_recovers(start_server, tmp_path, database):
    server = start_server("--data", tmp_path / "data", prefix=small_disk(tmp_path))
    ballast = Path(f"/proc/{server.process.pid}/root{tmp_path}/ballast")
    acknowledged = []

    with server.grpc() as stub:

        def write():
            name = f"c/{os.urandom(8).hex()}"
            try:
                stub.Commit(database=database, writes=[update(database, name, {"data": os.urandom(500_000)})])
            except grpc.RpcError as error:
                return error
            acknowledged.append(f"{database}/documents/{name}")
            return None

        def stored():
            query = {"from_": [{"collection_id": "c"}], "select": {"fields": [{"field_path": "__name__"}]}}
            return {r.document.name for r in stub.RunQuery(parent=f"{database}/documents", structured_query=query)}

        assert write() is None
        with pytest.raises(OSError, match="No space"), ballast.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))
        for code in ({"UNKNOWN", "UNAVAILABLE"}, {"UNAVAILABLE"}):
            error = wait_until(write, "a write to fail")
            assert error.code().name in code and "No space left" in error.details()
        assert stored() == set(acknowledged)

        ballast.unlink()
        wait_until(lambda: write() is None, "writes to work again")
        assert stored() >= set(acknowledged)
