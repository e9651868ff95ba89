"""Who is in the cluster. Each server rewrites its own row of the system table twice a second: a beat.

A server counts as gone once its row has stood still for a number of our own beats. No clocks are compared, and a
server that is paused or cut off from the engine counts no beats, so it blames nobody. Being wrong costs only a
change of sequencer: safety comes from the swap on each database's Head.
"""

import asyncio
import secrets

from msgspec import Struct, msgpack, structs

from firebrick.database.layout import FORMAT_VERSION, SYSTEM_PREFIX
from firebrick.database.system import SystemTable
from firebrick.model.errors import SetupError
from firebrick.storage.contract import Conflict, Store, Swap

BEAT_SECONDS = 0.5
LEASE_BEATS = 5
_FORGOTTEN_BEATS = 120  # until then, `cluster status` shows a lost server

PROTOCOL_VERSION = 3
OLDEST_PROTOCOL_VERSION = 3
"""A release that changes what servers say to each other raises the first, and the second once it drops the old way."""

MEMBER_PREFIX = "server/"
SECRET_KEY = "cluster-secret"


class Member(Struct, frozen=True, kw_only=True):
    """Later releases may add fields, which this one ignores."""

    id: str  # new at each start
    address: str
    region: str | None = None
    preferred: bool = True  # it is in the primary region, or none was named
    certificate: str | None = None  # what it presents, if it serves TLS
    release: str = ""
    protocol: int = PROTOCOL_VERSION
    oldest_protocol: int = OLDEST_PROTOCOL_VERSION
    format: int = FORMAT_VERSION  # of the data that it writes
    production: bool | None = None  # `serve` rather than `dev`
    beat: int = 0
    sequencing: int = 0  # how many databases
    leaving: bool = False

    def mismatch(self, other: "Member") -> str | None:
        """Why these two cannot work together, if they cannot."""
        if other.protocol < self.oldest_protocol or self.protocol < other.oldest_protocol:
            difference = f"speaks cluster protocol {other.protocol}, and this one {self.protocol}"
        elif other.format != self.format:
            difference = f"writes storage format {other.format}, and this one {self.format}"
        elif {self.production, other.production} == {True, False}:  # `dev` would let anyone into `serve`'s data
            difference = "runs `serve`, and this one `dev`" if other.production else "runs `dev`, and this one `serve`"
        else:
            return None
        return f"the server at {other.address} (Firebrick {other.release}) {difference}"


async def read_members(store: Store) -> dict[str, Member]:
    start = SYSTEM_PREFIX + MEMBER_PREFIX.encode()
    pages = store.reader().pages(start, start + b"\xff")
    members = [msgpack.decode(row, type=Member) async for rows in pages for _, row in rows]
    return {member.id: member for member in members}


async def shared_secret(system: SystemTable) -> bytes:
    """Whoever can read the engine can read all the data anyway, so that is the right to join."""

    async def create() -> dict[str, bytes | None]:
        return {} if await system.get(SECRET_KEY) else {SECRET_KEY: secrets.token_bytes(32)}

    await system.transact(create)
    secret = await system.get(SECRET_KEY)
    assert secret, "a store reads its own writes"
    return secret


class Members:
    def __init__(self, store: Store, me: Member) -> None:
        self.me = me
        self.known: dict[str, Member] = {}
        self._store = store
        self._system = SystemTable(store)
        self._silence: dict[str, int] = {}  # our beats since each one's last
        self._key = SYSTEM_PREFIX + (MEMBER_PREFIX + me.id).encode()
        self._row: bytes | None = None
        self._beating = asyncio.Lock()

    def is_live(self, member_id: str, grace_beats: int = 0) -> bool:
        return member_id in self.known and self._silence[member_id] < LEASE_BEATS + grace_beats

    def others(self) -> list[Member]:
        """The other live servers."""
        return [member for member in self.known.values() if member.id != self.me.id and self.is_live(member.id)]

    async def join(self) -> None:
        """Raises SetupError if a live server cannot work with this one."""
        await self.beat()  # first, so that of two that start together at least one sees the other
        strangers = {member.id: member.beat for member in self.others() if self.me.mismatch(member)}
        while any(map(self.is_live, strangers)):
            await asyncio.sleep(BEAT_SECONDS)
            await self.beat()
            for member in self.others():
                if strangers.get(member.id, member.beat) != member.beat:
                    await self.leave()
                    raise SetupError(f"cannot join the cluster: {self.me.mismatch(member)}")

    async def beat(self, **changes: object) -> None:
        """Rewrite our row, and read everyone's."""
        async with self._beating:
            self.me = structs.replace(self.me, beat=self.me.beat + 1, **changes)
            row = msgpack.encode(self.me)
            try:
                await self._store.apply({}, Swap(self._key, self._row, row))
            except Conflict:  # an uncertain beat went through, or we were forgotten
                await self._store.apply({}, Swap(self._key, await self._store.reader().get(self._key), row))
            self._row = row
            for member_id in self._silence:
                self._silence[member_id] += 1
            await self.refresh()

    async def refresh(self) -> None:
        found = await read_members(self._store)
        for member in found.values():
            before = self.known.get(member.id)
            if before is None or member.beat > before.beat:
                self._silence[member.id] = 0
            else:
                found[member.id] = before
        self.known = found
        self._silence = {member_id: self._silence[member_id] for member_id in found}

    def vouch_for(self, member_id: str) -> None:
        """Count other signs of life as a beat: a server that is busy writing may be slow to beat."""
        if member_id in self._silence:
            self._silence[member_id] = 0

    async def forget_the_lost(self) -> None:
        for member_id in [member_id for member_id, beats in self._silence.items() if beats > _FORGOTTEN_BEATS]:
            await self._system.put(MEMBER_PREFIX + member_id, None)

    async def leave(self) -> None:
        await self._system.put(MEMBER_PREFIX + self.me.id, None)
