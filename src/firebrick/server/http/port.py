"""Taking connections, and running a task for each request."""

import asyncio
import contextlib
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from firebrick.model.errors import SetupError
from firebrick.realtime.signal import Signal
from firebrick.server.http import sockets
from firebrick.server.http.admission import Admission
from firebrick.server.http.connection import Connection
from firebrick.server.http.exchange import Disconnected, Exchange, Host
from firebrick.server.http.proxies import Proxies
from firebrick.settings import Settings
from firebrick.sharing.board import Board

CHECK_SECONDS = 5.0
_HANDSHAKE_SECONDS = 10
_GOODBYE_SECONDS = 1  # for a client to answer the end of TLS
_SURPLUS_SECONDS = 2  # for a connection past the limit to ask, and be told that the server is full
ACCEPTS_PER_TURN = 64
_RETRY_SECONDS = 0.1
_SPARE_STREAMS = 1000  # so that the quotas, which can say why, refuse first

logger = logging.getLogger(__name__)


class Port:
    """Bound as soon as it is made, so that a busy port is reported before any data is opened."""

    def __init__(
        self, settings: Settings, bound: list[socket.socket] | None = None, board: Board | None = None
    ) -> None:
        self._settings = settings
        streams = settings.max_streams + 2 * settings.max_calls + _SPARE_STREAMS
        self._host = Host(self._run, Proxies(settings.trusted_proxy), streams)
        self._tls = _tls_context(settings)
        self._sockets = bound or sockets.bind(settings.host, settings.port)
        self.number: int = self._sockets[0].getsockname()[1]
        self.capacity = min(settings.max_connections, sockets.make_room())
        """For connections."""
        self.connections = Admission(self.capacity, self._host.proxies, board)
        self._closed_one = Signal()
        self._tasks: set[asyncio.Task[None]] = set()

    def serve(
        self,
        handle: Callable[[Exchange], Awaitable[None]],
        take: Callable[[Exchange], bool],
        defer: Callable[[Exchange, Callable[[], None]], bool] = lambda exchange, resume: False,
    ) -> None:
        """Start taking connections. A response that `handle` does not end is broken off. See `Host` for the rest."""
        self._handle, self._host.take, self._host.defer = handle, take, defer
        for work in self._duties():
            self._spawn(work)

    def _duties(self) -> list[Coroutine[Any, Any, None]]:
        return [self._check_forever(), *map(self._accept_forever, self._sockets)]

    async def reload(self) -> None:
        """Read the certificate again, for the connections to come."""
        self._tls = _tls_context(self._settings)

    async def close(self) -> None:
        """Stop taking connections, and wait for the calls in progress, up to `drain_seconds`."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        while self._sockets:
            self._sockets.pop().close()
        for connection in self.connections.all():
            connection.drain()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._settings.drain_seconds):
                while self.connections:
                    await self._closed_one.wait()
        for connection in self.connections.all():
            connection.abort()
        await asyncio.gather(*self._host.tasks, return_exceptions=True)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.remove)
        return task

    async def _check_forever(self) -> None:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            now = asyncio.get_running_loop().time()
            for connection in self.connections.all():
                connection.check(now)

    async def _accept_forever(self, listener: socket.socket) -> None:
        """We accept for ourselves, so that a connection counts from before its handshake, and can be turned away."""
        while True:
            try:
                await self._accept_some(listener)
                await asyncio.sleep(0)
            except (BlockingIOError, ConnectionError):  # no other is waiting, or it has left again
                pass
            except OSError as error:
                logger.error("Cannot take a connection: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _accept_some(self, listener: socket.socket) -> None:
        self._admit(*await asyncio.get_running_loop().sock_accept(listener))
        for _ in range(ACCEPTS_PER_TURN):
            self._admit(*listener.accept())

    def _admit(self, accepted: socket.socket, address: Any) -> None:
        def forget_unless_made(_: object) -> None:  # its handshake failed, or we are closing
            if not connection.is_made():
                self._forget(connection)

        connection = Connection(self._host, (address[0].removeprefix("::ffff:"), address[1]), self._forget)
        if self.connections.admit(connection):
            self._spawn(self._connect(accepted, connection)).add_done_callback(forget_unless_made)
        else:
            accepted.close()

    async def _connect(self, accepted: socket.socket, connection: Connection) -> None:
        loop = asyncio.get_running_loop()
        tls: dict[str, Any] = {}
        if self._tls:
            patience = _SURPLUS_SECONDS if connection.is_surplus else _HANDSHAKE_SECONDS
            tls = {"ssl_handshake_timeout": patience, "ssl_shutdown_timeout": _GOODBYE_SECONDS}
        with contextlib.suppress(OSError):
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await loop.connect_accepted_socket(lambda: connection, accepted, ssl=self._tls, **tls)
            if connection.is_surplus:
                loop.call_later(_SURPLUS_SECONDS, connection.drain)
                loop.call_later(2 * _SURPLUS_SECONDS, connection.abort)

    def _forget(self, connection: Connection) -> None:
        self.connections.forget(connection)
        self._closed_one.notify()

    async def _run(self, exchange: Exchange) -> None:
        try:
            if not exchange.is_gone:
                exchange.is_running = True
                await self._handle(exchange)
        except (Disconnected, asyncio.CancelledError):
            pass  # a cancelled task would keep its frames, and the response in them, until a full garbage collection
        except Exception:
            logger.exception("A request failed unexpectedly")
        finally:
            exchange.is_running = False
            exchange.headers.clear()  # its client may leave the answer unread for minutes
            self._host.tasks.discard(exchange.task)
            exchange.task = None
            if not exchange.is_ended:
                exchange.abort()


def _tls_context(settings: Settings) -> ssl.SSLContext | None:
    if not settings.tls_cert:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.options |= ssl.OP_NO_RENEGOTIATION
    context.set_ciphers("ECDHE+AESGCM:ECDHE+CHACHA20")  # of TLS 1.2's, those that HTTP/2 allows
    context.set_alpn_protocols(["h2", "http/1.1"])
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")  # or else OpenSSL would prompt
    except ssl.SSLError:
        problem = f"it and {settings.tls_key} are not a certificate and its unencrypted key, in PEM form"
        raise SetupError(f"cannot use the certificate {settings.tls_cert}: {problem}") from None
    except OSError as error:
        raise SetupError(f"cannot use the certificate {settings.tls_cert} and its key: {error.strerror}") from None
    return context
