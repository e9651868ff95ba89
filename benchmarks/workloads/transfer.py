"""Imports, exports, backups and other commands as a user runs them, and the pytest fixture."""

import asyncio
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks import dataset, targets
from benchmarks.harness import Bench, alone, new_database, versus
from firebrick.model import codec, protos
from firebrick.model.limits import MIB
from firebrick.model.values import Fields, Timestamp
from firebrick.transfer import google_export

_SUITE = """
import pytest

@pytest.mark.parametrize("number", range({tests}))
def test_one(firestore, number):
    firestore.document("a/b").create({{"number": number}})  # fails unless the database is empty again
"""
_TIMING = """
import collections, json, pathlib

seconds = collections.Counter()

def pytest_runtest_logreport(report):
    seconds[report.nodeid] += report.duration if report.when != "call" else 0

def pytest_sessionfinish():
    pathlib.Path("seconds.json").write_text(json.dumps(list(seconds.values())))
"""


def write_export(folder: Path, database: str, count: int) -> None:
    def user(number: int) -> bytes:
        document = protos.Document(name=f"{database}/documents/users/{dataset.document_id(number)}")
        codec.encode_fields(dataset.user(number), document.fields)
        return document.SerializeToString()

    with google_export.writing_for_firebase(folder) as write:
        for start in range(0, count, 1000):
            write([user(number) for number in range(start, min(start + 1000, count))])


def held_bytes(process: psutil.Process) -> int:
    """Where the system can tell, pages that processes share, such as libraries, are divided between them."""
    return process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss


class Commands:
    """Runs `firebrick` against a server, and notes the most memory that the two, with any workers, hold at once."""

    def __init__(self, target: targets.Target, sample_seconds: float | None = None) -> None:
        self.target = target
        self.sample_seconds = sample_seconds
        self.peak_bytes = self.server_peak_bytes = 0

    async def rate(self, count: int, *arguments: object) -> float:
        """Documents a second, from starting the command to its exit."""
        began = time.perf_counter()
        command = ["-m", "firebrick", *map(str, arguments), "--server", self.target.address]
        process = await asyncio.create_subprocess_exec(sys.executable, *command, stdout=asyncio.subprocess.PIPE)
        output = asyncio.create_task(process.communicate())
        while not (await asyncio.wait([output], timeout=self.sample_seconds))[0]:
            with contextlib.suppress(psutil.NoSuchProcess):
                parents = self.target.process, psutil.Process(process.pid)
                every = [one for parent in parents for one in (parent, *parent.children(recursive=True))]
                self.peak_bytes = max(self.peak_bytes, sum(map(held_bytes, every)))
                self.server_peak_bytes = max(self.server_peak_bytes, self.target.memory_bytes)
        assert process.returncode == 0 and f" {count:,} document" in output.result()[0].decode()
        return count / (time.perf_counter() - began)

    def record_memory(self, bench: Bench, label: str) -> None:
        bench.record(label, self.peak_bytes / MIB, "MiB", f"the server alone: {self.server_peak_bytes // MIB} MiB")


