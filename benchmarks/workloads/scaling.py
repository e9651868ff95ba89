"""How one database grows with servers, on PostgreSQL and MongoDB. These workloads need Linux.

A machine with few cores cannot show that in wall time. So load is spread evenly, and a fleet's capacity is what its
busiest server could take with a core to itself. `scaling-held` confirms that in wall time, on small shares of a core.

BENCHMARK_ENGINE limits these to `postgres` or `mongodb`. BENCHMARK_BASELINE names the Python of another installation
of Firebrick, which `scaling-contention` then measures too.
"""

import asyncio
import contextlib
import itertools
import os
import statistics
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Iterator, Sequence

from benchmarks import dataset
from benchmarks.client import Client
from benchmarks.fleet import Balancer, Cost, Fleet, fleet_on
from benchmarks.harness import IN_FLIGHT, Bench, alone, drive, new_database
from benchmarks.results import figure
from benchmarks.workloads import cluster, reads, realtime, transactions
from benchmarks.workloads.reads import _range_query
from benchmarks.workloads.writes import _sets, _Writer
from firebrick.cluster.local.engine import LocalEngine
from firebrick.model import codec

SIZES = (1, 4, 8)
SHARES = {"PostgreSQL": 0.08, "MongoDB": 0.05}  # of a core. Eight such servers and their engine fit on two.
_IN_FLIGHT = 256  # for each server. One that is near its limit has a queue, and so shares each round trip among many.
_QUERIES_IN_FLIGHT = 64
_LISTENERS = 1000  # on each server
_FAULTS = 3
_TRIES = 50
_HELD_UP_SECONDS = 0.25  # a commit that takes longer is waiting for the victim, which is killed only then


def _engines() -> Iterator[tuple[str, LocalEngine]]:
    for name, engine in cluster.installed("single", *os.environ.get("BENCHMARK_ENGINE", "").split()):
        with engine:
            yield cluster.ENGINES[name], engine


def _servers(size: int) -> str:
    return f"{size} server{'s' * (size > 1)}"


class _OwnDatabase:
    """A `Client` whose calls go to another database than they name. Its server is the first to open that."""

    def __init__(self, client: Client, named: str) -> None:
        self._client, self._names = client, (named.encode(), new_database().encode())

    def call(self, method: str, request: bytes) -> Awaitable[list[bytes]]:
        return self._client.call(method, request.replace(*self._names))


class _Load:
    """The operations on one fleet. Each is spread over the given clients, or else over all servers."""

    def __init__(self, bench: Bench, fleet: Fleet) -> None:
        self._bench, self._fleet = bench, fleet
        self._seconds = bench.seconds * bench.runs
        self._documents = bench.scale(2000)
        self._templates = _sets(fleet.database, f"added/{dataset.ANY_ID}")
        self._written = 0
        self._apart: list[Client | _OwnDatabase] = []

    async def apart(self) -> Sequence[Client]:
        """A client for each server, with a filled database that it sequences. The first's is the fleet's."""
        database = self._fleet.database
        for client in self._fleet.clients[len(self._apart) :]:
            self._apart.append(_OwnDatabase(client, database) if self._apart else client)
            await dataset.load(self._apart[-1], database, self._documents)
        return self._apart

    async def writes(self, clients: Sequence[Client] = (), in_flight: int = _IN_FLIGHT) -> Cost:
        clients = clients or self._fleet.clients
        writer = _Writer(Balancer(clients, in_flight), self._templates)
        cost = await self._fleet.cost(writer.write, in_flight * len(clients), self._seconds)
        self._written += writer.calls
        return cost

    async def check_writes(self) -> None:
        counts = [await dataset.count(client, self._fleet.database, "added") for client in self._apart]
        assert sum(counts) == self._written

    async def reads(self, clients: Sequence[Client] = ()) -> Cost:
        clients, paths = clients or self._fleet.clients, dataset.user_paths(self._documents)
        read = reads.reader(Balancer(clients, _IN_FLIGHT), self._fleet.database, paths)
        return await self._fleet.cost(read, _IN_FLIGHT * len(clients), self._seconds)

    async def queries(self, clients: Sequence[Client] = ()) -> Cost:
        clients = clients or self._fleet.clients
        query = _range_query(Balancer(clients, _QUERIES_IN_FLIGHT), self._fleet.database, self._documents)
        return await self._fleet.cost(query, _QUERIES_IN_FLIGHT * len(clients), self._seconds)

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


