"""One port for all the workers of a machine.

They all listen on the same sockets, and the one with the fewest clients accepts. The others give it a moment and then
accept themselves, so no connection waits long on a worker that is busy, has hung or has died. (SO_REUSEPORT would deal
connections out by a hash, and a backend's few connections would often land together.)

Another server has to reach one worker in particular. It says which in one byte, ahead of TLS or HTTP, and whichever
worker has accepted passes the socket on.
"""

import asyncio
import contextlib
import select
import socket
from collections.abc import Coroutine
from typing import Any

from firebrick.cluster.addresses import worker_named_by
from firebrick.server.http import sockets
from firebrick.server.http.connection import Connection
from firebrick.server.http.port import ACCEPTS_PER_TURN, Port
from firebrick.settings import Settings
from firebrick.sharing.board import Board, Count, State

_POLL_SECONDS = 0.001
_PATIENCE_POLLS = 100  # for the worker whose turn it is
_SLACK = 16  # one with a sixteenth more clients than the fewest may accept too, so that a crowd is let in quickly
_FIRST_BYTE_SECONDS = 3


class SharedSockets:
    """Make them before the workers are forked."""

    def __init__(self, settings: Settings) -> None:
        self.listeners = sockets.bind(settings.host, settings.port)
        self.inboxes = [socket.socketpair(type=socket.SOCK_DGRAM) for _ in range(settings.workers)]
        """For each worker, where sockets are put for it and where it takes them."""
        for ends in self.inboxes:
            for end in ends:
                end.setblocking(False)

    def stop_listening(self) -> None:
        """Connections are refused once every process has called this, and has closed its `WorkerPort`."""
        for listener in self.listeners:
            listener.close()


class WorkerPort(Port):
    def __init__(self, settings: Settings, shared: SharedSockets, board: Board) -> None:
        super().__init__(settings, [listener.dup() for listener in shared.listeners], board)
        self._inboxes = shared.inboxes
        self._board = board
        self._links: set[Connection] = set()
        self._link_tally = board.tally(Count.LINKS)

    def _duties(self) -> list[Coroutine[Any, Any, None]]:
        return [*super()._duties(), self._receive_forever()]

    async def close(self) -> None:
        self._board.states[self._board.me] = State.GONE
        await super().close()

    async def _accept_some(self, listener: socket.socket) -> None:
        while State.AWAITED in self._board.states:  # or the first to start would get all the clients that are waiting
            await asyncio.sleep(10 * _POLL_SECONDS)
        await _readable(listener)
        is_overdue = False
        for _ in range(_PATIENCE_POLLS):
            if self._is_next():
                break
            await asyncio.sleep(_POLL_SECONDS)
            if not _is_readable(listener):
                return
        else:
            is_overdue = True
        for _ in range(ACCEPTS_PER_TURN):
            if is_overdue or self._is_next():
                self._admit(*listener.accept())

    def _is_next(self) -> bool:
        board = self._board
        counts = zip(board.states, board.totals(Count.CONNECTIONS), board.totals(Count.LINKS), strict=True)
        ranks = [(state, connections - links) for state, connections, links in counts]
        state, fewest = min(ranks)
        return ranks[board.me] <= (state, fewest + fewest // _SLACK)

    async def _connect(self, accepted: socket.socket, connection: Connection) -> None:
        with contextlib.ExitStack() as closing, contextlib.suppress(OSError):
            closing.enter_context(accepted)
            worker = worker_named_by(await _first_byte(accepted))
            if worker == self._board.me:
                accepted.recv(1)
                self._links.add(connection)
                self._link_tally.add((), 1)
            elif worker is not None:
                if worker < self._board.workers and self._board.states[worker] < State.GONE:
                    socket.send_fds(self._inboxes[worker][0], [b"."], [accepted.fileno()])
                return
            closing.pop_all()
            await super()._connect(accepted, connection)

    async def _receive_forever(self) -> None:
        inbox = self._inboxes[self._board.me][1]
        while True:
            await _readable(inbox)
            with contextlib.suppress(OSError), contextlib.ExitStack() as closing:  # its caller may have left
                for descriptor in socket.recv_fds(inbox, 1, 1)[1]:
                    passed = closing.enter_context(socket.socket(fileno=descriptor))
                    passed.set_inheritable(False)
                    self._admit(passed, passed.getpeername())
                    closing.pop_all()

    def _forget(self, connection: Connection) -> None:
        if connection in self._links:
            self._links.remove(connection)
            self._link_tally.add((), -1)
        super()._forget(connection)


async def _first_byte(accepted: socket.socket) -> bytes:
    """It is left to be read. Nothing, if the client is in no hurry."""
    if not _is_readable(accepted):
        try:
            async with asyncio.timeout(_FIRST_BYTE_SECONDS):
                await _readable(accepted)
        except TimeoutError:
            return b""
    return accepted.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)


async def _readable(source: socket.socket) -> None:
    loop, event = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(source.fileno(), event.set)
    try:
        await event.wait()
    finally:
        loop.remove_reader(source.fileno())


def _is_readable(source: socket.socket) -> bool:
    poll = select.poll()
    poll.register(source, select.POLLIN)
    return bool(poll.poll(0))
