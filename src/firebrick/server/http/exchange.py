"""One request and its response, and what the two protocols have in common."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Final, TypeAlias

from firebrick.model.limits import KIB
from firebrick.server.http.proxies import Proxies

Headers: TypeAlias = dict[bytes, bytes]
"""By lower-case name. The request line is there too, as in HTTP/2: `:method`, `:path` and `:scheme`."""
Fields: TypeAlias = list[tuple[bytes, bytes]]
Address: TypeAlias = tuple[str, int]

HEAD_BYTES: Final = 128 * KIB  # room for the longest document name, escaped, with a mask and a token
HEADERS_MAX: Final = 128
UNREAD_BYTES: Final = 512 * KIB  # what a client may send of a request before we read it
WRITE_BYTES: Final = 256 * KIB  # given to a socket at a time
LARGE_BYTES: Final = 32 * KIB
"""Whoever has written more than this, and not yet had it sent, waits."""

_LINGER_SECONDS: Final = 1


class Disconnected(Exception):
    """The client has gone, so there is nobody to answer."""


class Host:
    """What the connections of one port share."""

    def __init__(self, run: "Callable[[Exchange], Coroutine[Any, Any, None]]", proxies: Proxies, room: int) -> None:
        self.create_task = asyncio.get_running_loop().create_task
        self.call_soon = asyncio.get_running_loop().call_soon
        self.run = run
        self.take: Callable[[Exchange], bool] = lambda exchange: False
        """May take a request that it will answer without a task of its own, or else pass to `begin_alone`."""
        self.defer: Callable[[Exchange, Callable[[], None]], bool] = lambda exchange, resume: False
        """Whether a burst of requests, of which this is the next, has to wait. If so, `resume` is called later."""
        self.proxies = proxies
        self.tasks_max = room
        self.room = room
        """For more HTTP/2 streams, counting those whose answer waits to be read."""
        self.tasks: set[asyncio.Task[None]] = set()

    def begin(self, exchange: "Exchange") -> None:
        if not self.take(exchange):
            self.begin_alone(exchange)

    def begin_alone(self, exchange: "Exchange") -> None:
        exchange.task = task = self.create_task(self.run(exchange))
        self.tasks.add(task)


class Session:
    """One connection, once its protocol is known."""

    def __init__(self, host: Host, transport: Any, peer: Address, is_surplus: bool) -> None:
        self.host = host
        self.transport = transport
        self.peer = peer
        self.is_proxy = host.proxies.trusts(peer[0])
        self.is_surplus = is_surplus
        self.is_writable = True
        self.is_draining = False
        self.is_closed = False
        self.was_used = False  # since the last `is_in_use`
        self._is_flush_due = False

    def receive(self, data: bytes) -> None:
        raise NotImplementedError

    def send(self) -> None:
        """Give the socket what is ready, for as long as it is writable."""
        raise NotImplementedError

    def exchanges(self) -> "list[Exchange]":
        raise NotImplementedError

    def drain(self) -> None:
        """Take no more requests, and close once those in hand are answered."""
        raise NotImplementedError

    def flush_soon(self) -> None:
        if not self._is_flush_due:
            self._is_flush_due = True
            self.host.call_soon(self._flush)

    def _flush(self) -> None:
        self._is_flush_due = False
        if not (self.is_closed or self.transport.is_closing()):
            self.send()

    def is_in_use(self) -> bool:
        was_used, self.was_used = self.was_used, False
        return was_used or bool(self.exchanges())

    def close(self, linger: bool) -> None:
        """Closing a socket that has input resets it, which can destroy our last words. `linger` if any may come."""
        if linger and self.transport.can_write_eof():
            self.transport.write_eof()
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, self.transport.close)
            self.transport.resume_reading()
        else:
            self.transport.close()
        self.lose()

    def lose(self) -> None:
        self.is_closed = True
        for exchange in self.exchanges():
            exchange.lose()


class Exchange:
    """Answer with `start`, any number of `write`s, and `end`. They never wait, and do nothing if the client has gone.

    After a `write` or the `end`, `waiting.flush` keeps the memory bounded.
    """

    def __init__(self, session: Session, headers: Headers, version: str) -> None:
        self.session = session
        self.headers = headers
        self.version = version
        self.client = session.peer
        if session.is_proxy:
            self.client = session.host.proxies.client_of(session.peer[0], headers), 0
        self.added_fields: Fields | None = None
        """For the response, whichever it turns out to be."""
        self.task: asyncio.Task[None] | None = None  # until it has finished
        self.on_lose: Callable[[], None] | None = None  # in place of cancelling a task, if it has none of its own
        self.is_running = False
        self.is_received = False  # the request has arrived in full
        self.is_started = False
        self.is_ended = False
        self.is_gone = False
        self._unread: bytes | bytearray = b""
        self._arrival: asyncio.Future[None] | None = None
        self._written = 0
        self._sent_then = -1
        self._stalled_since = 0.0

    # The request

    def take(self) -> bytes:
        """What has arrived of the body since the last call."""
        data, self._unread = self.peek(), b""
        if data:
            self._make_room(len(data))
        return data

    def peek(self) -> bytes:
        """What `take` would give."""
        unread = self._unread
        return unread if isinstance(unread, bytes) else bytes(unread)

    def arrival(self) -> "asyncio.Future[None]":
        """Done when there may be more to take. One task waits at a time."""
        if self.is_gone or self.is_ended:
            raise Disconnected
        arrival = self._arrival = asyncio.Future()
        return arrival

    # The response

    def start(self, status: int, fields: Fields, whole: bytes | None = None) -> None:
        """Given the `whole` body, this is the end too."""
        self.is_started = True
        if not self.is_gone:
            self._start(status, fields + self.added_fields if self.added_fields else fields, whole)
            self.session.flush_soon()
        if whole is not None:
            self._written += len(whole)
            self._finish()

    def write(self, data: bytes) -> None:
        if data and not self.is_gone:
            self._written += len(data)
            self._write(data)
            self.session.flush_soon()

    def end(self, trailers: Fields | None = None) -> None:
        if not self.is_gone:
            self._end(trailers)
            self.session.flush_soon()
        self._finish()

    def _finish(self) -> None:
        self.is_ended = True
        if self._unread:
            self.take()

    def is_backed_up(self) -> bool:
        return self.unsent() > LARGE_BYTES

    def is_crowded(self) -> bool:
        """Whether even a small response would be backed up."""
        return False

    def sent(self) -> "asyncio.Future[None]":
        """Done when the socket has all that was written, or the client has gone."""
        raise NotImplementedError

    def abort(self) -> None:
        """Break the response off, so that it does not pass for complete."""
        raise NotImplementedError

    def take_over(self) -> bytes | None:
        """If this asks for a WebSocket, returns its head. From then on `take` and `write` carry the socket's bytes."""
        return None

    # For the protocols

    def unsent(self) -> int:
        raise NotImplementedError

    def _start(self, status: int, fields: Fields, whole: bytes | None) -> None:
        raise NotImplementedError

    def _write(self, data: bytes) -> None:
        raise NotImplementedError

    def _end(self, trailers: Fields | None) -> None:
        raise NotImplementedError

    def _make_room(self, size: int) -> None:
        """Let the client send this much more."""
        raise NotImplementedError

    def feed(self, data: bytes, is_last: bool) -> None:
        self.is_received = is_last
        if self.is_ended:
            self._make_room(len(data))
        elif not self._unread:
            self._unread = data
        elif isinstance(self._unread, bytearray):
            self._unread += data
        else:
            self._unread = bytearray(self._unread) + data
        if (arrival := self._arrival) is not None:
            self._arrival = None
            if not arrival.done():
                arrival.set_result(None)

    def lose(self) -> None:
        """The protocol has no more to do with this exchange. Unless it was answered, its work stops."""
        if not self.is_gone:
            self.is_gone = True
            task = self.task
            if task and self.is_running and not self.is_ended and task is not asyncio.current_task():
                task.cancel()
            elif self.on_lose and not self.is_ended:
                self.on_lose()

    def stalled_seconds(self, now: float) -> float:
        """For how long the client has taken none of what waits for it, as far as earlier calls of this can tell."""
        unsent = self.unsent()
        if not (unsent or self.is_ended):
            self._sent_then = -1
        elif self._written - unsent != self._sent_then:
            self._sent_then, self._stalled_since = self._written - unsent, now
        else:
            return now - self._stalled_since
        return 0.0
