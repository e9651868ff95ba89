"""The servers that are timed."""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.client import Client, RpcError
from firebrick.model import protos

EMULATOR_JAR = Path(
    os.environ.get("FIRESTORE_EMULATOR_JAR")
    or "/usr/lib/google-cloud-sdk/platform/cloud-firestore-emulator/cloud-firestore-emulator.jar"
)
_EMULATOR_CLASS = "com.google.cloud.datastore.emulator.firestore.CloudFirestore"
_START_SECONDS = 120


@dataclass
class Target:
    name: str
    address: str
    process: psutil.Process | None = None  # if we started it
    folder: Path | None = None  # where it runs
    start_seconds: float = 0  # from starting the process to its first answer

    @property
    def memory_bytes(self) -> int:
        return self.process.memory_info().rss

    @property
    def cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])


def firebrick(*flags: object, name: str = "Firebrick", cwd: Path | None = None):
    """`async with firebrick(...) as target:` runs `firebrick dev`, durable, in a folder of its own."""
    return run(name, [sys.executable, "-m", "firebrick", "dev", *map(str, flags), "--port"], cwd)


def emulator():
    return run("Emulator", ["java", "-cp", str(EMULATOR_JAR), _EMULATOR_CLASS, "--host", "127.0.0.1", "--port"])


def empty_handler():
    return run("Empty handler", [sys.executable, str(Path(__file__).with_name("empty_handler.py"))])


@contextlib.asynccontextmanager
async def run(name: str, command: list[str], cwd: Path | None = None) -> AsyncIterator[Target]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="firebrick-benchmark-") as scratch, Path(scratch, "log").open("w") as log:
        began = time.perf_counter()
        process = psutil.Popen([*command, str(port)], cwd=cwd or scratch, stdout=log, stderr=subprocess.STDOUT)
        try:
            target = Target(name, f"127.0.0.1:{port}", process, Path(cwd or scratch))
            while not await _answers(target.address):
                if process.poll() is not None or time.perf_counter() - began > _START_SECONDS:
                    raise SystemExit(f"{name} did not start:\n{Path(log.name).read_text()}")
                await asyncio.sleep(0.01)
            target.start_seconds = time.perf_counter() - began
            yield target
        finally:
            if process.poll() is None:
                process.kill()
            process.wait()


async def _answers(address: str) -> bool:
    request = protos.GetDocumentRequest(name="projects/start/databases/(default)/documents/a/b").SerializeToString()
    try:
        with contextlib.closing(await Client.connect(address)) as client, contextlib.suppress(RpcError):
            await client.call("GetDocument", request)
    except OSError:
        return False
    return True
