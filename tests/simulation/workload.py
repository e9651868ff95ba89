"""Clients. Each makes one call after another, to any server."""

import asyncio
import contextlib

from msgspec import msgpack

from firebrick.model import clock, codec, order, protos
from firebrick.model.documents import Document
from firebrick.model.errors import Code, FirestoreError
from tests.simulation import schema
from tests.simulation.record import Seen
from tests.simulation.schema import DATABASE, Everything, Lookup, Query, Version, Write
from tests.support.listening import Mirror, path_of

_PATHS = {
    "hot": ["counters/0", "counters/0", "counters/1"],
    "conditions": ["flags/0", "flags/1"],
    "unique": [f"users/{n}" for n in range(3)],
    "counts": ["posts/0", "posts/1", *(f"likes/{n}" for n in range(4))],
    "cascades": ["posts/0", "posts/0", "posts/0/notes/0", "posts/0/notes/1"],
}


def _version(document):
    return Version(clock.from_proto(document.update_time), codec.decode_fields(document.fields))


class Workload:
    def __init__(self, world, fleet):
        self.listeners = []
        self._world, self._fleet, self._record = world, fleet, world.record
        self._rng, self._work = world.rng, world.plan.work
        items = [f"items/{n}" for n in range(world.plan.items)]
        self._paths = [path for kind in self._work for path in _PATHS.get(kind, items)]
        self._times = []  # that clients have been told
        self._actions = [self.commit] * 4 + [self.commit_together, self.batch_write, self.read, self.read]
        self._actions += [self.transact] * 5 * ("transactions" in self._work)
        self._actions += [self.declare] * 2 * ("indexes" in self._work)
        self._actions += [self.clear] * world.plan.clears
        self._actions += [self.read_past, self.read_past, self.read_slowly, self.read_slowly] * ("past" in self._work)

    async def prepare(self):
        """Some documents and indexes to begin with, and listeners."""
        if "unique" in self._work and self._rng.random() < 0.8:
            await self.declare(["unique"])
        paths = [path for path in dict.fromkeys(self._paths) if not path.startswith(("users", "flags"))]
        if paths := [path for path in paths if self._rng.random() < 0.7]:
            call = self._record.begin("commit")
            call.writes = [self._set(path, call.name) for path in paths]
            await self._commit(call)
        for _ in range(self._rng.choice([0, 2, 2, 2])):  # a server's first two commits get no ticket
            await asyncio.gather(*(self.commit(each) for each in self._fleet.serving if not each.is_sequencer))
        if "listeners" in self._work:
            self.listeners = [Listener(self._world, self._subject()) for _ in range(self._rng.randint(1, 2))]
            for listener in self.listeners:
                asyncio.create_task(listener.run(self._fleet))  # noqa: RUF006

    async def client(self):
        for _ in range(self._world.plan.calls):
            await self._think()
            await self._rng.choice(self._actions)()

    async def _think(self):
        await asyncio.sleep(self._world.plan.think_seconds * self._rng.random())

    async def _send(self, name, request, server=None):
        server = server or await self._fleet.any()
        is_impatient = self._fleet.faults.strikes(["impatience"], weight=10)
        seconds = self._world.plan.hop_seconds * 10 * self._rng.random() if is_impatient else None
        self._world.trace(server.route, "is sent", name)
        return await server.run(server.serve(name, request), seconds)

    # Writing

    def _set(self, path, by):
        rng, kind = self._rng, path.split("/")[-2]
        if kind == "flags":
            return Write("set", path, {"on": rng.random() < 0.8})
        fields = {
            "items": lambda: {"group": rng.randrange(2), "value": rng.randrange(6)},
            "users": lambda: {"email": rng.choice("abc")},
            "likes": lambda: {"post": str(rng.randrange(2))},
        }.get(kind, dict)()
        return Write("set", path, fields | {"by": by})

    def _write(self, path, by):
        rng = self._rng
        if path.startswith("counters"):
            return Write("increment", path, {"by": by})
        write = self._set(path, by)
        if "conditions" in self._work and rng.random() < 0.1:
            return Write("verify", path, exists=rng.random() < 0.7)
        is_fleeting = path.startswith("flags") or (path == "posts/0" and "cascades" in self._work)
        if rng.random() < (0.5 if is_fleeting else 0.2):
            write = Write("delete", path)
        elif rng.random() < 0.3:
            write = write._replace(kind="merge")
        return write._replace(exists=rng.random() < 0.5) if "conditions" in self._work and rng.random() < 0.5 else write

    def _writes(self, by, paths=None):
        """One write, or several of which one at least names its call."""
        paths = paths or self._rng.choices(self._paths, k=self._rng.choice([1, 1, 1, 2, 3]))
        writes = [self._write(path, by) for path in dict.fromkeys(paths)]
        return writes if any("by" in (write.fields or ()) for write in writes) else writes[:1]

    async def commit(self, server=None):
        """Returns whether it got a verdict. Its client may go straight on to look for it, at any server."""
        call = self._record.begin("commit")
        call.writes = self._writes(call.name)
        await self._commit(call, server)
        if call.outcome is Code.OK and "conditions" in self._work and self._rng.random() < 0.7:
            await self._verify(call.writes[0])
        elif call.outcome is Code.OK and self._rng.random() < 0.15:
            await self.read(Lookup((call.writes[0].path,)))
        return call.outcome is not Code.UNKNOWN and call.outcome is not Code.UNAVAILABLE

    async def _verify(self, write):
        await self._commit(
            self._record.begin("commit", writes=[Write("verify", write.path, exists=bool(write.fields))])
        )

    async def commit_together(self):
        server = await self._fleet.any()
        await asyncio.gather(*(self.commit(server) for _ in range(self._rng.randint(2, 3))))

    async def _commit(self, call, server=None, transaction=b""):
        writes = [write.message() for write in call.writes]
        request = protos.CommitRequest(database=DATABASE, writes=writes, transaction=transaction)
        self._world.trace(call.name, "commits", call.writes)
        is_in_doubt = False
        for _ in range(3 if transaction else 1):  # SDKs send a transaction's Commit again
            try:
                [response] = await self._send("Commit", request, server)
            except FirestoreError as error:
                is_in_doubt |= error.code is Code.UNKNOWN
                if error.code not in (Code.UNKNOWN, Code.UNAVAILABLE):
                    return self._record.end(call, error.code)
            else:
                return self._succeed(call, response.write_results, clock.from_proto(response.commit_time))
        return self._record.end(call, Code.UNKNOWN if is_in_doubt else Code.UNAVAILABLE)

    def _succeed(self, call, results, time):
        call.counts = [value.integer_value for result in results for value in result.transform_results[:1]]
        self._times.append(time)
        self._record.end(call, Code.OK, time)

    async def batch_write(self):
        call = self._record.begin("batch", is_atomic=False)
        paths = [path for path in self._rng.choices(self._paths, k=3) if not path.startswith(("users", "flags"))]
        call.writes = [self._write(path, call.name) for path in dict.fromkeys([*paths, "counters/1"])]
        self._world.trace(call.name, "commits", call.writes)
        request = protos.BatchWriteRequest(database=DATABASE, writes=[write.message() for write in call.writes])
        try:
            [response] = await self._send("BatchWrite", request)
        except FirestoreError as error:
            return self._record.end(call, error.code)
        call.failures = [Code(status.code) if status.code else None for status in response.status]
        time = max(clock.from_proto(result.update_time) for result in response.write_results)
        return self._succeed(call, response.write_results, time)

    async def transact(self):
        rng, earlier = self._rng, b""
        concurrency = rng.choice([1, 2, 2, 2])  # optimistic or pessimistic
        for _ in range(2):
            call = self._record.begin("transaction")
            options = {"read_write": {"retry_transaction": earlier, "concurrency_mode": concurrency}}
            transaction = b""
            try:
                for _ in range(rng.randint(1, 2)):
                    consistency = {"transaction": transaction} if transaction else {"new_transaction": options}
                    transaction = await self._look(call, self._subject(), **consistency) or transaction
                    await self._think()
            except FirestoreError:
                self._record.end(call, Code.ABORTED)
            else:
                read = [path for seen in call.seen for path in seen.documents][:2]
                if rng.random() < 0.85:
                    call.writes = self._writes(call.name, read if rng.random() < 0.5 else None)
                await self._commit(call, transaction=transaction)
            if transaction and call.outcome is not Code.OK:
                with contextlib.suppress(FirestoreError):
                    await self._send("Rollback", protos.RollbackRequest(database=DATABASE, transaction=transaction))
            if call.outcome is not Code.ABORTED:
                return
            earlier = transaction

    async def declare(self, names=None):
        choices = {"composite": 0.6, "exemption": 0.4, "unique": 0.8 * ("unique" in self._work)}
        names = names or [name for name, chance in choices.items() if self._rng.random() < chance]
        await self._configure(schema.DECLARE, names)

    async def clear(self):
        await self._configure("clear", None)

    async def _configure(self, name, request):
        server, call = await self._fleet.any(), self._record.begin("configure")
        self._world.trace(server.route, "is sent", name, request)
        try:
            await server.run(server.database.call(name, msgpack.encode(request)))
        except FirestoreError as error:
            return self._record.end(call, error.code)
        return self._record.end(call, Code.OK)

    # Reading

    def _subject(self):
        rng, path = self._rng, self._rng.choice(self._paths)
        if rng.random() < 0.5:
            return Lookup(tuple(dict.fromkeys([path, *rng.choices(self._paths, k=rng.choice([0, 0, 1, 3]))])))
        if not path.startswith("items"):
            return Query(path.rpartition("/")[0])
        group, is_ordered = rng.choice([None, 0, 1]), rng.random() < 0.5
        if is_ordered and "indexes" not in self._work:  # it would have a composite index built
            group = None
        return Query("items", group, is_ordered, rng.choice([None, None, 2]))

    async def _look(self, call, subject, **consistency):
        """Returns the id of the transaction that it began, if any."""
        responses = await self._send(*subject.request(**consistency))
        field = "found" if isinstance(subject, Lookup) else "document"
        found = [getattr(response, field) for response in responses if response.HasField(field)]
        [time] = {clock.from_proto(response.read_time) for response in responses if response.HasField("read_time")}
        call.seen.append(Seen(subject, time, {path_of(document.name): _version(document) for document in found}))
        self._times.append(time)
        return responses[0].transaction

    async def read(self, subject=None, **consistency):
        call = self._record.begin("read", is_strong=not consistency)
        try:
            await self._look(call, subject or self._subject(), **consistency)
        except FirestoreError as error:
            return self._record.end(call, error.code)
        return self._record.end(call, Code.OK, call.seen[0].time)

    async def read_slowly(self):
        """Every document from one snapshot, a few at a time, as an export does."""

        async def scan(database):
            snapshot, found = await database.snapshot(), {}
            table = snapshot.layout.documents
            async for rows in snapshot.pages(table, order.after(table), 2):
                found |= {each.path: Version(each.update_time, each.fields) for each in (Document(r) for _, r in rows)}
            return Seen(Everything(), snapshot.time, found)

        server, call = await self._fleet.any(), self._record.begin("read")
        try:
            call.seen.append(await server.run(scan(server.database)))
        except FirestoreError as error:
            return self._record.end(call, error.code)
        return self._record.end(call, Code.OK, call.seen[0].time)

    async def read_past(self):
        time = self._rng.choice(self._times or [0]) + self._rng.choice([-1, 0, 0, 1, 500])
        if time > 500:
            await self.read(read_time={"seconds": time // clock.SECOND, "nanos": time % clock.SECOND * 1000})


class Listener:
    """It resumes at another server whenever its stream ends."""

    def __init__(self, world, subject):
        self.subject = subject
        self.shown = None
        self._world, self._mirror = world, Mirror()

    async def run(self, fleet):
        while True:
            await asyncio.sleep(10 * self._world.plan.hop_seconds * self._world.rng.random())
            server = await fleet.any()
            seconds = server.route.long_delay() if fleet.faults.strikes(["impatience"], weight=30) else None
            self._mirror.reconnect()
            mirror, self._stream = self._mirror, object()
            with contextlib.suppress(FirestoreError):
                await server.run(self._listen(server, mirror, self._stream), seconds)
            self._stream = None

    async def _listen(self, server, mirror, stream):
        world, resumption = self._world, mirror.resumption(1)
        if world.plan.retention_seconds < 60:  # a Bloom filter would leave it to the client to find what is gone
            resumption.pop("expected_count", None)

        async def requests():
            target = {"target_id": 1, **self.subject.target(), **resumption}
            yield protos.ListenRequest(database=DATABASE, add_target=target)
            await server.loop.create_future()

        call = world.record.begin("listen")
        async with contextlib.aclosing(server.listen(requests())) as batches:
            async for batch in batches:
                if self._stream is not stream:
                    return
                for response in batch:
                    if mirror.take(protos.ListenResponse.FromString(response)):
                        self.shown = {path: _version(document) for path, document in mirror.views[1].items()}
                        call = call or world.record.begin("listen", is_strong=False)
                        call.seen.append(Seen(self.subject, mirror.time, self.shown))
                        call = world.record.end(call, Code.OK, mirror.time)
                if mirror.causes.pop(1, None):
                    return
                if world.rng.random() < world.plan.slowness:
                    await asyncio.sleep(10 * world.plan.hop_seconds)
