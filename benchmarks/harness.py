"""What a workload is given, and how it is registered.

    @versus
    async def reads(bench):   # runs once on each server that is being compared
        client = await bench.connect()
        bench.record("Point reads", await bench.rate(read_one), "/s")

    @alone
    async def rules(bench):   # starts what it needs: `async with targets.firebrick("--rules", file) as target:`
        ...

A workload checks every answer that it times, with `assert`.
"""

import asyncio
import contextlib
import itertools
import time
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks.client import Client
from benchmarks.targets import Target

IN_FLIGHT = 64


class Workload(NamedTuple):
    run: Callable[["Bench"], Awaitable[None]]
    compared: bool
    default: bool


class Result(NamedTuple):
    label: str
    target: str
    value: float
    unit: str  # more is better if it ends in "/s"
    note: str


def advantage(ours: Result, theirs: Result) -> float:
    """How many times better the first is."""
    return ours.value / theirs.value if ours.unit.endswith("/s") else theirs.value / ours.value


WORKLOADS: dict[str, Workload] = {}


def versus(run):
    """Register a workload that runs on `bench.target`, whichever Firestore that is."""
    WORKLOADS[run.__name__.replace("_", "-")] = Workload(run, compared=True, default=True)
    return run


def alone(run=None, *, default=True):
    """Register a workload that starts its own servers. Unless it is a `default` one, it runs only when named."""
    if run is None:
        return lambda run: alone(run, default=default)
    WORKLOADS[run.__name__.replace("_", "-")] = Workload(run, compared=False, default=default)
    return run


def new_database() -> str:
    return f"projects/benchmark-{uuid.uuid4().hex[:8]}/databases/(default)"


def percentile(samples: list[float], fraction: float) -> float:
    return sorted(samples)[min(int(len(samples) * fraction), len(samples) - 1)]


@dataclass
class Bench:
    documents: int  # 100,000 at full size; scale other sizes by `scale`
    seconds: float  # of each timing, and of the warm-up before it
    results: list[Result]
    target: Target | None = None  # of a `versus` workload
    shared: dict[str, object] = field(default_factory=dict)  # between the workloads that run on one target
    cleanup: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)  # closed after each workload

    def scale(self, full_size: int) -> int:
        return max(1, full_size * self.documents // 100_000)

    async def connect(self, target: Target | None = None, token: str | None = "owner") -> Client:
        client = await Client.connect((target or self.target).address, token)
        self.cleanup.callback(client.close)
        return client

    def record(self, label: str, value: float, unit: str, note: str = "") -> None:
        result = Result(label, self.target.name if self.target else "Firebrick", value, unit, note)
        self.results.append(result)
        print(f"  {label}: {value:,.{0 if value >= 100 else 2}f} {unit} {note}", flush=True)

    async def rate(
        self, operation: Callable[[int], Awaitable[object]], in_flight: int = IN_FLIGHT, warm_up: bool = True
    ) -> float:
        """Operations a second, after a warm-up of the same length. Each call is given the next number."""
        numbers = itertools.count()

        async def timed() -> float:
            first, began = next(numbers), time.perf_counter()

            async def work() -> None:
                while time.perf_counter() - began < self.seconds:
                    await operation(next(numbers))

            await asyncio.gather(*(work() for _ in range(in_flight)))
            return (next(numbers) - first - 1) / (time.perf_counter() - began)

        if warm_up:
            await timed()
        return await timed()
