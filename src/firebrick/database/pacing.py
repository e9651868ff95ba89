"""Sharing the event loop. With the embedded engine an `await` rarely suspends, so long work must pause itself."""

import asyncio
from time import monotonic

SLICE_SECONDS = 0.005


class Pacer:
    """In a long loop: `if pacer.due(): await pacer.rest()`."""

    __slots__ = ("_until",)

    def __init__(self) -> None:
        self._until = monotonic() + SLICE_SECONDS

    def due(self) -> bool:
        return monotonic() > self._until

    async def rest(self) -> None:
        await asyncio.sleep(0)
        self._until = monotonic() + SLICE_SECONDS
