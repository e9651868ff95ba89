"""One running server, and the order in which it starts and stops."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from firebrick.automation.supervisor import Supervisor
from firebrick.commits import Committer
from firebrick.database import Databases, Options
from firebrick.database.jobs import cancel_all
from firebrick.deletion import deleting
from firebrick.insight.history import History
from firebrick.insight.recorder import Recorder
from firebrick.model.errors import SetupError
from firebrick.rules.guard import RulesGuard
from firebrick.server.application import Application
from firebrick.server.calls import Calls
from firebrick.server.http.port import Port
from firebrick.service import firestore
from firebrick.service.api import Service
from firebrick.settings import Settings
from firebrick.storage.contract import StorageError
from firebrick.storage.engines import open_store

if TYPE_CHECKING:
    from firebrick.app.machine import Machine
    from firebrick.cluster.cluster import Cluster

Hook: TypeAlias = Callable[[], Awaitable[None]]

logger = logging.getLogger(__name__)


class Node:
    """`async with Node(settings) as node:` serves at `node.address` until the block ends. Raises SetupError.

    Starting: bind the port, open the store, build the service, install the features, run `on_join`, start the
    databases, run `on_start`, take requests.

    Stopping: run `on_wind_down` and `on_drain`, finish the calls in progress, run `on_stop`, cancel what was spawned,
    close the databases, run `on_close`, close the store.
    """

    def __init__(self, settings: Settings, machine: "Machine | None" = None) -> None:
        self.settings = settings
        self.machine = machine
        """What it shares with the other workers, if it is one of `serve --workers`."""
        self.on_join: list[Hook] = []
        """Awaited in order. Other servers can reach `app.sockets`, and no database is open yet."""
        self.on_start: list[Hook] = []
        """Awaited in order. The databases work, and no request has been taken yet."""
        self.on_wind_down: list[Hook] = []
        """Awaited before anything stops: to finish work that needs new requests to be served."""
        self.on_drain: list[Hook] = []
        """Awaited as stopping begins, while the port is open: to end requests that would not finish by themselves."""
        self.on_stop: list[Hook] = []
        """Awaited in reverse, if the start succeeded. Requests have ended, and the databases still work."""
        self.on_close: list[Hook] = []
        """Awaited in reverse, always. The databases have stopped, and the store still works."""
        self.notes: dict[str, str] = {}
        """Lines for the start-up banner, by label."""
        self.outdated = asyncio.Event()
        """Set when what this node remembers can no longer be trusted. Whoever runs it replaces it with a new one."""
        self.on_reset: list[Hook] = []
        """Awaited in order, when a test asks for a server as good as new."""
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def address(self) -> str:
        """HOST:PORT, for a client on this machine."""
        host = {"localhost": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "127.0.0.1"}.get(self.settings.host)
        host = host or self.settings.host.strip("[]")
        return f"[{host}]:{self.port.number}" if ":" in host else f"{host}:{self.port.number}"

    @property
    def url(self) -> str:
        return f"{'https' if self.settings.tls_cert else 'http'}://{self.address}"

    @property
    def public_url(self) -> str:
        """Where others reach the server, as far as it knows."""
        if not (self.settings.public_url or self.settings.tls_cert):
            return self.url
        from firebrick.server.auth.keyfile import public_url  # slow to import

        return public_url(self.settings, self.port.number)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run in the background until the node stops. A failure is logged."""
        task = asyncio.create_task(work, name=getattr(work, "__qualname__", None))
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if not task.cancelled() and task.exception():
            logger.error("%s failed", task.get_name(), exc_info=task.exception())

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as stack:
            try:
                await self._start(stack)
            except StorageError as error:
                raise SetupError(str(error)) from None
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._stack.aclose()

    async def _start(self, stack: contextlib.AsyncExitStack) -> None:
        settings = self.settings
        self.port = self.machine.open_port(settings) if self.machine else Port(settings)
        stack.push_async_callback(self.port.close)
        self.store = await open_store(settings.storage or settings.folder)
        stack.push_async_callback(self.store.close)
        stack.push_async_callback(_run_in_reverse, self.on_close)

        self.databases = Databases(self.store, Options())
        stack.push_async_callback(self.databases.stop)
        stack.push_async_callback(cancel_all, self._tasks)
        self._build_service()
        self.calls = Calls(settings, self.machine.board if self.machine else None)
        self.metrics_page: Callable[[], bytes] = self.calls.metrics.page
        self.app = Application(settings, self.service, self.calls)
        from firebrick.app import features  # each of which imports this module

        features.install(self)

        self.port.serve(self.app.serve, self.app.groups.take, self.app.defer)
        stack.push_async_callback(self.port.close)
        stack.callback(self.app.open, False)
        for hook in self.on_join:
            await hook()
        await self.databases.start()
        for hook in self.on_start:
            await hook()
        self.spawn(self.app.sweep_forever())
        self.app.open(True)
        stack.push_async_callback(_run_in_reverse, self.on_stop)
        stack.push_async_callback(self.port.close)
        stack.push_async_callback(_run_in_reverse, self.on_drain)
        stack.callback(self.calls.drain)
        stack.push_async_callback(_run_in_reverse, self.on_wind_down)

    def _build_service(self) -> None:
        settings, router = self.settings, None
        self.cluster: Cluster | None = None
        if self.store.shared:  # these need a package that only clusters install
            from firebrick.cluster import cluster, identity
            from firebrick.service.routing import Router

            worker = self.machine.board.me if self.machine else None
            me = identity.describe_self(settings, self.port.number, worker=worker)
            self.cluster = cluster.Cluster(self.databases, me, lambda: identity.certificate(settings))
            router = Router(self.cluster)
        self.supervisor = Supervisor(settings, self.databases, deleting.locked_in)
        guard, recorder = RulesGuard(settings.production, settings.users_read_past), Recorder(History(self.store))
        committer = Committer(guard, recorder, self.supervisor if self.supervisor.declarations else None, self.cluster)
        self.service = Service(self.databases, committer, router)
        firestore.register(self.service)


async def _run_in_reverse(hooks: list[Hook]) -> None:
    """A hook that fails does not keep the others from running."""
    async with contextlib.AsyncExitStack() as stack:
        for hook in hooks:
            stack.push_async_callback(hook)
