"""Accounts on `serve`: look-ups as their number grows, the cost of a refresh, and reads during a flood of sign-ins.

The server takes the benchmark for a proxy, so that the flood can come from many addresses, each within its limits.
"""

import asyncio
import collections
import contextlib
import itertools
import json
import random
import tempfile
import time
from pathlib import Path

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from benchmarks import targets
from benchmarks.harness import Bench, alone, drive, percentile
from benchmarks.streams import Http
from benchmarks.targets import Target
from firebrick.model import protos
from tests.support.production import DATABASE, PROJECT, RULES, Key

TOOLKIT = "/identitytoolkit.googleapis.com/v1"
ACCOUNTS = f"{TOOLKIT}/projects/{PROJECT}/accounts"
PASSWORD = "a long and rare phrase"
_FLOOD = 300  # sign-ins in flight, which is more than the server lets wait for each of its threads
_PAUSE_SECONDS = 0.005  # between reads


class Visitor:
    """One connection, with no credentials."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @staticmethod
    async def connect(bench: Bench, target: Target) -> "Visitor":
        reader, writer = await asyncio.open_connection(*target.address.split(":"))
        bench.cleanup.callback(writer.close)
        return Visitor(reader, writer)

    async def post(self, path: str, body: str, number: int = 0) -> dict:
        address = f"10.{number >> 16 & 255}.{number >> 8 & 255}.{number & 255}"
        head = f"POST {path}?key={PROJECT} HTTP/1.1\r\nhost: localhost\r\nx-forwarded-for: {address}\r\n"
        self._writer.write(f"{head}content-length: {len(body)}\r\n\r\n{body}".encode())
        length = (await self._reader.readuntil(b"\r\n\r\n")).partition(b"content-length:")[2].partition(b"\r")[0]
        return json.loads(await self._reader.readexactly(int(length)))


def _user(number: int) -> dict:
    """Neither uids nor addresses arrive in order."""
    scrambled = f"{number * 0x9E3779B97F4A7C15F39CC0605CED % 16**28:028x}"
    return {"localId": scrambled, "email": f"{scrambled[::-1][:16]}@example.com", "displayName": f"User {number}"}


@alone(default=False)
async def sign_in(bench: Bench) -> None:
    with tempfile.TemporaryDirectory(prefix="firebrick-benchmark-") as scratch:
        folder = Path(scratch)
        (folder / "rules").write_text(RULES)
        key = await asyncio.to_thread(Key, folder / "firebrick-data", PROJECT)
        flags = ["--host", "127.0.0.1", "--project", PROJECT, "--rules", "rules", "--sign-in", "password"]
        flags += ["--trusted-proxy", "127.0.0.1", "--max-rate-per-caller", 10**7]
        async with targets.firebrick(*flags, name=targets.SERVE, cwd=folder, command="serve") as target:
            backend = bench.cleanup.enter_context(contextlib.closing(Http(target.address, key.token)))
            await _look_ups(bench, target, backend)
            visitor, login = await Visitor.connect(bench, target), {"email": "one@example.com", "password": PASSWORD}
            user = await visitor.post(f"{TOOLKIT}/accounts:signUp", json.dumps(login))
            await _refreshes(bench, target, user)
            await _reads_in_a_flood(bench, target, user)


async def _cpu_microseconds(bench: Bench, target: Target, operation, in_flight: int) -> float:
    await drive(operation, itertools.count(), in_flight, bench.seconds / 2)
    before = target.cpu_seconds
    calls = await drive(operation, itertools.count(), in_flight, bench.seconds * bench.runs)
    return 1e6 * (target.cpu_seconds - before) / calls


async def _look_ups(bench: Bench, target: Target, backend: Http) -> None:
    stored, loading_seconds, draw = 0, 0.0, random.Random(1)

    async def load(start: int) -> None:
        body = json.dumps({"users": [_user(number) for number in range(start, min(start + 1000, size))]})
        assert b"error" not in await backend.call("POST", f"{ACCOUNTS}:batchCreate", body.encode())

    async def look_up(_: int) -> None:
        user = _user(draw.randrange(size))
        found = await backend.call("POST", f"{ACCOUNTS}:lookup", json.dumps({"email": [user["email"]]}).encode())
        assert user["localId"].encode() in found

    for size in map(bench.scale, (1000, 100_000, 1_000_000)):
        began = time.perf_counter()
        await drive(load, iter(range(stored, size, 1000)), 2, None)
        stored, loading_seconds = size, loading_seconds + time.perf_counter() - began
        cost = await _cpu_microseconds(bench, target, look_up, 8)
        bench.record(f"Look-up by address among {size:,} accounts", cost, "µs", "of server CPU")
    bench.record("Importing accounts", stored / loading_seconds, "/s")


async def _refreshes(bench: Bench, target: Target, user: dict) -> None:
    idle, form = [await Visitor.connect(bench, target) for _ in range(8)], "grant_type=refresh_token&refresh_token="

    async def refresh(_: int) -> None:
        answer = await (visitor := idle.pop()).post("/securetoken.googleapis.com/v1/token", form + user["refreshToken"])
        assert answer["user_id"] == user["localId"]
        idle.append(visitor)

    bench.record("A refresh", await _cpu_microseconds(bench, target, refresh, len(idle)), "µs", "of server CPU")
    signer, key = jwt.get_algorithm_by_name("RS256"), rsa.generate_private_key(65537, 2048)
    signed, began = user["idToken"].rpartition(".")[0].encode(), time.process_time()
    for _ in range(1000):
        signer.sign(signed, key)
    bench.record("Its signature alone", (time.process_time() - began) * 1000, "µs", "of CPU")


async def _reads_in_a_flood(bench: Bench, target: Target, user: dict) -> None:
    name, outcomes, numbers = f"{DATABASE}/documents/users/{user['localId']}", collections.Counter(), itertools.count()
    client = await bench.connect(target, user["idToken"])
    await client.call("UpdateDocument", protos.UpdateDocumentRequest(document={"name": name}).SerializeToString())
    request = protos.GetDocumentRequest(name=name).SerializeToString()

    async def p99(seconds: float) -> float:
        latencies, ends = [], time.perf_counter() + seconds
        while (began := time.perf_counter()) < ends:
            assert await client.call("GetDocument", request)
            latencies.append(time.perf_counter() - began)
            await asyncio.sleep(_PAUSE_SECONDS)
        return 1000 * percentile(latencies, 0.99)

    async def guess() -> None:
        visitor = await Visitor.connect(bench, target)
        for number in numbers:
            login = json.dumps({"email": _user(number)["email"], "password": PASSWORD})
            answer = await visitor.post(f"{TOOLKIT}/accounts:signInWithPassword", login, number)
            outcomes[outcome := answer["error"]["message"].partition(" ")[0]] += 1
            if outcome != "INVALID_LOGIN_CREDENTIALS":
                await asyncio.sleep(0.1)

    seconds = 3 * bench.seconds * bench.runs
    bench.record("Reads alone, p99", await p99(seconds / 3), "ms")
    flood = [asyncio.create_task(guess()) for _ in range(_FLOOD)]
    try:
        slowest = await p99(seconds)
    finally:
        assert all([task.cancel() for task in flood]), "a visitor failed"  # noqa: C419
    tried, shed = outcomes.pop("INVALID_LOGIN_CREDENTIALS"), outcomes.pop("TOO_MANY_ATTEMPTS_TRY_LATER", 0)
    assert not outcomes, outcomes
    bench.record("Reads during a flood of sign-ins, p99", slowest, "ms", f"with {shed / seconds:.0f} a second refused")
    bench.record("Passwords checked meanwhile", tried / seconds, "/s")
