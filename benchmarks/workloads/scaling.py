"""How one database grows with servers, on PostgreSQL and MongoDB. These workloads need Linux.

A machine with few cores cannot show that in wall time. So load is spread evenly, and a fleet's capacity is what its
busiest server could take with a core to itself. `scaling-held` confirms that in wall time, on small shares of a core.

BENCHMARK_ENGINE limits these to `postgres` or `mongodb`. BENCHMARK_BASELINE names the Python of another installation
of Firebrick, which `scaling-contention` then measures too.
"""

import asyncio
import itertools
import os
import statistics
import sys
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence

from benchmarks import dataset
from benchmarks.client import Client
from benchmarks.fleet import Balancer, Cost, Fleet, fleet_on
from benchmarks.harness import IN_FLIGHT, Bench, alone, drive
from benchmarks.results import figure
from benchmarks.workloads import cluster, reads, realtime, transactions
from benchmarks.workloads.reads import _range_query
from benchmarks.workloads.writes import _sets, _Writer
from firebrick.cluster.local.engine import LocalEngine
from firebrick.model import codec

SIZES = (1, 4, 8)
SHARE = 0.05  # of a core. Eight such servers, their engine and the client fit on two cores.
_HELD_IN_FLIGHT = 256  # for each server: every step of a call may find a server paused
_QUERIES_IN_FLIGHT = 16
_LISTENERS = 1000  # on each server
_FAULTS = 3


def _engines() -> Iterator[tuple[str, LocalEngine]]:
    for name, engine in cluster.installed("single", *os.environ.get("BENCHMARK_ENGINE", "").split()):
        with engine:
            yield cluster.ENGINES[name], engine


def _servers(size: int) -> str:
    return f"{size} server{'s' * (size > 1)}"


class _Load:
    """The operations on one fleet, each spread over the servers that it has at the time."""

    def __init__(self, bench: Bench, fleet: Fleet) -> None:
        self._bench, self._fleet = bench, fleet
        self._seconds = bench.seconds * bench.runs
        self._documents = bench.scale(2000)
        self._templates = _sets(fleet.database, f"added/{dataset.ANY_ID}")
        self._written = 0

    async def prepare(self) -> None:
        await dataset.load(self._fleet.clients[0], self._fleet.database, self._documents)

    async def writes(self, in_flight: int = IN_FLIGHT, clients: Sequence[Client] = ()) -> Cost:
        clients = clients or self._fleet.clients
        writer = _Writer(Balancer(clients, in_flight), self._templates)
        cost = await self._fleet.cost(writer.write, in_flight * len(clients), self._seconds)
        self._written += writer.calls
        return cost

    async def check_writes(self) -> None:
        assert await dataset.count(self._fleet.clients[-1], self._fleet.database, "added") == self._written

    async def reads(self, in_flight: int = IN_FLIGHT) -> Cost:
        fleet = self._fleet
        read = reads.reader(Balancer(fleet.clients, in_flight), fleet.database, dataset.user_paths(self._documents))
        return await fleet.cost(read, in_flight * len(fleet.clients), self._seconds)

    async def queries(self) -> Cost:
        fleet = self._fleet
        query = _range_query(Balancer(fleet.clients, _QUERIES_IN_FLIGHT), fleet.database, self._documents)
        return await fleet.cost(query, _QUERIES_IN_FLIGHT * len(fleet.clients), self._seconds)

    async def deliveries(self) -> Cost:
        """Each write is heard by every listener before the next is made."""
        fleet, audiences, versions = self._fleet, [], itertools.count(time.time_ns())
        wanted = [realtime.query_target(fleet.database, "posts")] * _LISTENERS
        balancer = Balancer(fleet.clients)

        async def deliver(_: int) -> None:
            post = "posts/a", dataset.user(0) | {"version": (version := next(versions))}
            heard = [audience.heard(n, version) for audience in audiences for n in range(_LISTENERS)]
            await balancer.call("Commit", dataset.commit_request(fleet.database, [post]))
            await asyncio.wait(heard)

        async with self._bench.cleanup:
            for server in fleet.servers:
                audiences.append(realtime.Audience())
                await audiences[-1].attach(self._bench, server, fleet.database, wanted)
            return await fleet.cost(deliver, 1, self._seconds, each=_LISTENERS * len(audiences))


async def _grow_and_measure(
    bench: Bench, measure: Callable[[str, _Load, Fleet], Awaitable[dict[str, tuple[float, str]]]], suffix: str = ""
) -> None:
    """`measure` gives a rate and a note for each kind of operation. They are recorded beside those of one server."""
    for name, engine in _engines():
        async with fleet_on(engine) as fleet:
            load, alone = _Load(bench, fleet), {}
            await load.prepare()
            for size in SIZES:
                await fleet.grow(size)
                for kind, (rate, note) in (await measure(name, load, fleet)).items():
                    times = rate / alone.setdefault(kind, rate)
                    bench.record(f"{name}: {kind}, {_servers(size)}{suffix}", rate, "/s", f"({times:.2f}x; {note})")
            await load.check_writes()


