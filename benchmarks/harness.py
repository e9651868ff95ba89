"""What a workload is given, and how it is registered.

    @versus
    async def reads(bench):   # runs once on each server that is being compared
        client = await bench.connect()
        await bench.measure("Point reads", read_one, kind="get")

    @alone
    async def rules(bench):   # starts what it needs: `async with targets.firebrick("--rules", file) as target:`
        ...

A workload checks every answer that it times, with `assert`.
"""

import asyncio
import contextlib
import itertools
import statistics
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks import targets
from benchmarks.client import Client
from benchmarks.results import Result, Results, figure
from benchmarks.rota import Rota
from benchmarks.streams import Grpc, Http
from benchmarks.targets import Target

IN_FLIGHT = 64

# A warm-up has two stages. The first is there because a JIT's rate has plateaus, on which the second would stop.
WARM_CALLS = 200_000  # of one kind, which is what the emulator's JIT needs
WARM_SECONDS = 60  # ends the first stage for a server that is too slow for that
HEAVY_WARM_SECONDS = 10  # the same where one call runs the server's loops thousands of times
NO_JIT_WARM_SECONDS = 3  # the same where there are only caches to fill
LEVEL = 0.05  # the second stage ends when two successive windows are this close,
LEVEL_SECONDS = 4  # or else after this long, and the figure is marked

Operation = Callable[[int], Awaitable[object]]


class Workload(NamedTuple):
    run: Callable[["Bench"], Awaitable[None]]
    on: tuple[str, ...]  # the servers that it can run on; none if it starts its own
    default: bool


WORKLOADS: dict[str, Workload] = {}


def versus(run=None, *, on=targets.FIRESTORES, default=True):
    """Register a workload that runs on `bench.target`. Unless it is a `default` one, it runs only when named."""
    if run is None:
        return lambda run: versus(run, on=on, default=default)
    WORKLOADS[run.__name__.strip("_").replace("_", "-")] = Workload(run, on, default)
    return run


def alone(run=None, *, default=True):
    """Register a workload that starts its own servers."""
    return versus(run, on=(), default=default)


def new_database() -> str:
    return f"projects/benchmark-{uuid.uuid4().hex[:8]}/databases/(default)"


def percentile(samples: list[float], fraction: float) -> float:
    return sorted(samples)[min(int(len(samples) * fraction), len(samples) - 1)]


async def drive(operation: Operation, numbers: Iterator[int], in_flight: int, seconds: float | None) -> int:
    """Call `operation` with each of the numbers, or until the time is up. Returns how many calls there were."""
    calls, is_over = 0, False

    def stop() -> None:
        nonlocal is_over
        is_over = True

    async def work() -> None:
        nonlocal calls
        for number in numbers:
            await operation(number)
            calls += 1
            if is_over:
                break

    timer = seconds and asyncio.get_running_loop().call_later(seconds, stop)
    async with asyncio.TaskGroup() as group:
        for _ in range(in_flight):
            group.create_task(work())
    if timer:
        timer.cancel()
    return calls


class Window(NamedTuple):
    calls: int
    seconds: float
    server_seconds: float  # of CPU
    client_seconds: float

    @property
    def rate(self) -> float:
        return self.calls / self.seconds


def _is_level(windows: list[Window]) -> bool:
    return len(windows) >= 2 and abs(windows[-1].rate / windows[-2].rate - 1) <= LEVEL


