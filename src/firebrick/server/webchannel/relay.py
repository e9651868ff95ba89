"""Taking a request to the server that has its channel, since a browser's requests may reach any of a cluster.

An SID begins with that server's id. The request goes over the servers' own link.
"""

import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import TYPE_CHECKING, TypeAlias

from msgspec import Struct, field, msgpack

from firebrick.model.errors import NotFound, Unavailable
from firebrick.server.webchannel.framing import Form

if TYPE_CHECKING:
    from firebrick.cluster.cluster import Cluster

_CALL = "webchannel"

Send: TypeAlias = Callable[[bytes], Awaitable[None]]


class Visit(Struct):
    """A request to a channel that is open."""

    query: Form
    is_post: bool
    browser: str | None  # as `turns` knows it
    form: Form = field(default_factory=dict)

    @property
    def is_goodbye(self) -> bool:
        return self.query.get(b"TYPE") == b"terminate"

    @property
    def has_messages(self) -> bool:
        return self.is_post and not self.is_goodbye


class Relay:
    def __init__(self, cluster: "Cluster", answer: Callable[[Visit, Send], Awaitable[bytes]]) -> None:
        self.prefix = f"{cluster.members.me.id}.".encode()
        """Of the SIDs that this server gives out."""
        self._cluster = cluster
        cluster.peers.handlers[_CALL] = lambda request, send: answer(msgpack.decode(request, type=Visit), send)

    def is_foreign(self, sid: bytes) -> bool:
        return not sid.startswith(self.prefix)

    def knows_owner(self, sid: bytes) -> bool:
        return _owner_of(sid) in self._cluster.members.known

    async def look_for_newcomers(self) -> None:
        await self._cluster.members.refresh()

    async def pass_on(self, visit: Visit) -> AsyncGenerator[bytes, None]:
        """The parts of the response. Raises NotFound if the channel is gone, or its server is."""
        owner = _owner_of(visit.query[b"SID"])
        if not self._cluster.members.is_live(owner):
            raise NotFound("The channel's server has gone.")
        try:
            async with contextlib.aclosing(self._cluster.peers[owner].stream(_CALL, msgpack.encode(visit))) as parts:
                async for part in parts:
                    yield part
        except Unavailable as error:
            raise NotFound(str(error)) from None


def _owner_of(sid: bytes) -> str:
    return sid.partition(b".")[0].decode("latin-1")
