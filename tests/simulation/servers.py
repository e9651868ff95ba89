"""Servers, put together by the product's own `Node`. Clients call their handlers with no HTTP in between."""

import asyncio
import contextlib
import types

from firebrick.app.node import Node
from firebrick.database import Databases, Options
from firebrick.model.caller import OWNER
from firebrick.model.errors import FirestoreError, Unknown
from firebrick.realtime import lineage
from firebrick.realtime.hub import Hubs
from firebrick.service import listen
from firebrick.service.api import FIRESTORE, Kind
from tests.simulation import schema
from tests.simulation.engine import MemoryStore
from tests.simulation.faults import Route
from tests.simulation.world import Loop


class Lost(Unknown):
    """The server died, or the client stopped waiting."""


class Fleet:
    """A server that ends is replaced."""

    def __init__(self, world, engine, faults):
        self.world, self.engine, self.faults = world, engine, faults
        self.by_address = {}
        self.serving = []

    def add(self, is_stranger=False):
        server = Server(self, len(self.by_address) + 1, is_stranger)
        self.by_address[server.settings.advertise] = server

    async def any(self):
        while not self.serving:
            await asyncio.sleep(0.05)
        weights = [1 if server.is_sequencer else 2 for server in self.serving]
        return self.world.rng.choices(self.serving, weights)[0]


class Server(Node):
    def __init__(self, fleet, number, is_stranger):
        world, plan = fleet.world, fleet.world.plan
        super().__init__(schema.settings(f"server{number}:1", frozenset(() if is_stranger else plan.work)))
        self.fleet, self.world = fleet, world
        self.loop = Loop(world, f"server{number}")
        self.loop.server = self
        self.loop.clock_error = plan.clock_error_seconds * world.rng.uniform(-1, 1)
        self.route = Route(self, fleet.faults)
        self.store = MemoryStore(fleet.engine, self.route)
        self.port = types.SimpleNamespace(number=1)
        self.sockets = []
        self.endpoint = self.database = None
        self.refuses_connections = True
        self._calls = {}  # the answer that each one's client waits for
        self._groups = {}  # by method: the plain requests of this turn, and the task that will serve them
        self.databases = Databases(self.store, Options(retention_seconds=plan.retention_seconds))
        self.loop.create_task(self._boot())

    async def _boot(self):
        self._build_service()
        self.databases.duties.on_lead.append(lineage.begin)
        self.databases.duties.calls[schema.DECLARE] = schema.declare
        listen.register(self.service, Hubs())
        try:
            self.endpoint = await self.cluster.join()
            await self.databases.start()
            self.database = await self.databases.open(schema.DATABASE)
        except FirestoreError:
            self.world.after(0, self.kill)
        else:
            self.world.trace(self.route, "is serving")
            self.fleet.serving.append(self)

    @property
    def is_sequencer(self):
        """Or thinks that it is."""
        return self.database is not None and self.database.is_leading

    def stop(self):
        """In the order of `Node`."""

        async def stop():
            await self.cluster.hand_over_all()
            if self._calls:
                await asyncio.wait(list(self._calls), timeout=self.world.plan.hop_seconds * 20)
            await self.databases.stop()
            await self.cluster.leave()
            self.world.after(0, self.kill)

        if self in self.fleet.serving:
            self.fleet.serving.remove(self)
            self.loop.create_task(stop())

    def usurp(self):
        """Take the database over, as if its sequencer had seemed silent. That one goes on until it finds out."""

        async def usurp():
            role = self.cluster.role_of(schema.DATABASE)
            for _ in range(3):
                with contextlib.suppress(FirestoreError):
                    if role.seat and role.seat.peer:
                        await role.take(role.seat.epoch, b"")

        if self in self.fleet.serving:
            self.loop.create_task(usurp())

    def kill(self):
        if self.loop.is_dead:
            return
        self.world.trace(self.route, "is dead")
        self.loop.is_dead, self.endpoint = True, None
        self.refuses_connections = self.world.rng.random() < 0.7
        if self in self.fleet.serving:
            self.fleet.serving.remove(self)
        for socket in self.sockets:
            socket.abort() if self.refuses_connections else socket.vanish()
        for answer in self._calls.values():
            if not answer.done():
                answer.set_exception(Lost("The server died."))
        self.world.after(self.route.long_delay() / 4, self.fleet.add)

    # For clients

    async def run(self, work, seconds=None):
        """Have the server await a coroutine. If that takes too long, it hears a moment later that nobody waits."""
        if self.loop.is_dead:
            raise Lost("The server died.")
        answer, task = asyncio.get_running_loop().create_future(), self.loop.create_task(work)
        self._calls[task] = answer
        task.add_done_callback(self._answer)
        try:
            async with asyncio.timeout(seconds):
                return await answer
        except TimeoutError:
            raise Lost("The client stopped waiting.") from None
        finally:
            if not task.done():
                self.loop.call_later(self.route.delay(), task.cancel)

    def _answer(self, task):
        answer = self._calls.pop(task)
        if not answer.done():
            error = Lost("The call was cancelled.") if task.cancelled() else task.exception()
            answer.set_exception(error) if error else answer.set_result(task.result())

    async def serve(self, name, request):
        """The responses to an RPC. As over gRPC, a plain request first tries to go with the others of its turn."""
        method, responses = self.service.methods[FIRESTORE + name], []
        plain = method.parse_plain and method.parse_plain(self.databases.opened, OWNER, request.SerializeToString())
        if plain:
            await self._serve_in_group(method, plain)
            if plain.failure:
                raise plain.failure
        if plain and plain.response is not None:
            responses = [plain.response]
        elif method.kind is Kind.UNARY:
            responses = [await method.handler(OWNER, request)]
        else:
            responses = [response async for batch in method.handler(OWNER, request) for response in batch]
        return [method.response.FromString(response) for response in responses]

    async def _serve_in_group(self, method, plain):
        async def serve():
            del self._groups[method.path]
            if waiting := [each for each in members if not each.is_cancelled]:
                await method.serve_plain(waiting)

        if method.path not in self._groups:
            self._groups[method.path] = [], self.loop.create_task(serve())
        members, task = self._groups[method.path]
        members.append(plain)
        try:
            await asyncio.shield(task)
        except asyncio.CancelledError:
            plain.cancel()
            if all(each.is_cancelled for each in members):
                self.loop.call_soon(task.cancel)
            raise

    def listen(self, requests):
        return self.service.methods[FIRESTORE + "Listen"].handler(OWNER, requests)
