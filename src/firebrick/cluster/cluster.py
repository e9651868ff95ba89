"""This server's place in a cluster: it beats, keeps each database's `Role` true, and answers the other servers."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Coroutine
from typing import Any

from msgspec import msgpack, structs

from firebrick.cluster import status
from firebrick.cluster.endpoint import Endpoint
from firebrick.cluster.members import BEAT_SECONDS, Member, Members, shared_secret
from firebrick.cluster.peers import Peers
from firebrick.cluster.roles import Role
from firebrick.database import Database, Databases
from firebrick.database.head import Head
from firebrick.model.errors import FirestoreError, Unavailable
from firebrick.storage.topology import SharedStore

logger = logging.getLogger(__name__)

_SETTLED_BEATS = 4  # a server is given databases once it has been in the cluster this long
_UPKEEP_BEATS = 10
_HAND_OVER_SECONDS = 10


class Cluster:
    """Make it before the databases start, then `join`. To stop: `hand_over_all`, stop the databases, and `leave`."""

    def __init__(self, databases: Databases, me: Member, certificate: Callable[[], str | None]) -> None:
        self._databases = databases
        assert isinstance(self._databases.store, SharedStore)
        self._store = self._databases.store
        self._certificate = certificate
        self.members = Members(self._store, me)
        self.peers = Peers(self.members)
        self._roles: dict[str, Role] = {}
        self._joined = asyncio.Event()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._databases.assign = self._assign

        self.peers.handle("open", self._open)
        self._handle_for_role("strong-time", Role.strong_time)
        self._handle_for_role("next-commit", Role.next_commit)
        self._handle_for_role("call", Role.run_call)
        self._handle_for_role("office", Role.answer_writer)
        self._handle_for_role("take", Role.take)

    @property
    def is_first(self) -> bool:
        """Whether work that belongs to no database falls to us. Around a failure, two servers may briefly think so."""
        return all(self.members.me.id < member.id for member in self.members.others())

    async def join(self) -> Endpoint:
        """Returns what must be served at `link.PATH`."""
        self.peers.secret = await shared_secret(self._databases.system)
        self.members.me = structs.replace(self.members.me, certificate=self._certificate())
        await self.members.join()
        self._joined.set()
        self._start("beats", self._beat_forever())
        return Endpoint(self.members.me.id, self.peers.secret, self.peers.handlers)

    async def hand_over_all(self) -> None:
        """Give our databases to the other servers, if there are any, so that nobody waits for our lease to run out."""
        with contextlib.suppress(FirestoreError, TimeoutError):
            async with asyncio.timeout(_HAND_OVER_SECONDS):
                await self.members.beat(leaving=True)
                given: Counter[str] = Counter()
                for role in self._sequenced():
                    if heir := self._least_busy(given):
                        given[heir.id] += 1
                        await role.hand_over(self.peers[heir.id])

    async def leave(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(
            *self._tasks.values(), *(role.stop() for role in self._roles.values()), return_exceptions=True
        )
        await asyncio.gather(*(role.database.resign() for role in self._roles.values()))  # any taken while stopping
        self.peers.close()
        if self._joined.is_set():
            with contextlib.suppress(FirestoreError, TimeoutError):  # the others will then notice by themselves
                async with asyncio.timeout(_HAND_OVER_SECONDS):
                    await self.members.leave()

    async def status(self) -> dict[str, Any]:
        await self.members.refresh()
        return await status.gather(self._store, self.members.known.values(), self.members.is_live)

    # Databases

    async def _assign(self, database: Database) -> None:
        await self._joined.wait()
        if earlier := self._roles.get(database.name):  # it failed to open
            await earlier.stop()
        role = self._roles[database.name] = Role(database, self.members, self.peers)
        await role.start()

    def role_of(self, name: str) -> Role:
        if name in self._databases.opened:
            return self._roles[name]
        self._start(f"opening {name}", self._open(name.encode()))
        raise Unavailable(f"The server at {self.members.me.address} has not yet opened this database.")

    def _handle_for_role(self, call: str, method: Callable[..., Coroutine[Any, Any, bytes]]) -> None:
        async def answer(request: bytes) -> bytes:
            name, *arguments = msgpack.decode(request)
            return await method(self.role_of(name), *arguments)

        self.peers.handle(call, answer)

    async def _open(self, name: bytes) -> bytes:
        await self._databases.open(name.decode())
        return b""

    def _sequenced(self) -> list[Role]:
        return [self._roles[name] for name, database in self._databases.opened.items() if database.is_leading]

    # Each beat

    def _start(self, name: str, work: Coroutine[Any, Any, object]) -> None:
        """Run something in the background, unless its last run is still going."""

        async def run() -> None:
            try:
                await work
            except (FirestoreError, TimeoutError) as error:
                logger.warning("%s failed: %s", name, str(error) or "no answer")
            finally:
                del self._tasks[name]

        if name in self._tasks:
            work.close()
        else:
            self._tasks[name] = asyncio.create_task(run())

    async def _beat_forever(self) -> None:
        members = self.members
        company: set[str] = set()
        failing = False
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            try:
                await members.beat(sequencing=len(self._sequenced()), certificate=self._certificate())
                await self._review_roles()
            except FirestoreError as error:
                if not failing:
                    logger.error("cannot reach the storage engine: %s", error)
                failing = True
                continue
            if failing:
                logger.info("the storage engine answers again")
            failing = False
            self.peers.drop_the_lost()
            before, company = company, {member.id for member in members.others()}
            if before - company and not members.me.leaving:
                self._start("adopting databases", self._open_all())
            self._start("handing over a database", self._balance())
            if members.me.beat % _UPKEEP_BEATS == 0 and self.is_first:
                self._start("forgetting lost servers", members.forget_the_lost())
                self._start("moving the engine's leader", self._store.restore_leaders())

    async def _review_roles(self) -> None:
        roles = [self._roles[name] for name in self._databases.opened]
        heads = await self._store.reader().get_many([role.database.layout.head for role in roles])
        for role, head in zip(roles, heads, strict=True):
            role.review(Head.decode(head))

    async def _open_all(self) -> None:
        """A server has gone, and perhaps no other had opened its databases. Their background jobs must go on."""
        for name in await self._databases.names():
            await self._databases.open(name)

    def _least_busy(self, given: Counter[str]) -> Member | None:
        fit = [
            member for member in self.members.others() if not member.leaving and not self.members.me.mismatch(member)
        ]
        return min(fit, key=lambda member: (not member.preferred, member.sequencing + given[member.id]), default=None)

    async def _balance(self) -> None:
        """Move databases back to the primary region, and otherwise, one at a time, to a server with far fewer."""
        me, roles, given = self.members.me, self._sequenced(), Counter[str]()
        for role in roles:
            heir = self._least_busy(given)
            if heir is None or heir.beat < _SETTLED_BEATS or heir.preferred < me.preferred or me.leaving:
                return
            if heir.preferred == me.preferred:
                if given or len(roles) < heir.sequencing + 2:
                    break
                if not role.database.is_leading or role.database.leader().transactions.open:  # a move would abort them
                    continue
            given[heir.id] += 1
            async with asyncio.timeout(_HAND_OVER_SECONDS):
                await role.hand_over(self.peers[heir.id])
        if given:
            await asyncio.sleep(2 * BEAT_SECONDS)  # until the heir's row counts them
