"""The same calls over gRPC and over REST."""

import asyncio
import contextlib
import time

import msgspec

from benchmarks import dataset, targets
from benchmarks.harness import Bench, alone, new_database
from firebrick.model import protos
from firebrick.server import protojson


class Http:
    """Keep-alive HTTP/1.1 with one connection for each call in flight, lean enough not to be the bottleneck."""

    def __init__(self, address: str) -> None:
        self._host, _, self._port = address.rpartition(":")
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def call(self, verb: str, path: str, body: bytes = b"") -> bytes:
        reader, writer = self._idle.pop() if self._idle else await asyncio.open_connection(self._host, self._port)
        head = f"{verb} {path} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer owner\r\n"
        writer.write(b"%bcontent-length: %d\r\n\r\n%b" % (head.encode(), len(body), body))
        status = (await reader.readuntil(b"\r\n\r\n")).lower()
        if length := status.partition(b"content-length:")[2].partition(b"\r")[0]:
            chunks = [await reader.readexactly(int(length))]
        else:
            chunks = []
            while size := int(await reader.readline(), 16):
                chunks.append((await reader.readexactly(size + 2))[:-2])
            await reader.readline()
        self._idle.append((reader, writer))
        assert status.startswith(b"http/1.1 200"), chunks
        return b"".join(chunks)

    def close(self) -> None:
        for _, writer in self._idle:
            writer.close()


class Named(msgspec.Struct):
    name: str


class Found(msgspec.Struct):
    document: Named | None = None


@alone
async def transports(bench: Bench) -> None:
    async with targets.firebrick() as target:
        grpc, http = await bench.connect(target), bench.cleanup.enter_context(contextlib.closing(Http(target.address)))
        database, size = new_database(), bench.documents
        await dataset.load(grpc, database, size)
        names = [f"{database}/documents/{path}" for path in dataset.user_paths(size)]

        async def compare(label, method, rest_path, requests, check, in_flight, each=1):
            """`check` is given a request's number and the names of the documents in its answer."""
            bodies = [protojson.dumps(getattr(protos, f"{method}Request"), request) for request in requests]

            async def by_grpc(n: int) -> None:
                responses = await grpc.call(method, requests[n := n % len(requests)])
                if method == "GetDocument":
                    check(n, [protos.Document.FromString(responses[0]).name])
                elif method == "Commit":
                    check(n, protos.CommitResponse.FromString(responses[0]).write_results)
                else:
                    check(n, [document.name for document in dataset.results(responses)])

            async def by_rest(n: int) -> None:
                n %= len(requests)
                if method == "GetDocument":
                    check(n, [msgspec.json.decode(await http.call("GET", rest_path(n)), type=Named).name])
                elif method == "Commit":
                    check(n, msgspec.json.decode(await http.call("POST", rest_path(n), bodies[n]))["writeResults"])
                else:
                    found = msgspec.json.decode(await http.call("POST", rest_path(n), bodies[n]), type=list[Found])
                    check(n, [response.document.name for response in found if response.document])

            for transport, operation in (("gRPC", by_grpc), ("REST", by_rest)):
                began, cpu_seconds = time.perf_counter(), target.cpu_seconds
                rate = each * await bench.rate(operation, in_flight)
                busy = (target.cpu_seconds - cpu_seconds) / (time.perf_counter() - began)
                bench.record(f"{label}, {transport}", rate, "/s", f"{busy / rate * 1e6:.1f} µs of server CPU each")

        def expect(answer):
            def check(n, found):
                assert found == answer(n)

            return check

        def wrote(count):
            def check(n, results):
                assert len(results) == count

            return check

        def run_query(n: int) -> str:
            return f"/v1/{database}/documents:runQuery"

        gets = [protos.GetDocumentRequest(name=name).SerializeToString() for name in names]
        await compare("Point reads", "GetDocument", lambda n: f"/v1/{names[n]}", gets, expect(lambda n: [names[n]]), 64)

        starts = [n * 7919 % (size - 20) for n in range(2000)]
        ranges = [dataset.where(("number", "GREATER_THAN_OR_EQUAL", start)) for start in starts]
        queries = [dataset.query_request(database, "users", 20, where=where) for where in ranges]
        twenty = expect(lambda n: names[starts[n] : starts[n] + 20])
        await compare("Range query with limit 20", "RunQuery", run_query, queries, twenty, 4)

        everything, ordered = [dataset.query_request(database, "users")], sorted(names)
        await compare("Documents scanned", "RunQuery", run_query, everything, expect(lambda n: ordered), 1, size)

        for label, count, in_flight in (("Single-document writes", 1, 64), ("Documents written in bulk", 500, 4)):
            # Each pass over the paths changes every field, so that no write is a no-op.
            span = min(size, 10_000) // count * count
            users = [(f"written/{n % span}", dataset.user(n)) for n in range(2 * span)]
            commits = [dataset.commit_request(database, users[n : n + count]) for n in range(0, len(users), count)]
            path = f"/v1/{database}/documents:commit"
            await compare(label, "Commit", lambda n, path=path: path, commits, wrote(count), in_flight, count)