async def _fleets(bench: Bench) -> AsyncIterator[tuple[str, _Load, Fleet]]:
    """On each engine, one fleet at each of its sizes."""
    for name, engine in _engines():
        async with fleet_on(engine) as fleet:
            load = _Load(bench, fleet)
            await load.apart()
            for size in SIZES:
                await fleet.grow(size)
                yield name, load, fleet
            await load.check_writes()


@alone(default=False)
async def scaling(bench: Bench) -> None:
    """What 1, 4 and 8 servers could take with a core each, from the CPU of each process.

    Processes that crowd a few cores slow each other, even with nothing in common. So the same servers are also measured
    with a database each, which shows what one alone takes in that crowd.
    """
    by_one: dict[str, float] = {}

    def record(kind: str, cost: Cost, apart: Cost | None = None) -> None:
        times = f"{cost.capacity / by_one.setdefault(f'{name} {kind}', cost.capacity):.2f}x"
        if apart:
            times += f", or {cost.capacity * sum(apart.servers) / 1e6:.2f}x one in the same crowd"
        bench.record(f"{name}: {kind}, {_servers(size)}", cost.capacity, "/s", f"({times}; {_describe(cost)})")

    async with contextlib.aclosing(_fleets(bench)) as fleets:
        async for name, load, fleet in fleets:
            size, apart = len(fleet.servers), await load.apart()
            for operation in (load.reads, load.queries, load.writes) if size <= 4 else (load.writes,):
                control = await operation(apart) if size > 1 else None
                record(operation.__name__, await operation(), control)
            if size <= 4:
                record("deliveries", await load.deliveries())
            for in_flight in (IN_FLIGHT, _IN_FLIGHT, 4 * _IN_FLIGHT) if size == 4 else ():
                sequencer, *others = (await load.writes(fleet.clients[1:], in_flight)).servers
                label = f"{name}: the sequencer's part in a write made elsewhere, {in_flight} in flight"
                bench.record(label, 100 * sequencer / sum(others), "%", f"({figure(sequencer)} µs)")


def _describe(cost: Cost) -> str:
    sequencer, *others = cost.servers
    each_other = f", others {figure(statistics.mean(others))}" if others else ""
    return f"µs: sequencer {figure(sequencer)}{each_other}, engine {figure(cost.engine)}; did {figure(cost.rate)}/s"


@alone(default=False)
async def scaling_held(bench: Bench) -> None:
    """What they do take, when each is held to the same small share of a core."""
    by_one: dict[str, float] = {}
    async with contextlib.aclosing(_fleets(bench)) as fleets:
        async for name, load, fleet in fleets:
            size, fleet.share = len(fleet.servers), SHARES[name]
            for operation in (load.reads, load.queries, load.writes) if size <= 4 else (load.writes,):
                cost, label = await operation(), f"{name}: {operation.__name__}"
                times = cost.rate / by_one.setdefault(label, cost.rate)
                note = f"({times:.2f}x; the busiest used {cost.busiest_share:.1%} of a core)"
                bench.record(f"{label}, {_servers(size)} held to {fleet.share:.0%} of a core", cost.rate, "/s", note)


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
        costs["single writes"] = await _Load(bench, fleet).writes(in_flight=IN_FLIGHT)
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
            for fault, kills in (("a writer is paused", False), ("a writer is killed", True)):
                stalls = [await _stall(fleet, templates, 2 + number, kills) for number in range(_FAULTS)]
                bench.record(f"{name}: commits resume after {fault}", max(stalls), "s", f"(longest of {_FAULTS})")
            stall = await _stall(fleet, templates, 0, kills=True)
            bench.record(f"{name}: commits resume after the sequencer is killed", stall, "s")


async def _stall(fleet: Fleet, templates: list[bytes], victim: int, kills: bool) -> float:
    """How long a commit through the second server waits, once the victim is caught in the middle of a write."""
    process = fleet.servers[victim].process
    witness, harmed = (_Writer(fleet.clients[number], templates) for number in (1, victim))
    load = asyncio.create_task(drive(harmed.write, itertools.count(), IN_FLIGHT, None))
    try:
        for n in range(_TRIES):
            await asyncio.sleep(_HELD_UP_SECONDS)
            process.suspend()
            began, commit = time.perf_counter(), asyncio.create_task(witness.write(n))
            is_caught = not (await asyncio.wait([commit], timeout=_HELD_UP_SECONDS))[0]
            if is_caught and kills:
                load.cancel()
                process.kill()
            await commit
            seconds = time.perf_counter() - began
            if not (is_caught and kills):
                process.resume()
            if is_caught:
                return seconds
        raise AssertionError("no commit was ever held up")
    finally:
        load.cancel()
