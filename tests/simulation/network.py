"""Sockets between servers, in place of the WebSockets under the product's `Peer` and `Endpoint`.

As over TCP, one connection's messages arrive in order or not at all, and those of different connections in any order.
When a connection is cut, each end finds out in its own time, and what was already under way may still arrive.
"""

import asyncio
import collections

from websockets.exceptions import ConnectionClosedError

from firebrick.cluster.peer import SILENCE_SECONDS

_END = None


class Socket:
    """One end. The caller's is used like a client of `websockets`, and the callee's like `endpoint._WebSocket`."""

    def __init__(self, server, error):
        self.server = server
        self.other: Socket
        self.transport = self
        self.is_cut = False
        self._error = error
        self._inbox = collections.deque()
        self._reading = None
        self._has_ended = False
        self._last_arrival = 0.0
        server.sockets.append(self)

    async def send(self, message):
        if self._has_ended:
            raise self._error()
        self._post(message)

    async def recv(self, decode=None):
        while not self._inbox:
            if self._has_ended:
                raise self._error()
            self._reading = self.server.loop.create_future()
            await self._reading
        return self._inbox.popleft()

    read, write = recv, send

    async def accept(self, head):
        pass

    def abort(self):
        if not self._has_ended:
            self._arrive(_END)
            self._post(_END)

    def cut(self, seconds_here, seconds_there):
        """Drop all that is sent from now on, and tell each end after so long."""
        self.is_cut = self.other.is_cut = True
        self.server.world.after(seconds_here, self._arrive, _END)
        self.server.world.after(seconds_there, self.other._arrive, _END)

    def vanish(self):
        """The machine has lost its power, so only an unanswered ping tells the other end."""
        self.cut(0, SILENCE_SECONDS)

    def _post(self, message):
        world, delay = self.server.world, self.server.route.hop(self)
        if not self.is_cut:
            parted_until = max(self.server.route.parted_until, self.other.server.route.parted_until)
            self._last_arrival = max(self._last_arrival, world.now + delay, parted_until)
            world.at(self._last_arrival, self.other._arrive, message)

    def _arrive(self, message):
        if message is _END:
            self._has_ended = True
        elif not self._has_ended:
            self._inbox.append(message)
        if self._reading and not self._reading.done():
            self._reading.set_result(None)


async def connect(url, **options):
    caller = asyncio.get_running_loop().server
    callee = caller.fleet.by_address[url.split("/")[2]]
    if callee.endpoint is None:
        await asyncio.sleep(caller.route.delay() if callee.refuses_connections else SILENCE_SECONDS)
        raise ConnectionRefusedError("connection refused")
    near, far = Socket(caller, lambda: ConnectionClosedError(None, None)), Socket(callee, ConnectionError)
    near.other, far.other = far, near

    async def answer(endpoint):
        try:
            await endpoint(b"", far, None)
        finally:
            far.abort()

    callee.loop.create_task(answer(callee.endpoint))
    return near


def accepted(socket, send):
    return socket
