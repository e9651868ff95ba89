"""Several servers on one engine, loaded evenly, with the CPU of each."""

import asyncio
import contextlib
import itertools
import os
import select
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

import psutil

from benchmarks import dataset, targets
from benchmarks.client import Client
from benchmarks.harness import Operation, drive, new_database
from benchmarks.targets import Target
from firebrick.cluster.local.engine import LocalEngine

_PERIOD_SECONDS = 0.1  # a server that is held to a share may save up for this long, as under a container's limit
_TICK_SECONDS = 0.001
_UPKEEP_SECONDS = 1
_WARM_SECONDS = 0.5
_SETTLING_SECONDS = 1  # for the queues to form, once servers are held
_WARM_ROUNDS = 3  # of as many calls as are in flight


def cpu_seconds(pid: int) -> float:
    """Of all its threads. This is Linux's clock for a process, since psutil counts in hundredths of a second."""
    return time.clock_gettime(~pid << 3 | 2)


class Balancer:
    """A `Client` over several. A call goes where the fewest are in flight, unless that server is `lead` calls ahead.

    So each server sees what a lone one would, and they all get the same number in the end.
    """

    def __init__(self, clients: Sequence[Client], lead: int = 0) -> None:
        self._clients = clients
        self._lead = lead
        self._sent = [0] * len(clients)
        self._in_flight = [0] * len(clients)

    def call(self, method: str, request: bytes) -> "asyncio.Future[list[bytes]]":
        def finish(_: object) -> None:
            self._in_flight[chosen] -= 1

        most = min(self._sent) + self._lead
        chosen = min((at for at, sent in enumerate(self._sent) if sent <= most), key=self._in_flight.__getitem__)
        self._sent[chosen] += 1
        self._in_flight[chosen] += 1
        (answer := self._clients[chosen].call(method, request)).add_done_callback(finish)
        return answer


class Cost(NamedTuple):
    """CPU microseconds, for one operation made anywhere. What a server uses when it is idle is left out."""

    servers: list[float]  # the sequencer first
    engine: float
    rate: float  # operations a second, in wall time
    upkeep: list[float]  # the share of a core that each server uses when it is idle

    @property
    def capacity(self) -> float:
        """Operations a second, if each server had a core, until the busiest is full."""
        return min(
            1e6 * (1 - upkeep) / cost for cost, upkeep in zip(self.servers, self.upkeep, strict=True) if cost > 0
        )

    @property
    def busiest_share(self) -> float:
        """Of a core."""
        return max(cost * self.rate / 1e6 + upkeep for cost, upkeep in zip(self.servers, self.upkeep, strict=True))


class Fleet:
    """Its first server sequences `database`."""

    def __init__(self, engine: LocalEngine, python: str, stack: contextlib.AsyncExitStack) -> None:
        self.database = new_database()
        self.share: float | None = None
        """Of a core, which each server is held to while an operation is measured."""
        self.servers: list[Target] = []
        self.clients: list[Client] = []
        self._engine = [Target("engine", "", psutil.Process(pid)) for pid in engine.process_ids]
        url = engine.url(f"benchmark_{uuid.uuid4().hex[:8]}")
        self._command = [python, "-m", "firebrick", "dev", "--storage", url, "--index-fields", "all", "--port"]
        self._stack = stack
        self._upkeep: list[float] = []

    async def grow(self, size: int) -> None:
        async def add() -> None:
            server = await self._stack.enter_async_context(targets.run(targets.DEV, self._command))
            client = self._stack.enter_context(contextlib.closing(await Client.connect(server.address)))
            self.servers.append(server)
            self.clients.append(client)

        await asyncio.gather(*(add() for _ in range(size - len(self.servers))))
        if len(self._upkeep) < size:
            for client in self.clients:  # which opens the database, in order
                await dataset.count(client, self.database, "none")
            await asyncio.sleep(_UPKEEP_SECONDS)  # for what starting has left to do
            before = self._spent()
            await asyncio.sleep(_UPKEEP_SECONDS)
            self._upkeep = [(after - then) / _UPKEEP_SECONDS for then, after in zip(before, self._spent(), strict=True)]

    def _spent(self) -> list[float]:
        return [cpu_seconds(server.process.pid) for server in self.servers]

    async def cost(self, operation: Operation, in_flight: int, seconds: float, each: int = 1) -> Cost:
        """Of the calls that end in so many seconds, after a warm-up. A call counts as `each` operations."""
        done, is_sampled = 0, False

        def spent() -> list[float]:
            return [*self._spent(), sum(process.cpu_seconds for process in self._engine), time.perf_counter()]

        async def counted(n: int) -> None:
            nonlocal done
            await operation(n)
            done += 1

        async def sample() -> Cost:
            nonlocal is_sampled
            await asyncio.sleep(min(seconds / 3, _WARM_SECONDS))
            while done < _WARM_ROUNDS * in_flight:
                await asyncio.sleep(seconds / 10)
            async with self._held_to(self.share) if self.share else contextlib.nullcontext():
                before, done_before = spent(), done
                await asyncio.sleep(seconds)
                *servers, engine, wall = (after - earlier for earlier, after in zip(before, spent(), strict=True))
                count, is_sampled = each * (done - done_before), True
            costs = [1e6 * (used - upkeep * wall) / count for used, upkeep in zip(servers, self._upkeep, strict=True)]
            return Cost(costs, 1e6 * engine / count, count / wall, self._upkeep)

        async with asyncio.TaskGroup() as group:
            sampling = group.create_task(sample())
            await drive(counted, itertools.takewhile(lambda _: not is_sampled, itertools.count()), in_flight, None)
        return sampling.result()

    @contextlib.asynccontextmanager
    async def _held_to(self, share: float) -> AsyncIterator[None]:
        """Give each server only this share of a core, by pausing it whenever it has had more."""
        pids = [str(server.process.pid) for server in self.servers]
        command = [sys.executable, "-m", __name__, str(share), *pids]
        governor = await asyncio.create_subprocess_exec(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        try:
            await governor.stdout.readline()
            await asyncio.sleep(_SETTLING_SECONDS)
            yield
        finally:
            await governor.communicate(b"")


@contextlib.asynccontextmanager
async def fleet_on(engine: LocalEngine, python: str = sys.executable) -> AsyncIterator[Fleet]:
    """One server, which indexes every field as `serve` does. `python` says which installation of Firebrick."""
    async with contextlib.AsyncExitStack() as stack:
        fleet = Fleet(engine, python, stack)
        await fleet.grow(1)
        yield fleet


def _govern(share: float, pids: list[int]) -> None:
    """Until standard input closes."""
    print(flush=True)
    allowed, paused, then = {pid: cpu_seconds(pid) for pid in pids}, set(), time.perf_counter()
    try:
        while not select.select([sys.stdin], [], [], _TICK_SECONDS)[0]:
            now = time.perf_counter()
            for pid in pids:
                used = cpu_seconds(pid)
                allowed[pid] = min(allowed[pid] + share * (now - then), used + share * _PERIOD_SECONDS)
                if (used > allowed[pid]) != (pid in paused):
                    paused ^= {pid}
                    os.kill(pid, signal.SIGSTOP if pid in paused else signal.SIGCONT)
            then = now
    finally:
        for pid in paused:
            os.kill(pid, signal.SIGCONT)


if __name__ == "__main__":
    _govern(float(sys.argv[1]), list(map(int, sys.argv[2:])))
