"""A second way in, for processes that the server starts: a Unix socket in a folder that only its user can enter.

Google's SDKs send an emulator no secret, so on a TCP port anyone on the machine could pass for them.
"""

import asyncio
import contextlib
import dataclasses
import os
import socket
import tempfile
from pathlib import Path
from typing import Any

from firebrick.model.errors import SetupError
from firebrick.server.http.connection import Connection
from firebrick.server.http.exchange import Address
from firebrick.server.http.port import Port
from firebrick.settings import Settings

_FILE = "db.localhost"  # gRPC gives the path as the host, and `dev` answers to a name that ends so


class Door(Port):
    def __init__(self, settings: Settings, number: int) -> None:
        import fcntl  # which Windows lacks

        self.peer: Address = "functions", -1 - number
        """The address of all its clients, which no client of a port can have."""
        with contextlib.ExitStack() as stack:
            try:
                self.path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="firebrick-")), _FILE)
                listener, reserved = (
                    stack.enter_context(socket.socket(socket.AF_UNIX)),
                    stack.enter_context(socket.socket()),
                )
                stack.callback(os.close, folder := os.open(self.path.parent, os.O_RDONLY))
                fcntl.flock(folder, fcntl.LOCK_SH)  # or systemd would in time clear it out of /tmp
                listener.bind(str(self.path))
                reserved.bind(("127.0.0.1", 0))
            except OSError as error:
                raise SetupError(f"cannot make a socket for functions in {tempfile.gettempdir()}: {error}") from None
            listener.listen()
            listener.setblocking(False)
            self._resources = stack.pop_all()
        self.stand_in = f"127.0.0.1:{reserved.getsockname()[1]}"
        """For a client that wants HOST:PORT all the same. It refuses connections, and nobody else can listen there."""
        super().__init__(dataclasses.replace(settings, tls_cert=None, tls_key=None, trusted_proxy=()), [listener])

    async def close(self) -> None:
        with self._resources:
            await super().close()

    def _admit(self, accepted: socket.socket, address: Any) -> None:
        super()._admit(accepted, self.peer)

    async def _connect(self, accepted: socket.socket, connection: Connection) -> None:
        with contextlib.suppress(OSError):
            await asyncio.get_running_loop().connect_accepted_socket(lambda: connection, accepted)
