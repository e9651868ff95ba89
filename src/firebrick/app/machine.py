"""What the workers of `serve --workers` share. The supervisor makes it, and each worker inherits it."""

from firebrick.server.http.shared_port import SharedSockets, WorkerPort
from firebrick.server.machine_metrics import Posts
from firebrick.settings import Settings
from firebrick.sharing.board import Board


class Machine:
    def __init__(self, settings: Settings) -> None:
        self.sockets = SharedSockets(settings)
        self.board = Board(settings.workers)
        self.posts = Posts(settings.workers)

    def open_port(self, settings: Settings) -> WorkerPort:
        return WorkerPort(settings, self.sockets, self.board)
