"""The listening sockets, and h2corn serving an application on them."""

import asyncio
import contextlib
import errno
import os
import socket
import sys
from collections.abc import Iterator
from typing import Any

import h2corn
import h2corn._lib

from firebrick.model import limits
from firebrick.model.errors import SetupError
from firebrick.service.api import FIRESTORE
from firebrick.settings import Settings

_BACKLOG = 4096
_STALL_SECONDS = 300  # a client that takes no bytes of a response for this long is dropped; the SDKs' own deadline
_BODY_IDLE_SECONDS = 60
_KEEP_ALIVE_SECONDS = 620  # longer than clients and load balancers wait, so that we never close as they send

h2corn._lib.emit_banner = lambda config, tls: None  # we print our own, and it has no setting for that


class Port:
    """Bound as soon as it is made, so that a busy port is reported before any data is opened."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._sockets = _bind(settings.host, settings.port)
        self._servers: list[tuple[h2corn.Server, asyncio.Task[None]]] = []
        self.number: int = self._sockets[0].getsockname()[1]

    async def serve(self, application: Any) -> None:
        """Start taking connections."""
        try:
            server = h2corn.Server(application, self._config())
        except ValueError as error:
            raise SetupError(str(error).replace("forwarded_allow_ips entry", "--trusted-proxy")) from None
        task = asyncio.create_task(server.serve())
        try:
            with _new_threads_wait_their_turn():
                await server.wait_started()
        except (ValueError, OSError, RuntimeError) as error:
            await asyncio.gather(task, return_exceptions=True)
            doing = f"use the certificate {self._settings.tls_cert}" if self._settings.tls_cert else "serve"
            raise SetupError(f"cannot {doing}: {error}") from None
        for earlier, _ in self._servers:
            earlier.shutdown()
        self._servers = [(server, task), *(pair for pair in self._servers if not pair[1].done())]

    async def reload(self) -> None:
        """Read the certificate again. h2corn cannot, so a new server takes the sockets while the old one drains."""
        if self._servers and self._sockets:
            await self.serve(self._servers[0][0].app)

    async def close(self) -> None:
        """Stop taking connections, and wait for the calls in progress, up to `drain_seconds`."""
        while self._sockets:
            self._sockets.pop().close()  # h2corn holds copies, which it closes at once
        for server, _ in self._servers:
            server.shutdown()
        await asyncio.gather(*(task for _, task in self._servers), return_exceptions=True)
        self._servers = []

    def _config(self) -> h2corn.Config:
        settings = self._settings
        # Unless a policy says otherwise, a gRPC request may stay silent for ever. Only the two streams should.
        idle_seconds = {f"{FIRESTORE}Listen": 0, f"{FIRESTORE}Write": 0, "/*": _BODY_IDLE_SECONDS}
        return h2corn.Config(
            bind=tuple(f"fd://{listener.fileno()}" for listener in self._sockets),
            certfile=settings.tls_cert,
            keyfile=settings.tls_key,
            grpc=True,
            lifespan="off",
            access_log=False,
            date_header=False,
            log_format="json" if settings.logs_json else "text",
            runtime_threads=1 if (os.cpu_count() or 1) <= 4 else 2,
            max_concurrent_streams=settings.max_streams + settings.max_calls,  # a server SDK may use one connection
            # Calls that wait for the event loop are h2corn's, and invisible to our quotas. This bounds them too.
            limit_concurrency=settings.max_streams + 2 * settings.max_calls,
            limit_connections=settings.max_connections,
            limit_request_line=64 * limits.KIB,  # the longest document name, escaped, and a mask
            limit_request_head_size=128 * limits.KIB,
            h2_max_header_list_size=128 * limits.KIB,
            h2_max_header_block_size=128 * limits.KIB,
            h2_initial_stream_window_size=limits.MIB,  # what a client may send before we read it
            h2_initial_connection_window_size=4 * limits.MIB,
            request_policies=tuple(
                h2corn.RequestPolicy(
                    path=path,
                    max_request_body_size=0,  # each endpoint has its own limit, and says so in the API's terms
                    timeout_request_body_idle=seconds,
                    h2_timeout_response_stall=_STALL_SECONDS,
                )
                for path, seconds in idle_seconds.items()
            ),
            h2_timeout_write=_STALL_SECONDS,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_request_header=_KEEP_ALIVE_SECONDS,  # it closes idle HTTP/1.1 connections at the lesser one
            timeout_graceful_shutdown=settings.drain_seconds,
            proxy_headers=bool(settings.trusted_proxy),
            forwarded_allow_ips=settings.trusted_proxy,
        )


@contextlib.contextmanager
def _new_threads_wait_their_turn() -> Iterator[None]:
    """Threads that start in this block inherit a policy under which waking up preempts nobody.

    That is for h2corn's I/O thread, which each `send` wakes. On a busy machine it would take our core and write a
    response's last message before we had given it the status. The Python SDK cancels a read as soon as it has its
    document, unless the status is there too; and h2corn drops a connection, with the commits in flight on it, when it
    has seen 200 cancellations in ten seconds.
    """
    with contextlib.ExitStack() as restore:
        if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
            with contextlib.suppress(OSError):  # some sandboxes have no policies
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                restore.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


def _bind(host: str, port: int) -> list[socket.socket]:
    """Listen on every address of `host`, on one port. `localhost` is both loopbacks, whatever the resolver says."""
    addresses = [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")]
    try:
        if host != "localhost":
            found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
            addresses = list(dict.fromkeys((family, str(address[0])) for family, _, _, _, address in found))
        while True:
            try:
                return _bind_all(addresses, port)
            except OSError as error:
                if port or error.errno != errno.EADDRINUSE or len(addresses) == 1:
                    raise  # otherwise the port that was picked for one address is taken on another: pick again
    except UnicodeError:
        raise SetupError(f"cannot listen on {host}: that is not a host name") from None
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SetupError(f"port {port} is in use; stop what is using it, or choose another with --port") from None
        reason = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
        raise SetupError(f"cannot listen on {host}:{port}: {reason}") from None


def _bind_all(addresses: list[tuple[socket.AddressFamily, str]], port: int) -> list[socket.socket]:
    sockets: list[socket.socket] = []
    with contextlib.ExitStack() as undo:
        for family, address in addresses:
            try:
                listener = socket.create_server(
                    (address, port), family=family, backlog=_BACKLOG, dualstack_ipv6=address == "::"
                )
            except OSError as error:
                if sockets and error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                    continue  # a machine without IPv6
                raise
            sockets.append(undo.enter_context(listener))
            _probe_silent_peers(listener)
            port = listener.getsockname()[1]
        undo.pop_all()
    return sockets


def _probe_silent_peers(listener: socket.socket) -> None:
    """Nothing else reveals that a phone with an idle stream has gone. Accepted connections inherit these options."""
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    timing = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 4, "TCP_USER_TIMEOUT": _STALL_SECONDS * 1000}
    for name, value in timing.items():
        if hasattr(socket, name):  # each system has some of them
            listener.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
