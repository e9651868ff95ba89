"""Where the embedded engine waits for the disk.

Handing a sync to a thread and hearing back takes the event loop about as long as a fast disk takes to sync. So a small
sync is made on the loop, for as long as the disk keeps earning that. Each quick sync earns the time that it had to
spare. A slow one on the loop, which held up every read, costs several times what it took too long. A slow disk
therefore never syncs on the loop, and an erratic one seldom does.
"""

import asyncio
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from time import perf_counter

from firebrick.model.limits import KIB

QUICK_SECONDS = 0.00075
_SMALL_BYTES = 256 * KIB
_PENALTY = 4
_CREDIT_SECONDS = 0.02  # the most that can be saved up, and what has to be earned to begin with
_DEBT_SECONDS = 1.0  # the most that can be owed
_FORGETTING = 1.02
_HANDOVER_SECONDS = 0.001  # at most; a thread usually wakes in a twentieth of this


class Syncer:
    def __init__(self) -> None:
        self.thread = ThreadPoolExecutor(1, "firebrick-sync")
        self._handed_over: list[Future[float]] = []  # one goes on even if its caller is cancelled
        self._credit = -_CREDIT_SECONDS
        self._best_seconds = math.inf  # there, lately: most seem slow because they end by waiting for the GIL

    async def run(self, sync: Callable[[], None], size: int) -> None:
        """`size` is how many bytes have to be synced."""
        self._handed_over = [each for each in self._handed_over if not each.done()]
        is_idle = not self._handed_over
        if is_idle and self._credit > 0 and size <= _SMALL_BYTES:
            spare = QUICK_SECONDS - _timed(sync)
            earned = spare if spare > 0 else spare * _PENALTY
        else:
            took = await self._hand_over(sync, is_idle)
            self._best_seconds = min(took, self._best_seconds * _FORGETTING)
            earned = max(QUICK_SECONDS - self._best_seconds, 0)
        self._credit = max(min(self._credit + earned, _CREDIT_SECONDS), -_DEBT_SECONDS)

    def _hand_over(self, sync: Callable[[], None], is_idle: bool) -> asyncio.Future[float]:
        """The thread needs the GIL to begin. Unless we let go of it, the disk is idle for as long as we are busy."""

        def work() -> float:
            begun.release()
            return _timed(sync)

        begun = threading.Lock()
        begun.acquire()
        self._handed_over.append(handed := self.thread.submit(work))
        if is_idle:
            begun.acquire(timeout=_HANDOVER_SECONDS)
        return asyncio.wrap_future(handed)


def _timed(sync: Callable[[], None]) -> float:
    began = perf_counter()
    sync()
    return perf_counter() - began
