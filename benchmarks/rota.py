"""Servers that run one workload take turns, a timing at a time.

A shared machine's speed drifts from minute to minute, so figures that are to be compared are taken seconds apart. A
server is suspended while it waits. What it does in the background is then done in its own timings, and in no other's.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from benchmarks.targets import Target


class Rota:
    def __init__(self) -> None:
        self._turn = asyncio.Lock()  # first come, first served
        self._waiting = 0
        self._running: Target | None = None

    @contextlib.asynccontextmanager
    async def join(self, target: Target | None) -> AsyncIterator[None]:
        await self._wait(target)
        try:
            await asyncio.sleep(0)  # for the others to join
            yield
        finally:
            self._leave()

    async def give_way(self) -> None:
        if self._waiting:
            target = self._running
            self._leave()
            await self._wait(target)

    async def _wait(self, target: Target | None) -> None:
        self._waiting += 1
        await self._turn.acquire()
        self._waiting -= 1
        self._running = target
        if target:
            target.resume()

    def _leave(self) -> None:
        if self._running:
            self._running.suspend()
        self._turn.release()
