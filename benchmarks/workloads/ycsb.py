"""YCSB's workloads A to F: records of ten 100-byte fields, Zipfian keys, 32 clients."""

import itertools
import time
from random import Random

from benchmarks import dataset
from benchmarks.harness import Bench, new_database, percentile, versus
from firebrick.model import codec, protos

MIXES = {
    "A": {"read": 50, "update": 50},
    "B": {"read": 95, "update": 5},
    "C": {"read": 100},
    "D": {"read_latest": 95, "insert": 5},
    "E": {"scan": 95, "insert": 5},
    "F": {"read": 50, "read_modify_write": 50},
}
_CLIENTS = 32
_DRAWS = 100_000


class _Operations:
    def __init__(self, client, database: str, count: int) -> None:
        self.client, self.database, self.count = client, database, count
        self.new_numbers = itertools.count(count)
        self.inserted = list(range(count))

    def name(self, number: int) -> str:
        return f"{self.database}/documents/records/{dataset.document_id(number)}"

    @staticmethod
    def record(number: int):
        text = f"{number:010}"
        return f"records/{dataset.document_id(number)}", {f"field{n}": f"{n}{text * 10}"[:100] for n in range(10)}

    async def read(self, rank: int, n: int) -> None:
        name = self.name(rank)
        (response,) = await self.client.call("GetDocument", protos.GetDocumentRequest(name=name).SerializeToString())
        document = protos.Document.FromString(response)
        assert document.name == name and len(document.fields) == 10

    async def read_latest(self, rank: int, n: int) -> None:
        await self.read(self.inserted[-1 - rank], n)

    async def update(self, rank: int, n: int) -> None:
        field = f"field{n % 10}"
        update = {"name": self.name(rank), "fields": {field: codec.encode(f"{n:0100}")}}
        request = protos.CommitRequest(
            database=self.database, writes=[{"update": update, "update_mask": {"field_paths": [field]}}]
        )
        (response,) = await self.client.call("Commit", request.SerializeToString())
        assert len(protos.CommitResponse.FromString(response).write_results) == 1

    async def read_modify_write(self, rank: int, n: int) -> None:
        await self.read(rank, n)
        await self.update(rank, n)

    async def insert(self, rank: int, n: int) -> None:
        number = next(self.new_numbers)
        await self.client.call("Commit", dataset.commit_request(self.database, [self.record(number)]))
        self.inserted.append(number)

    async def scan(self, rank: int, n: int) -> None:
        start, length = self.name(rank), 1 + n % 100
        request = dataset.query_request(
            self.database,
            "records",
            length,
            order_by=[{"field": {"field_path": "__name__"}}],
            start_at={"values": [{"reference_value": start}], "before": True},
        )
        responses = await self.client.call("RunQuery", request)
        assert dataset.results(responses[:1])[0].name == start and len(responses) <= length + 1


@versus
async def ycsb(bench: Bench) -> None:
    client, count = await bench.connect(), bench.scale(20_000)
    operations = _Operations(client, new_database(), count)
    await dataset.load(client, operations.database, count, operations.record)
    random = Random(1)
    ranks = random.choices(range(count), [(rank + 1) ** -0.99 for rank in range(count)], k=_DRAWS)
    for letter, mix in MIXES.items():
        chosen = [getattr(operations, name) for name in random.choices(list(mix), list(mix.values()), k=_DRAWS)]
        latencies: list[float] = []

        async def operate(n: int, chosen=chosen, latencies=latencies) -> None:
            began = time.perf_counter()
            await chosen[n % _DRAWS](ranks[n % _DRAWS], n)
            latencies.append((time.perf_counter() - began) * 1000)

        await bench.rate(operate, _CLIENTS, warm_up=False)
        latencies.clear()
        rate = await bench.rate(operate, _CLIENTS, warm_up=False)
        bench.record(
            f"YCSB {letter}",
            rate,
            "/s",
            f"(p50 {percentile(latencies, 0.5):,.1f}, p99 {percentile(latencies, 0.99):,.1f} ms)",
        )
