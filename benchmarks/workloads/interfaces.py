"""The same calls over gRPC and over REST, and the emulator's clear-data call."""

import asyncio
import json
import time

from google.protobuf import json_format

from benchmarks import dataset, targets
from benchmarks.harness import Bench, alone, new_database
from firebrick.model import protos

_CONNECTIONS = 32


class Http:
    """One HTTP/1.1 connection, lean for the same reason as `Client`."""

    @staticmethod
    async def connect(bench: Bench, address: str) -> "Http":
        self = Http()
        self._reader, self._writer = await asyncio.open_connection(*address.split(":"))
        bench.cleanup.callback(self._writer.close)
        return self

    async def call(self, verb: str, path: str, body: bytes = b"") -> bytes:
        head = (
            f"{verb} {path} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer owner\r\ncontent-length: {len(body)}"
        )
        self._writer.write(head.encode() + b"\r\n\r\n" + body)
        headers = (await self._reader.readuntil(b"\r\n\r\n")).lower()
        assert headers.startswith(b"http/1.1 200"), headers
        if length := headers.partition(b"content-length: ")[2].partition(b"\r")[0]:
            return await self._reader.readexactly(int(length))
        chunks = []
        while size := int(await self._reader.readline(), 16):
            chunks.append((await self._reader.readexactly(size + 2))[:-2])
        await self._reader.readline()
        return b"".join(chunks)


@alone
async def rest(bench: Bench) -> None:
    async with targets.firebrick() as target:
        database, client, count = new_database(), await bench.connect(target), bench.scale(10_000)
        await dataset.load(client, database, count)
        idle = [await Http.connect(bench, target.address) for _ in range(_CONNECTIONS)]
        paths, root = dataset.user_paths(count), f"/v1/{database}/documents"
        ranges = [dataset.where(("number", "GREATER_THAN", n)) for n in range(count // 2)]
        queries = [dataset.query_request(database, "users", 20, where=where) for where in ranges]
        commits = [dataset.commit_request(database, [(f"w/{n % 997}", dataset.user(n))]) for n in range(count)]
        calls = {
            "Point reads": ("GetDocument", "", [dataset.get_request(database, path) for path in paths]),
            "Range query with limit 20": ("RunQuery", ":runQuery", queries),
            "Full scan": ("RunQuery", ":runQuery", [dataset.query_request(database, "users")]),
            "Single-document writes": ("Commit", ":commit", commits),
        }
        for label, (method, verb, requests) in calls.items():
            messages = map(getattr(protos, f"{method}Request").FromString, requests)
            forms = [
                ("POST", root + verb, json.dumps(json_format.MessageToDict(m)).encode())
                if verb
                else ("GET", f"/v1/{m.name}")
                for m in messages
            ]

            async def over_grpc(n: int, method=method, requests=requests) -> None:
                assert await client.call(method, requests[n % len(requests)])

            async def over_rest(n: int, forms=forms) -> None:
                connection = idle.pop()
                assert b'"updateTime"' in await connection.call(*forms[n % len(forms)])
                idle.append(connection)

            in_flight = 1 if len(requests) == 1 else _CONNECTIONS
            grpc_rate, rest_rate = await bench.rate(over_grpc, in_flight), await bench.rate(over_rest, in_flight)
            bench.record(f"{label} over REST", rest_rate, "/s", f"(gRPC is {grpc_rate / rest_rate:.1f}x that)")


@alone
async def clearing(bench: Bench) -> None:
    async with targets.firebrick() as target:
        database, client = new_database(), await bench.connect(target)
        connection, times = await Http.connect(bench, target.address), []
        fill = dataset.commit_request(database, [(f"users/{n}", dataset.user(n)) for n in range(10)])
        everything = dataset.query_request(database, "users")
        for _ in range(rounds := bench.scale(6000)):
            await client.call("Commit", fill)
            began = time.perf_counter()
            await connection.call("DELETE", f"/emulator/v1/{database}/documents")
            assert not dataset.results(await client.call("RunQuery", everything))
            times.append((time.perf_counter() - began) * 1000)
        tenth = rounds // 10 + 1
        for label, sample in (("first", times[:tenth]), ("last", times[-tenth:])):
            bench.record(f"Clear and query, {label} tenth of {rounds:,}", sum(sample) / len(sample), "ms")
