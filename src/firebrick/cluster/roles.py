"""Which server sequences a database, and how the others keep up with it.

The lease is the database's Head, which names its holder. Whoever finds that holder gone swaps the Head to a new epoch
and starts to sequence. That also fences the old holder, because each of its batches must swap the Head too. So a
wrong guess about who is gone is never unsafe, and no clock takes part.

A follower always has one question open with the sequencer: "tell me when you have committed after this time". The
answer is a closed time and a position, and the follower reads the commits from the Changelog of a near replica.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from msgspec import msgpack

from firebrick.cluster.link import LinkLost
from firebrick.cluster.members import Members
from firebrick.cluster.peer import Peer
from firebrick.cluster.peers import Peers
from firebrick.database import Database
from firebrick.database.follower import Progress
from firebrick.database.head import Head
from firebrick.database.jobs import cancel_all
from firebrick.database.leader import Leader
from firebrick.database.tickets import pack
from firebrick.model.errors import FirestoreError, Unavailable, Unimplemented, Unknown

logger = logging.getLogger(__name__)

PATIENCE_SECONDS = 15  # how long a request waits for a sequencer before its client is told to try again
_RETRY_SECONDS = 0.02
_RETRY_SECONDS_MAX = 0.25
_WATCH_SECONDS = 20  # an open question is answered after this long even if nothing was committed
_UNHEARD_PAUSE_SECONDS = 0.1  # between questions, while nobody here listens
_GATHERING_SECONDS = 0.005  # the longest that a question waits for the answer to the one before
_AWAY_GRACE_BEATS = 2  # servers outside the primary region let those in it go first

_T = TypeVar("_T")
_decode_progress = msgpack.Decoder(tuple[int, bytes, Head | None]).decode


class Seat(NamedTuple):
    """Where a database is sequenced."""

    epoch: int
    peer: Peer | None  # None: here


class Role:
    """This server's part in one database. It is the database's `Remote`."""

    def __init__(self, database: Database, members: Members, peers: Peers) -> None:
        self.database = database
        self.seat: Seat | None = None
        self._feed = database.feed
        self._members = members
        self._peers = peers
        self._electing = asyncio.Lock()
        self._elected_at = 0.0
        self._stopped = False
        self._head = Head()  # as of the last beat
        self._question: asyncio.Task[Progress] | None = None  # one that has not yet been sent
        self._last_question: asyncio.Task[Progress] | None = None
        self._tasks: set[asyncio.Task[object]] = set()

    async def start(self) -> None:
        await self.at_sequencer(self._load_config)
        self.database.follower.remote = self
        self._spawn(self._follow())

    async def _load_config(self, seat: Seat) -> None:
        if seat.peer:
            await self.database.follower.catch_up(*await self._ask_time(seat, 0))

    async def stop(self) -> None:
        self._stopped = True
        await cancel_all(self._tasks)

    def _spawn(self, work: Awaitable[_T]) -> "asyncio.Task[_T]":
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: "asyncio.Task[Any]") -> None:
        self._tasks.remove(task)
        if not task.cancelled() and not isinstance(task.exception(), FirestoreError | None):
            logger.error("cannot take part in %s", self.database.name, exc_info=task.exception())

    # Finding the sequencer

    async def at_sequencer(
        self, attempt: Callable[[Seat], Awaitable[_T]], patience_seconds: float = PATIENCE_SECONDS
    ) -> _T:
        """Run `attempt`, and again for as long as it finds the sequencer unavailable or loses its link."""
        deadline, pause = monotonic() + patience_seconds, _RETRY_SECONDS
        while True:
            try:
                return await attempt(self.seat or await asyncio.shield(self._spawn(self._elect())))
            except (Unavailable, LinkLost) as error:
                if monotonic() > deadline:
                    raise Unavailable(str(error)) from None
            await asyncio.sleep(pause)
            pause = min(2 * pause, _RETRY_SECONDS_MAX)
            if monotonic() - self._elected_at > _RETRY_SECONDS and not self._electing.locked():
                self._elected_at = monotonic()
                await asyncio.wait([self._spawn(self._elect(again=True))])

    def review(self, head: Head) -> None:
        """At each beat: notice a new holder, or the lack of one, even when no request does."""
        holder = head.holder.decode()
        if head.batch > self._head.batch:
            self._members.vouch_for(holder)
        self._head = head
        database = self.database
        sound = not database.leader().stopped.is_set() if database.is_leading else self._members.is_live(holder)
        if not (self.seat and self.seat.epoch >= head.epoch and sound) and not self._electing.locked():
            self._spawn(self._elect(again=True))

    async def _elect(self, again: bool = False) -> Seat:
        async with self._electing:
            if self.seat and not again:
                return self.seat
            database, members = self.database, self._members
            head = await self._read_head()
            if database.is_leading:
                if self.seat and head.epoch <= self.seat.epoch and not database.leader().stopped.is_set():
                    return self.seat
                logger.warning("no longer sequencing %s", database.name)
                self.seat = None
                await database.resign()
            holder = head.holder.decode()
            if holder not in ("", members.me.id):
                await members.refresh()  # it may have only just joined, or left
                if members.is_live(holder, 0 if members.me.preferred else _AWAY_GRACE_BEATS):
                    self.seat = Seat(head.epoch, self._peers[holder])
                    return self.seat
                if holder in members.known:
                    logger.warning(
                        "taking over %s from %s, which is silent", database.name, members.known[holder].address
                    )
            return await self._lead(head)

    async def _read_head(self) -> Head:
        return await Head.read(self.database.store.reader(self._feed.position), self.database.layout)

    async def _lead(self, head: Head) -> Seat:
        self.seat = None
        await self.database.resign()  # we may be handed a database before we have noticed losing it
        if self._stopped:
            raise Unavailable("The server is stopping.")
        await self.database.lead(self._members.me.id.encode(), head)
        self.seat = Seat(head.epoch + 1, None)
        return self.seat

    async def hand_over(self, peer: Peer) -> None:
        """Have another server sequence the database. If it fails to, we are still the holder, and start again."""
        name = self.database.name
        await peer.call("open", name.encode())
        async with self._electing:
            if (seat := self.seat) and seat.peer is None:
                self.seat = None
                await self.database.resign()
                await peer.call("take", msgpack.encode((name, seat.epoch, pack(self._feed.position))))
                self.seat = Seat(seat.epoch + 1, peer)
                logger.info("handed %s to the server at %s", name, peer.member.address)

    async def take(self, epoch: int, position: bytes) -> bytes:
        async def lead() -> None:
            async with self._electing:
                self._feed.position = max(self._feed.position, int.from_bytes(position))
                if (head := await self._read_head()).epoch == epoch:
                    await self._lead(head)

        await asyncio.shield(self._spawn(lead()))
        return b""

    def leader_of(self, epoch: int) -> Leader:
        """Refuses a call that was meant for another sequencer."""
        if self.seat != (epoch, None) or not self.database.is_leading:
            raise Unavailable(f"The server at {self._members.me.address} does not sequence this database just now.")
        return self.database.leader()

    # As a follower

    async def closed_time(self, at_least: int) -> Progress:
        if at_least:
            return await self.at_sequencer(lambda seat: self._ask_time(seat, at_least))
        if self._question is None:
            self._question = self._last_question = self._spawn(self._send_question(self._last_question))
        return await asyncio.shield(self._question)

    async def _send_question(self, previous: "asyncio.Task[Progress] | None") -> Progress:
        """The reads that share a question also share their trips to the engine, so a busy server lets them gather."""
        if previous and not previous.done():
            await asyncio.wait([previous], timeout=_GATHERING_SECONDS)
        self._question = None
        return await self.at_sequencer(lambda seat: self._ask_time(seat, 0))

    async def _ask_time(self, seat: Seat, time: int, call: str = "strong-time") -> Progress:
        request = msgpack.encode((self.database.name, seat.epoch, time))
        answer = await (seat.peer.call(call, request) if seat.peer else self.strong_time(seat.epoch, time))
        closed, position, head = _decode_progress(answer)
        return Progress(closed, int.from_bytes(position), head)

    async def call(self, name: str, request: bytes) -> bytes:
        async def attempt(seat: Seat) -> bytes:
            message = msgpack.encode((self.database.name, seat.epoch, name, request))
            try:
                return await (
                    seat.peer.call("call", message) if seat.peer else self.run_call(seat.epoch, name, request)
                )
            except LinkLost as error:
                raise Unknown(str(error)) from None  # it may have run, so it is not repeated

        succeeded, answer = msgpack.decode(await self.at_sequencer(attempt))
        if not succeeded:
            raise FirestoreError.of(*answer)
        with contextlib.suppress(Unavailable):
            await self.database.strong_time()  # so that this server sees at once what the call changed
        return bytes(answer)

    async def ask_office(self, request: bytes) -> bytes:
        if self.seat is None or self.seat.peer is None:
            raise Unavailable("No other server is sequencing this database just now.")
        return await self._call_office(self.seat, request)

    async def tell_office(self, request: bytes) -> bytes:
        return await self.at_sequencer(lambda seat: self._call_office(seat, request))

    def _call_office(self, seat: Seat, request: bytes) -> Awaitable[bytes]:
        if seat.peer is None:
            return self.answer_writer(request)
        return seat.peer.call("office", msgpack.encode((self.database.name, request)))

    async def _follow(self) -> None:
        database = self.database

        async def hear(seat: Seat) -> None:
            if seat.peer and database.writer.closed.time > database.closed:  # which spares the sequencer a question
                await database.follower.catch_up(database.writer.closed.time, database.writer.position)
            elif seat.peer:
                await database.follower.catch_up(*await self._ask_time(seat, database.closed, "next-commit"))
            elif database.is_leading:
                await database.leader().stopped.wait()

        while True:
            try:
                await self.at_sequencer(hear)
                if database.feed.has_subscribers and self.seat and self.seat.peer:
                    continue
            except FirestoreError as error:
                logger.warning("cannot follow %s just now: %s", database.name, error)
            await asyncio.sleep(_UNHEARD_PAUSE_SECONDS)

    # As the sequencer

    async def strong_time(self, epoch: int, at_least: int) -> bytes:
        self.leader_of(epoch)
        await self.database.strong_time(at_least)
        return self._closed()

    async def next_commit(self, epoch: int, known: int) -> bytes:
        """Answer once there is a commit after `known`, or we stop sequencing."""
        await self.leader_of(epoch).wait_for_commit_after(known, _WATCH_SECONDS)
        return self._closed()

    def _closed(self) -> bytes:
        head = None
        if self.database.is_leading:
            leader = self.database.leader()
            head = Head(last=leader.last_commit, configured=leader.office.closed.configured)
        return msgpack.encode((self._feed.closed, pack(self._feed.position), head))

    async def answer_writer(self, request: bytes) -> bytes:
        return await self.database.answer_writer(request)

    async def run_call(self, epoch: int, name: str, request: bytes) -> bytes:
        self.leader_of(epoch)
        if name not in self.database.duties.calls:
            raise Unimplemented(f"The server that sequences this database runs a release that has no {name}.")
        try:
            return msgpack.encode((True, await self.database.duties.calls[name](self.database, request)))
        except FirestoreError as error:  # passed on as an answer, since the call began and must not be repeated
            return msgpack.encode((False, (error.code, str(error), error.reason)))
