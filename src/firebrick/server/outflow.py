"""Keeping one HTTP/2 response that nobody reads from holding up the others on its connection.

h2corn takes 2 MiB of unwritten responses for a connection, from whichever call offers them, and then makes every call
wait. A loop over a large query that writes each document back would wait for ever: its commit's answer is behind
results that it has not read yet. So a call keeps only a small window of its bytes with h2corn.

h2corn does not say when bytes are written. But it holds a reference to them until then, which can be counted.
"""

import asyncio
import sys
from collections import deque

from firebrick.model.limits import KIB
from firebrick.server.asgi import NOTHING, Send

_WINDOW_BYTES = 128 * KIB  # so a connection can have fifteen unread streams and still answer
_PIECE_BYTES = _WINDOW_BYTES // 2
_YIELDS = 50  # a client that keeps up makes room sooner than the shortest timer
_PAUSE_SECONDS = 0.001, 0.1  # the first and the longest


class Outflow:
    __slots__ = ("_pieces", "_send", "_unwritten")

    def __init__(self, send: Send) -> None:
        self._send = send
        self._pieces: deque[bytes] = deque()
        self._unwritten = 0

    async def write(self, body: bytes) -> None:
        view = memoryview(body)
        for start in range(0, len(body), _PIECE_BYTES):
            size = min(_PIECE_BYTES, len(body) - start)
            if self._unwritten + size > _WINDOW_BYTES:
                await self._wait_until(_WINDOW_BYTES - size)
            self._pieces.append(bytes(view[start : start + size]))  # a copy, so that no one else refers to it
            self._unwritten += size
            await self._send({"type": "http.response.body", "body": self._pieces[-1], "more_body": True})

    async def drain(self) -> None:
        await self._wait_until(0)

    async def _wait_until(self, unwritten: int) -> None:
        pause, longest = _PAUSE_SECONDS
        yields = _YIELDS
        while not self._is_down_to(unwritten):
            if yields := max(yields - 1, 0):
                await asyncio.sleep(0)
            else:
                await asyncio.sleep(pause)
                pause = min(pause * 1.5, longest)
            await self._send(NOTHING)  # h2corn lets go of objects only when it is called

    def _is_down_to(self, unwritten: int) -> bool:
        pieces = self._pieces
        # Ours and the argument are two references. Python shares its one-byte strings.
        while pieces and (sys.getrefcount(pieces[0]) <= 2 or len(pieces[0]) == 1):
            self._unwritten -= len(pieces.popleft())
        return self._unwritten <= unwritten
