"""The part of the `zones` workload that runs in a network namespace. It prints its figures as JSON."""

import asyncio
import contextlib
import json
import sys

from benchmarks import dataset
from benchmarks.client import Client
from benchmarks.harness import new_database
from benchmarks.workloads.cluster import median_ms
from firebrick.cluster.local import local_engine
from firebrick.cluster.local.engine import LAYOUTS
from firebrick.model import protos
from tests.support.cluster import servers_on
from tests.support.network import Network


async def measure(addresses: dict[str, str], seconds: float) -> dict[str, float]:
    database, figures = new_database(), {}
    name = f"{database}/documents/items/a"
    for place, address in addresses.items():  # the first to be used becomes the sequencer
        with contextlib.closing(await Client.connect(address)) as client:

            async def write(n: int, path: str = "items/b", client: Client = client) -> protos.Message:
                request = dataset.commit_request(database, [(path, {"n": n})])
                return protos.CommitResponse.FromString((await client.call("Commit", request))[0])

            async def read(n: int, client: Client = client, **selector: object) -> None:
                request = protos.GetDocumentRequest(name=name, **selector).SerializeToString()
                (response,) = await client.call("GetDocument", request)
                assert protos.Document.FromString(response).fields["n"].integer_value == 7

            past = (await write(7, "items/a")).commit_time
            figures[f"write, {place}"] = await median_ms(seconds, write)
            figures[f"strong read, {place}"] = await median_ms(seconds, read)
            figures[f"stale read, {place}"] = await median_ms(seconds, lambda n, past=past: read(n, read_time=past))
    return figures


def main(name: str, delay_ms: str, seconds: str) -> None:
    with Network(LAYOUTS["zones"], float(delay_ms) / 1000) as network, local_engine(name, network.zones) as engine:
        zones = network.zones[:2]
        recipes = [
            (["--storage", engine.url(zone=zone), "--host", zone.host], {"prefix": zone.enter}) for zone in zones
        ]
        with servers_on(*recipes) as (near, far):
            addresses = {"in the leaders' zone": near.address, "in another zone": far.address}
            print(json.dumps(asyncio.run(measure(addresses, float(seconds)))))


if __name__ == "__main__":
    main(*sys.argv[1:])
