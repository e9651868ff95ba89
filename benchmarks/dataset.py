"""The documents that most workloads use, and the requests that write and read them."""

import asyncio
import base64
import functools
import hashlib
import time
from collections.abc import Callable, Iterable

from benchmarks.client import Client
from benchmarks.harness import Bench, new_database
from firebrick.model import codec, protos
from firebrick.model.values import Fields, Timestamp

CITIES = 50
_WRITES_PER_COMMIT = 500
_COMMITS_IN_FLIGHT = 4


def document_id(number: int) -> str:
    """Scattered, like an automatic id."""
    return base64.b32encode(hashlib.blake2b(b"%d" % number, digest_size=13).digest())[:20].decode()


def user(number: int) -> Fields:
    noise = number * 2654435761 % 2**32
    return {
        "number": number,
        "name": f"User {noise}",
        "email": f"user{noise}@example.com",
        "age": 18 + noise % 60,
        "score": noise / 2**32,
        "active": noise % 3 == 0,
        "city": f"City {number % CITIES}",
        "joined": Timestamp(1_700_000_000_000_000 + noise * 1000),
        "plan": ("free", "team", "business")[number % 3],
        "bio": f"Likes item {noise % 9973} and topic {noise % 101}, and little else.",
    }


def commit_request(database: str, documents: Iterable[tuple[str, Fields | None]], **more) -> bytes:
    """Sets these paths, or deletes those without fields."""
    request = protos.CommitRequest(database=database, **more)
    for path, fields in documents:
        if fields is None:
            request.writes.add(delete=f"{database}/documents/{path}")
        else:
            codec.encode_fields(
                fields, request.writes.add(update={"name": f"{database}/documents/{path}"}).update.fields
            )
    return request.SerializeToString()


def get_request(database: str, path: str) -> bytes:
    return protos.GetDocumentRequest(name=f"{database}/documents/{path}").SerializeToString()


def where(*conditions: tuple[str, str, object]) -> dict:
    """A query's `where`, from triples such as `("age", "GREATER_THAN", 30)`."""
    filters = [
        {"field_filter": {"field": {"field_path": field}, "op": op, "value": codec.encode(value)}}
        for field, op, value in conditions
    ]
    return {"composite_filter": {"op": "AND", "filters": filters}}


def query_request(database: str, collection: str, limit: int | None = None, **query) -> bytes:
    parent, _, collection_id = f"{database}/documents/{collection}".rpartition("/")
    query |= {"from_": [{"collection_id": collection_id}], "limit": limit and {"value": limit}}
    return protos.RunQueryRequest(parent=parent, structured_query=query).SerializeToString()


def results(responses: list[bytes]) -> list:
    """The Document messages in RunQuery's responses."""
    return [r.document for r in map(protos.RunQueryResponse.FromString, responses) if r.HasField("document")]


async def load(
    client: Client,
    database: str,
    count: int,
    make: Callable[[int], tuple[str, Fields | None]] = lambda n: (f"users/{document_id(n)}", user(n)),
    per_commit: int = _WRITES_PER_COMMIT,
) -> float:
    """Write `make(n)` for each n below `count`. Returns documents a second, not counting the time to make them."""
    batches = [range(start, min(start + per_commit, count)) for start in range(0, count, per_commit)]
    requests = iter([(len(batch), commit_request(database, map(make, batch))) for batch in batches])

    async def send() -> None:
        for size, request in requests:
            (response,) = await client.call("Commit", request)
            assert len(protos.CommitResponse.FromString(response).write_results) == size

    began = time.perf_counter()
    await asyncio.gather(*(send() for _ in range(_COMMITS_IN_FLIGHT)))
    return count / (time.perf_counter() - began)


async def users(bench: Bench) -> str:
    """The name of a database on `bench.target` with `bench.documents` users. Do not change them."""
    if "users" not in bench.shared:
        client = await bench.connect()
        await load(client, new_database(), min(bench.documents // 10, 10_000))  # the warm-up
        bench.shared["users"] = new_database()
        bench.shared["load rate"] = await load(client, bench.shared["users"], bench.documents)
    return bench.shared["users"]


@functools.cache
def user_paths(count: int) -> list[str]:
    return [f"users/{document_id(number)}" for number in range(count)]