@dataclass
class Bench:
    documents: int  # 100,000 at full size; scale other sizes by `scale`
    seconds: float  # of each timing; limits on time are multiples of it
    runs: int  # timings for each figure
    results: Results
    target: Target | None = None  # of a `versus` workload
    rota: Rota = field(default_factory=Rota)  # of the servers that run the workload
    cleanup: contextlib.AsyncExitStack = field(default_factory=contextlib.AsyncExitStack)  # closed after each workload

    def scale(self, full_size: int) -> int:
        return max(1, full_size * self.documents // 100_000)

    async def connect(self, target: Target | None = None, token: str | None = None) -> Client:
        """As a backend, unless a token is given."""
        target = target or self.target
        client = await Client.connect(target.address, token or target.token)
        self.cleanup.callback(client.close)
        return client

    async def transports(self, target: Target, token: str = "owner") -> tuple[Grpc, Http]:
        http = self.cleanup.enter_context(contextlib.closing(Http(target.address, token)))
        return Grpc(await self.connect(target, token)), http

    def record(self, label: str, value: float, unit: str, note: str = "", **more) -> Result:
        result = Result(label, self.target.name if self.target else targets.DEV, value, unit, note, **more)
        self.results.add(result)
        if result.per_cpu_second:
            note += f" {figure(result.per_cpu_second)} for each second of server CPU"
        level = "" if result.is_level else " (not level)"
        print(f"  {label} on {result.target}: {figure(value)} {unit} {note}{level}", flush=True)
        return result

    async def settle(self) -> None:
        """Wait for the server to finish what it does in the background: building indexes, compacting, collecting."""
        deadline, pause = time.perf_counter() + 20 * self.seconds, self.seconds / 5
        while self.target.process and time.perf_counter() < deadline:
            before = self.target.cpu_seconds
            await asyncio.sleep(pause)
            if self.target.cpu_seconds - before < pause / 8:
                break

    async def measure(
        self,
        label: str,
        operation: Operation,
        *,
        kind: str | None = None,
        in_flight: int = IN_FLIGHT,
        each: int = 1,
        calls: int | None = None,
        before: Callable[[], Awaitable[object]] | None = None,
    ) -> Result:
        """Warm the server up, and record the medians of several timings. Each call is given the next number.

        A small call names its `kind`, which needs the first stage of warming only once on each server. One without a
        kind is heavy. A call counts as `each` operations. A window is `self.seconds` long, or else so many `calls`, and
        `before` is run ahead of each, untimed.
        """
        numbers, target = itertools.count(), self.target

        async def window(in_flight: int = in_flight) -> Window:
            if before:
                await before()
            server, client, began = target.cpu_seconds, time.process_time(), time.perf_counter()
            done = await drive(operation, itertools.islice(numbers, calls), in_flight, None if calls else self.seconds)
            seconds, client = time.perf_counter() - began, time.process_time() - client
            return Window(done, seconds, target.cpu_seconds - server, client)

        await self.settle()
        first: list[Window] = []
        busy = max(in_flight, IN_FLIGHT // 2) if kind else in_flight  # one at a time would take too long
        jit_seconds = WARM_SECONDS if kind else HEAVY_WARM_SECONDS
        enough_seconds = (jit_seconds if target.may_have_jit else NO_JIT_WARM_SECONDS) * self.seconds
        while kind not in target.warm_kinds:
            first.append(await window(busy))
            if sum(w.calls for w in first) >= self.scale(WARM_CALLS) or sum(w.seconds for w in first) >= enough_seconds:
                break
        if kind:
            target.warm_kinds.add(kind)
        second = first[-1:] if busy == in_flight else []
        while not _is_level(second) and sum(w.seconds for w in second) < LEVEL_SECONDS * self.seconds:
            second.append(await window())

        timed = []
        for _ in range(self.runs):
            await self.rota.give_way()
            timed.append(await window())
        await self.rota.give_way()
        server_seconds = statistics.median(w.server_seconds / w.calls for w in timed)
        return self.record(
            label,
            each * statistics.median(w.rate for w in timed),
            "/s",
            per_cpu_second=each / server_seconds if server_seconds else None,
            client_microseconds=1e6 * statistics.median(w.client_seconds / w.calls for w in timed) / each,
            warm_up=tuple(round(each * w.rate, 1) for w in first + [w for w in second if w not in first]),
            runs=tuple(round(each * w.rate, 1) for w in timed),
            is_level=_is_level(second) or _is_level([*second, timed[0]]),
        )

    async def rate(self, operation: Operation, in_flight: int = IN_FLIGHT, warm_up: bool = True) -> float:
        """Operations a second, from one timing as long as all the runs. Its short warm-up suits only Firebrick."""
        numbers = itertools.count()
        if warm_up:
            await drive(operation, numbers, in_flight, self.seconds)
        began = time.perf_counter()
        return await drive(operation, numbers, in_flight, self.seconds * self.runs) / (time.perf_counter() - began)
