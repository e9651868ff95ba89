import contextlib
import socket
import threading


class Relay(contextlib.ExitStack):
    """A TCP relay to a local port, which can swallow what comes back and then hang up."""

    def __init__(self, port):
        super().__init__()
        self.swallowing = False
        self.sent = b""  # by clients, while answers were swallowed
        self.port, self._open = port, []  # new connections go to whichever port this is
        self._listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.callback(self._listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=self._accept, daemon=True).start()

    def hang_up(self):
        closing, self._open = self._open, []
        for connection in closing:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.swallowing = False

    def _accept(self):
        with contextlib.suppress(OSError):
            while near := self.enter_context(self._listener.accept()[0]):
                with contextlib.suppress(OSError):
                    far = self.enter_context(socket.create_connection(("127.0.0.1", self.port)))
                    self._open += [near, far]
                    for ends in ((near, far, False), (far, near, True)):
                        threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, coming_back):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if self.swallowing and not coming_back:
                    self.sent += data
                if not (coming_back and self.swallowing):
                    sink.sendall(data)