@alone(default=False)
async def scaling(bench: Bench) -> None:
    """What 1, 4 and 8 servers could take with a core each, from the CPU of each process."""

    async def measure(name: str, load: _Load, fleet: Fleet) -> dict[str, tuple[float, str]]:
        size, costs = len(fleet.servers), {"writes": await load.writes()}
        if size <= 4:
            costs |= {"reads": await load.reads(), "queries": await load.queries()}
            costs["deliveries"] = await load.deliveries()
        if size == 4:
            sequencer, *others = (await load.writes(clients=fleet.clients[1:])).servers
            label, note = f"{name}: the sequencer's part in a write made elsewhere", f"({figure(sequencer)} µs)"
            bench.record(label, 100 * sequencer / sum(others), "%", note)
        return {kind: (cost.capacity, _describe(cost)) for kind, cost in costs.items()}

    await _grow_and_measure(bench, measure)


def _describe(cost: Cost) -> str:
    sequencer, *others = cost.servers
    each_other = f", others {figure(statistics.mean(others))}" if others else ""
    return f"µs: sequencer {figure(sequencer)}{each_other}, engine {figure(cost.engine)}; did {figure(cost.rate)}/s"


@alone(default=False)
async def scaling_held(bench: Bench) -> None:
    """What they do take, when each is held to the same small share of a core."""

    async def measure(name: str, load: _Load, fleet: Fleet) -> dict[str, tuple[float, str]]:
        async with fleet.held_to(SHARE):
            costs = {"writes": await load.writes(_HELD_IN_FLIGHT)}
            if len(fleet.servers) <= 4:
                costs |= {"reads": await load.reads(_HELD_IN_FLIGHT), "queries": await load.queries()}
        return {
            kind: (cost.rate, f"the busiest used {cost.busiest_share:.1%} of a core") for kind, cost in costs.items()
        }

    await _grow_and_measure(bench, measure, f" held to {SHARE:.0%} of a core")


@alone(default=False)
async def scaling_contention(bench: Bench) -> None:
    """What more servers cannot speed up, and must not slow down: one server alone, and one document."""
    baseline = os.environ.get("BENCHMARK_BASELINE")
    pythons = {"": sys.executable} | ({", baseline": baseline} if baseline else {})
    for name, engine in _engines():
        for suffix, python in pythons.items():
            async with fleet_on(engine, python) as fleet:
                for size in (1, 4):
                    await fleet.grow(size)
                    where = f"{_servers(size)}{suffix}"
                    for kind, cost in (await _contend(bench, fleet)).items():
                        bench.record(f"{name}: {kind}, {where}", cost.rate, "/s", f"({_describe(cost)})")
                    rate = await _transactions_a_second(bench, fleet)
                    bench.record(f"{name}: contended transactions, {where}", rate, "/s")


async def _contend(bench: Bench, fleet: Fleet) -> dict[str, Cost]:
    database, balancer, seconds, costs = fleet.database, Balancer(fleet.clients), bench.seconds * bench.runs, {}
    if len(fleet.servers) == 1:
        costs["single writes"] = await _Load(bench, fleet).writes()
    await balancer.call("Commit", dataset.commit_request(database, [("counters/hot", {"n": 0})]))
    by_one = [{"field_path": "n", "increment": codec.encode(1)}]
    writer = _Writer(balancer, [dataset.update_request(database, "counters/hot", {}, by_one)])
    costs["increments of one document"] = await fleet.cost(writer.write, IN_FLIGHT, seconds)
    assert await dataset.fetch(balancer, database, "counters/hot") == {"n": writer.calls}
    return costs


async def _transactions_a_second(bench: Bench, fleet: Fleet) -> float:
    class Balanced(Bench):
        async def connect(self) -> Balancer:
            return Balancer(fleet.clients)

        def record(self, label: str, value: float, *_: str) -> None:
            rates.append(value)

    rates: list[float] = []
    await transactions.transactions(Balanced(**vars(bench) | {"target": fleet.servers[0]}))
    return rates[0]


@alone(default=False)
async def scaling_faults(bench: Bench) -> None:
    """The longest that commits through the other servers stand still, when one that is writing is paused or killed."""
    for name, engine in _engines():
        async with fleet_on(engine) as fleet:
            templates = _sets(fleet.database)
            await fleet.grow(2 + _FAULTS)
            victims = list(range(2, 2 + _FAULTS))
            for fault, numbers in (("a writer is paused", victims), ("a writer is killed", victims)):
                stalls = [await _stall(fleet, templates, number, "killed" in fault) for number in numbers]
                bench.record(f"{name}: commits resume after {fault}", max(stalls), "s", f"(longest of {_FAULTS})")
            stall = await _stall(fleet, templates, 0, kills=True)
            bench.record(f"{name}: commits resume after the sequencer is killed", stall, "s")


async def _stall(fleet: Fleet, templates: list[bytes], victim: int, kills: bool) -> float:
    """The slowest commit through the second server, of the first 50 after the fault."""
    process, slowest = fleet.servers[victim].process, 0.0
    witness, harmed = (_Writer(fleet.clients[number], templates) for number in (1, victim))

    load = asyncio.create_task(drive(harmed.write, itertools.count(), IN_FLIGHT, None))
    while harmed.calls < 200:
        await witness.write(0)
    process.kill() if kills else process.suspend()
    load.cancel()
    for n in range(50):
        began = time.perf_counter()
        await witness.write(n)
        slowest = max(slowest, time.perf_counter() - began)
    if not kills:
        process.resume()
    return slowest