async def check_users(bench: Bench, target: targets.Target, database: str, count: int) -> None:
    client = await bench.connect(target)
    for number in {0, count // 2, count - 1}:
        request = dataset.query_request(database, "users", where=dataset.where(("number", "EQUAL", number)))
        (found,) = dataset.results(await client.call("RunQuery", request))
        assert codec.decode_fields(found.fields) == dataset.user(number)


@versus(on=(targets.DEV,))
async def import_(bench: Bench) -> None:
    """The documents of `load`, from starting the command to its exit."""
    folder, client = Path(bench.cleanup.enter_context(tempfile.TemporaryDirectory())), await bench.connect()
    write_export(folder, database := new_database(), bench.documents)

    async def before() -> None:
        nonlocal database
        await dataset.query_fields(client, database := new_database(), "users")

    async def run(_: int) -> None:
        await Commands(bench.target).rate(bench.documents, "import", folder, "--project", database.split("/")[1])

    await bench.measure("Import", run, in_flight=1, each=bench.documents, calls=1, before=before)
    await check_users(bench, bench.target, database, bench.documents)


@alone
async def transfer(bench: Bench) -> None:
    count, database = bench.documents, new_database()
    folder = Path(bench.cleanup.enter_context(tempfile.TemporaryDirectory()))
    async with targets.firebrick() as target:
        await dataset.load(await bench.connect(target), database, count)
        run = Commands(target)
        bench.record("Export", await run.rate(count, "export", folder / "export"), "documents/s")
        bench.record("Export as JSON Lines", await run.rate(count, "export", folder / "lines.jsonl"), "documents/s")
        bench.record("Backup", await run.rate(count, "backup", folder / "backup"), "documents/s")
    for label, command, name in (
        ("Import from JSON Lines", "import", "lines.jsonl"),
        ("Restore", "restore", "backup"),
    ):
        async with targets.firebrick() as target:
            bench.record(label, await Commands(target).rate(count, command, folder / name), "documents/s")
            await check_users(bench, target, database, count)


@alone
async def commands(bench: Bench) -> None:
    """Each from starting the command to its exit."""
    count, database = bench.documents, new_database()
    folder = Path(bench.cleanup.enter_context(tempfile.TemporaryDirectory()))

    def timed(*arguments: object) -> tuple[float, str]:
        began = time.perf_counter()
        output = subprocess.check_output(
            [sys.executable, "-m", "firebrick", *map(str, arguments)], cwd=folder, text=True
        )
        return time.perf_counter() - began, output

    async with targets.firebrick(cwd=folder) as target:
        await dataset.query_fields(client := await bench.connect(target), database, "users")
        await dataset.load(client, database, count)
        server = "--server", target.address, "--project", database.split("/")[1]
        seconds, output = min(timed("get", f"users/{dataset.document_id(0)}", "--json", *server) for _ in range(3))
        assert json.loads(output)["data"]["number"] == 0
        bench.record("`firebrick get` of one document", seconds, "s")
        seconds, output = timed("query", "users", "--json", *server)
        assert sorted(one["data"]["number"] for one in json.loads(output)) == list(range(count))
        bench.record("`firebrick query --json`", count / seconds, "documents/s")
    seconds, output = timed("verify")
    assert f"{database}: {count:,} documents, {3 * count:,} index rows, ok" in output, output
    bench.record("`firebrick verify`", count / seconds, "documents/s")
    async with targets.firebrick(cwd=folder) as target:
        rate = await Commands(target).rate(count, "delete", "users", "--recursive", *server[2:])
        bench.record("`firebrick delete --recursive`", rate, "documents/s")


@alone(default=False)
async def transfer_million(bench: Bench) -> None:
    count, database = bench.scale(1_000_000), new_database()
    folder = Path(bench.cleanup.enter_context(tempfile.TemporaryDirectory()))
    write_export(folder / "in", database, count)
    async with targets.firebrick() as target:
        rate = await dataset.load(await bench.connect(target), database, count)
        bench.record(f"Bulk load of {count:,} documents, for comparison", rate, "documents/s")
    async with targets.firebrick() as target:
        for command, name in (("import", "in"), ("export", "out")):
            run, label = Commands(target, sample_seconds=0.5), f"{command.capitalize()} of {count:,} documents"
            bench.record(label, await run.rate(count, command, folder / name), "documents/s")
            run.record_memory(bench, f"{label}: peak memory of server, command and workers")
        await check_users(bench, target, database, count)


def _an_order(number: int) -> tuple[str, Fields]:
    address = {"city": f"City {number % 100}", "zip": f"{number % 9999:04}"}
    return f"orders/{dataset.document_id(number)}", {
        "number": number,
        "total": number * 1.5,
        "status": ("new", "paid")[number % 2],
        "placed": Timestamp(1_700_000_000_000_000 + number * 1000),
        "customer": {"name": f"User {number}", "email": f"user{number}@example.com", "address": address},
        "tags": ["a", f"t{number % 50}"],
        "items": [{"sku": f"S{number % 977 + n}", "quantity": n + 1, "price": 9.5 + n} for n in range(number % 3 + 1)],
    } | ({"note": "Leave it at the door."} if number % 7 == 0 else {})


@alone(default=False)
async def tables(bench: Bench) -> None:
    await _export_tables(bench, "users", dataset.a_user)


@alone(default=False)
async def nested_tables(bench: Bench) -> None:
    await _export_tables(bench, "orders", _an_order)


async def _export_tables(bench: Bench, collection: str, make) -> None:
    """Each from starting the command to its exit. DuckDB checks the sum."""
    import duckdb

    count, database = bench.scale(1_000_000), new_database()
    folder = Path(bench.cleanup.enter_context(tempfile.TemporaryDirectory()))
    async with targets.firebrick(cwd=folder) as target:
        await dataset.load(await bench.connect(target), database, count, make)
    which = "--collection", collection, "--project", database.split("/")[1]
    for form in ("Parquet", "CSV"):
        async with targets.firebrick(cwd=folder) as target:  # afresh, so that the load's memory is not counted
            run, file = Commands(target, sample_seconds=0.5), folder / f"table.{form.lower()}"
            label = f"{form} export of {count:,} {collection}"
            bench.record(label, count / await run.rate(count, "export", file, *which), "s")
            run.record_memory(bench, f"{label}: peak memory of server and command")
        assert duckdb.sql(f"select sum(number) from '{file}'").fetchall() == [(count * (count - 1) // 2,)]


@alone
async def pytest_fixture(bench: Bench) -> None:
    """Setting up and tearing down, as pytest itself times them. The first test also starts the server."""
    tests = max(bench.scale(500), 20)
    folder = Path(bench.cleanup.enter_context(tempfile.TemporaryDirectory()))
    (folder / "test_it.py").write_text(_SUITE.format(tests=tests))
    (folder / "conftest.py").write_text(_TIMING)
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        "-m",
        "pytest",
        "-q",
        cwd=folder,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    assert f"{tests} passed" in (await process.communicate())[0].decode()
    first, *rest, _ = json.loads((folder / "seconds.json").read_text())
    bench.record("The `firestore` fixture, for each test", 1000 * sum(rest) / len(rest), "ms")
    bench.record("The `firestore` fixture, for the first test", first, "s")
