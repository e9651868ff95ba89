"""One Listen stream.

A client shows nothing until a *boundary*, which says that all its targets are consistent at one read time. The stream
goes from boundary to boundary in *steps*. A step fixes its goal, the hub's position, and takes the deltas queued so
far: exactly those up to the goal. Then, however long it takes, it

1. checks the rules again for the targets whose permission is in doubt,
2. sends the deltas,
3. reads from snapshots for the targets that are *behind* (new ones, and those that lost deltas),
4. sends the boundary.

Meanwhile the next step's deltas queue up. If they outgrow QUEUE_BYTES they are dropped and their targets are behind, so
a client of any speed costs bounded memory and still reaches every goal that it sets out for.
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import TypeAlias

from firebrick.database.pacing import Pacer
from firebrick.model import clock, limits
from firebrick.model.errors import (
    AlreadyExists,
    FailedPrecondition,
    FirestoreError,
    InvalidArgument,
    PermissionDenied,
    ResourceExhausted,
    Unavailable,
)
from firebrick.model.protos import Message
from firebrick.realtime import messages
from firebrick.realtime.access import Access
from firebrick.realtime.catchup import CatchUp, readable
from firebrick.realtime.deltas import QUEUE_BYTES, Delta
from firebrick.realtime.hub import Hub, Hubs
from firebrick.realtime.messages import UNKNOWN, Position
from firebrick.realtime.signal import Signal
from firebrick.realtime.targets import UNCONDITIONAL, Target

IDLE_BOUNDARY_SECONDS = 30.0  # keeps resume tokens fresh; the Node SDK reconnects after 120 s of silence
_REQUESTS_MAX, _REQUEST_BYTES = 256, 64 * limits.KIB  # read ahead while a step is under way
_BATCH_BYTES = 256 * limits.KIB
_TARGET_ID_MAX = 2**31 - 1

# These end one target. Any other failure ends the stream, and its client reconnects and resumes.
_REFUSALS = (InvalidArgument, PermissionDenied, FailedPrecondition, ResourceExhausted)

_Queue: TypeAlias = list[tuple[Target, Delta]]
_Targets: TypeAlias = dict[Target, None]  # a set that keeps its order


class ListenStream:
    def __init__(self, hubs: Hubs, access: Access) -> None:
        self._hubs = hubs
        self._access = access
        self._targets: dict[int, Target] = {}
        self._highest_id = 0
        self._assigns_ids = False
        self._position = UNKNOWN  # of the last step

        # What the next step has to do.
        self._requests: list[Message] = []
        self._queue: _Queue = []
        self._queued_bytes = 0
        self._behind: _Targets = {}
        self._doubted: _Targets = {}
        self._is_idle = False
        self._is_due = False

        self._woken = Signal()
        self._requests_taken = Signal()

    def enqueue(self, target: Target, delta: Delta) -> None:
        if target not in self._behind:
            self._queue.append((target, delta))
            self.weigh(delta.size)
            self._wake()

    def weigh(self, size: int) -> None:
        self._queued_bytes += size
        if self._queued_bytes > QUEUE_BYTES:
            self._behind.update((target, None) for target, _ in self._queue)
            self._queue, self._queued_bytes = [], 0

    def fall_behind(self, target: Target) -> None:
        self._behind[target] = None
        self._wake()

    def doubt(self, target: Target) -> None:
        self._doubted[target] = None
        self._wake()

    def _wake(self, *_: object) -> None:
        self._is_due = True
        self._woken.notify()

    def _tick(self, position: Position) -> None:
        self._timer = asyncio.get_running_loop().call_later(IDLE_BOUNDARY_SECONDS, self._tick, self._position)
        if self._position is position and self._targets:
            self._is_idle = True
            self._wake()

    async def _read(self, requests: AsyncIterator[Message]) -> None:
        size = 0
        async for request in requests:
            size = request.ByteSize() + (size if self._requests else 0)
            self._requests.append(request)
            del request  # an idle stream should not hold it
            self._wake()
            if size > _REQUEST_BYTES or len(self._requests) > _REQUESTS_MAX:
                await self._requests_taken.wait()

    async def serve(self, requests: AsyncIterator[Message]) -> AsyncGenerator[list[bytes], None]:
        """The responses. They end when the requests do, once those are answered."""
        if (first := await anext(requests, None)) is None:
            return
        hub = self._hubs.join(await self._access.open(first.database))
        self._requests.append(first)
        self._is_due = True
        del first
        reader = asyncio.create_task(self._read(requests))
        reader.add_done_callback(self._wake)
        self._tick(UNKNOWN)
        try:
            while self._requests or not reader.done():
                while not self._is_due:
                    await self._woken.wait()
                if (batch := self._plain_step(hub)) is None:
                    async for batch in self._step(hub):
                        yield batch
                elif batch:
                    yield batch
                del batch  # an idle stream should not hold it
            reader.result()
        finally:
            reader.cancel()
            self._timer.cancel()
            while self._targets:
                self._targets.popitem()[1].unsubscribe(hub, self._access)
            self._queue, self._behind, self._doubted = [], {}, {}  # they refer back to us, and may be large
            self._hubs.leave(hub)

    def _plain_step(self, hub: Hub) -> list[bytes] | None:
        """A step that has only deltas to send, if this is one. A single change may wake thousands of streams for it."""
        if self._requests or self._behind or self._doubted or self._is_idle:
            return None
        batch, database = [], hub.database
        for target, delta in self._queue:
            if delta.unfinished or delta.lost or target.grant.timed or not target.views:
                return None
            if delta.departures and self._access.is_restricted(database):
                return None
            batch += delta.messages(target.id, database.name)
        self._queue, self._queued_bytes, self._is_due = [], 0, False
        if batch:
            self._position = hub.position
            batch.append(messages.boundary(self._position))
        return batch

    async def _step(self, hub: Hub) -> AsyncIterator[list[bytes]]:
        database, batch = hub.database, []
        requests, self._requests = self._requests, []
        self._requests_taken.notify()
        if any(request.HasField("add_target") for request in requests):
            await hub.reach(await database.strong_time())
        elif self._is_idle and hub.position.time < clock.now() - IDLE_BOUNDARY_SECONDS * clock.SECOND / 2:
            with contextlib.suppress(Unavailable):  # during a failover, an old boundary still shows that we are alive
                await database.strong_time()
        if database.config.state != "ready":  # deleting or restoring it puts every target behind, so we get here
            await self._access.open(database.name)
            await hub.reach(database.closed)
        for request in requests:
            batch += self._answer(hub, request)

        goal = hub.position
        queue, is_idle = [entry for entry in self._queue if entry[0].views], self._is_idle
        behind = {target: None for target in self._behind if target.views}
        doubted = {target: None for target in self._doubted if target.views}
        self._queue, self._queued_bytes, self._behind, self._doubted = [], 0, {}, {}
        self._is_idle, self._is_due = False, bool(self._requests)
        if batch and any(target.query for target in behind):
            yield batch  # a query may be slow, and web clients count a silent stream as offline
            batch = []
        try:
            for target, delta in queue:
                if delta.unfinished:
                    await delta.unfinished.wait()
                if delta.lost:
                    behind[target] = None
            queue = [(target, delta) for target, delta in queue if target not in behind]
            await self._check_rules(hub, goal, queue, behind, doubted, is_idle, batch)
            is_silent = not (behind or is_idle)
            for target, delta in queue:
                if target.views:
                    batch += await self._messages(hub, target, delta)
                    is_silent = is_silent and not delta

            size, pacer = 0, Pacer()
            for target in behind:
                async for more in self._catch_up(hub, target, goal):
                    batch += more
                    size += sum(map(len, more))
                    if size > _BATCH_BYTES:
                        yield batch
                        batch, size = [], 0
                    if pacer.due():
                        await pacer.rest()
            self._check_goal(hub, goal)
        except Exception:
            if hub.position.lineage == goal.lineage:
                raise
            # The database was cleared under us. There will be no boundary, and the targets start again from nothing.
            self._position = UNKNOWN
            for target in self._targets.values():
                target.held = UNKNOWN
                self.fall_behind(target)
        else:
            if self._targets and not is_silent:
                self._position = goal
                batch.append(messages.boundary(goal))
            for target in behind:
                if target.once and target.views:
                    batch.append(self._remove(hub, target))
        if batch:
            yield batch

    def _answer(self, hub: Hub, request: Message) -> list[bytes]:
        """Web and mobile clients count acknowledgements, so every request gets exactly one, even if it is refused."""
        if request.database not in ("", hub.database.name):
            raise InvalidArgument("Every request on a Listen stream must name the same database.")
        if request.HasField("remove_target") and request.remove_target > 0:
            target = self._targets.get(request.remove_target)  # unless we ended it while this was on its way
            return [self._remove(hub, target) if target else messages.removed(request.remove_target)]
        if not request.HasField("add_target"):
            raise InvalidArgument("A Listen request must add a target, or remove one by its positive id.")
        target_id = self._choose_id(request.add_target.target_id)
        if target := self._targets.get(target_id):
            return [self._remove(hub, target, AlreadyExists(f"The target id {target_id} is already in use."))]
        try:
            target = Target(self, target_id, request.add_target, hub)
            target.subscribe(hub, self._access)
        except _REFUSALS as error:
            return [messages.added(target_id), messages.removed(target_id, error)]
        self._targets[target_id] = target
        self._behind[target] = None
        return [messages.added(target_id)]

    def _choose_id(self, wanted: int) -> int:
        if wanted and self._assigns_ids:
            raise InvalidArgument("Target ids cannot be chosen once the server has assigned one.")
        self._assigns_ids = not wanted
        target_id = wanted or self._highest_id + 1
        if not 0 < target_id <= _TARGET_ID_MAX:
            raise InvalidArgument(f"Invalid target id: {target_id}. It must be positive.")
        self._highest_id = max(self._highest_id, target_id)
        return target_id

    def _remove(self, hub: Hub, target: Target, cause: FirestoreError | None = None) -> bytes:
        del self._targets[target.id]
        target.unsubscribe(hub, self._access)
        return messages.removed(target.id, cause)

    async def _check_rules(
        self,
        hub: Hub,
        goal: Position,
        queue: _Queue,
        behind: _Targets,
        doubted: _Targets,
        is_idle: bool,
        batch: list[bytes],
    ) -> None:
        """Remove the targets that may not see the goal, or one of the moments on the way to it that they would."""
        database = hub.database
        if not self._access.is_restricted(database):
            for target in doubted:
                target.rest_on(hub, UNCONDITIONAL)
            return
        times: dict[Target, set[int]] = {target: {goal.time} for target in (*behind, *doubted)}
        for target, delta in queue:
            if target in doubted:
                times[target].add(delta.time)
        for target in self._targets.values() if is_idle else (target for target, _ in queue):
            if target.grant.timed:
                times.setdefault(target, {goal.time})
        pacer = Pacer()
        for target, its_times in times.items():
            try:
                for time in sorted(its_times):
                    grant = await target.check(database, database.at(time), self._access)
            except _REFUSALS as error:
                self._check_goal(hub, goal)
                batch.append(self._remove(hub, target, error))
                continue
            # The hub knew nothing of a new look-up while it moved on from the goal.
            if not grant.lookups <= target.grant.lookups and hub.position != goal:
                self.doubt(target)
            target.rest_on(hub, grant)
            if pacer.due():
                await pacer.rest()

    async def _messages(self, hub: Hub, target: Target, delta: Delta) -> list[bytes]:
        database = hub.database
        if not delta.departures or not self._access.is_restricted(database):
            return delta.messages(target.id, database.name)
        departures = [await readable(self._access, database, one, delta.time) for one in delta.departures]
        batch = [departure.message(target.id, database.name, delta.time) for departure in departures]
        return batch + messages.changed(target.id, delta.documents)

    async def _catch_up(self, hub: Hub, target: Target, goal: Position) -> AsyncIterator[list[bytes]]:
        if not target.views:
            return
        try:
            held = target.held if target.is_new else self._position
            async for batch in CatchUp(self._access, hub.database, target, held, goal).batches():
                yield batch
        except _REFUSALS as error:
            self._check_goal(hub, goal)
            yield [self._remove(hub, target, error)]
        else:
            target.is_new = False
            yield [messages.current(target.id, goal)]

    def _check_goal(self, hub: Hub, goal: Position) -> None:
        """What was read at the goal, a refusal included, counts only if the goal could be read throughout."""
        if goal.time < hub.database.earliest_time:
            raise Unavailable("The snapshot that was being sent is no longer kept.")
