"""The servers that are timed. Each listens on loopback, and is killed when its `async with` block ends."""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks.client import Client, RpcError
from firebrick.cluster.local import local_engine
from firebrick.cluster.local.engine import LAYOUTS, find_program
from firebrick.model import protos
from firebrick.model.errors import SetupError
from tests.support.production import Key, Provider

DEV, SERVE, EMULATOR, MONGODB, POSTGRES = "dev", "serve", "emulator", "mongodb", "postgres"
FIRESTORES = (DEV, SERVE, EMULATOR)

EMULATOR_JAR = Path(
    os.environ.get("FIRESTORE_EMULATOR_JAR")
    or "/usr/lib/google-cloud-sdk/platform/cloud-firestore-emulator/cloud-firestore-emulator.jar"
)
RULES = Path(__file__).with_name("firestore.rules")
SERVED_PROJECT = "benchmark-00000000"
_EMULATOR_CLASS = "com.google.cloud.datastore.emulator.firestore.CloudFirestore"
_START_SECONDS = 120


@dataclass
class Target:
    name: str
    address: str
    process: psutil.Process | None = None  # if we started it
    folder: Path | None = None  # where it runs
    start_seconds: float = 0  # from starting the process to its first answer
    token: str = "owner"  # a backend's
    user_token: str | None = None  # that of the end user `ann`, where tokens are verified
    warm_kinds: set[str] = field(default_factory=set)
    shared: dict[str, object] = field(default_factory=dict)  # between the workloads that run on it

    @property
    def may_have_jit(self) -> bool:
        return self.name == EMULATOR or not self.process

    @property
    def memory_bytes(self) -> int:
        return sum(self._each(lambda process: process.memory_info().rss))

    @property
    def cpu_seconds(self) -> float:
        """Of all its threads and processes, in the kernel too, with those that have ended."""
        return sum(self._each(lambda process: sum(process.cpu_times()[:4])))

    def suspend(self) -> None:
        self._each(psutil.Process.suspend)

    def resume(self) -> None:
        self._each(psutil.Process.resume)

    def _each(self, of: Callable[[psutil.Process], object]) -> list:
        values, family = [], []
        with contextlib.suppress(psutil.NoSuchProcess):
            family = [self.process, *self.process.children(recursive=True)] if self.process else []
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                values.append(of(process))
        return values


def firebrick(*flags: object, name: str = DEV, cwd: Path | None = None, command: str = "dev"):
    """`async with firebrick(...) as target:` runs `firebrick dev`, durable, in a folder of its own."""
    return run(name, [sys.executable, "-m", "firebrick", command, *map(str, flags), "--port"], cwd)


@contextlib.asynccontextmanager
async def serve(cwd: Path | None = None) -> AsyncIterator[Target]:
    """`firebrick serve` with a key, rules and a provider of ID tokens. One user stands for many, with no quota."""
    with tempfile.TemporaryDirectory(prefix="firebrick-benchmark-") as scratch, Provider() as provider:
        folder = cwd or Path(scratch)
        key = await asyncio.to_thread(Key, folder / "firebrick-data", SERVED_PROJECT)
        flags = ["--host", "127.0.0.1", "--project", SERVED_PROJECT, "--rules", RULES, *provider.flags]
        async with firebrick(*flags, "--max-rate-per-caller", 10**7, name=SERVE, cwd=folder, command="serve") as target:
            target.token, target.user_token = key.token, provider.token("ann")
            yield target


def emulator():
    if not EMULATOR_JAR.is_file():
        raise SetupError(f"{EMULATOR_JAR} is missing; set FIRESTORE_EMULATOR_JAR")
    return run(EMULATOR, ["java", "-cp", str(EMULATOR_JAR), _EMULATOR_CLASS, "--host", "127.0.0.1", "--port"])


def emulator_launcher(folder: Path) -> Path:
    """A jar for the Firebase CLI to run. gcloud's would start the Datastore emulator."""
    manifest = f"Main-Class: {_EMULATOR_CLASS}\nClass-Path: {EMULATOR_JAR.absolute().as_uri()}\n"
    with zipfile.ZipFile(launcher := folder / "launcher.jar", "w") as jar:
        jar.writestr("META-INF/MANIFEST.MF", manifest)
    return launcher


def mongodb():
    """One mongod with its default settings. A router and replicas would only cost it CPU."""
    mongod = find_program("mongod", "micromamba install -c conda-forge mongodb")
    command = [str(mongod), "--dbpath=.", "--bind_ip=127.0.0.1", "--nounixsocket", "--quiet", "--port"]
    return run(MONGODB, command, is_up=_accepts)


@contextlib.asynccontextmanager
async def postgres() -> AsyncIterator[Target]:
    with local_engine("postgres", LAYOUTS["single"]) as engine:
        folder, (address,) = engine.folder / "postgres", engine.addresses.values()
        yield Target(POSTGRES, address, psutil.Process(int((folder / "postmaster.pid").read_text().split()[0])), folder)


def empty_handler():
    return run(DEV, [sys.executable, str(Path(__file__).with_name("empty_handler.py"))])


SERVERS = {DEV: firebrick, SERVE: serve, EMULATOR: emulator, MONGODB: mongodb, POSTGRES: postgres}


async def _answers(address: str) -> None:
    request = protos.GetDocumentRequest(name="projects/start/databases/(default)/documents/a/b").SerializeToString()
    with contextlib.closing(await Client.connect(address)) as client, contextlib.suppress(RpcError):
        await client.call("GetDocument", request)


async def _accepts(address: str) -> None:
    socket.create_connection(tuple(address.split(":"))).close()


@contextlib.asynccontextmanager
async def run(
    name: str, command: list[str], cwd: Path | None = None, is_up: Callable[[str], Awaitable[None]] = _answers
) -> AsyncIterator[Target]:
    """The port is added to `command`. `is_up` raises OSError until the server is."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="firebrick-benchmark-") as scratch, Path(scratch, "log").open("w") as log:
        began = time.perf_counter()
        process = psutil.Popen([*command, str(port)], cwd=cwd or scratch, stdout=log, stderr=subprocess.STDOUT)
        try:
            target = Target(name, f"127.0.0.1:{port}", process, Path(cwd or scratch))
            while not target.start_seconds:
                try:
                    await is_up(target.address)
                    target.start_seconds = time.perf_counter() - began
                except OSError:
                    if process.poll() is not None or time.perf_counter() - began > _START_SECONDS:
                        raise RuntimeError(f"{name} did not start:\n{Path(log.name).read_text()}") from None
                    await asyncio.sleep(0.01)
            yield target
        finally:
            if process.poll() is None:
                process.kill()
            process.wait()
