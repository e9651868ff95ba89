"""The Write RPC, over which the web and mobile SDKs send all writes outside transactions.

After a handshake, each request is one atomic batch. Batches are committed one after another, because a client takes the
stream's failure to be that of its oldest unanswered batch, and sends the later ones again.
"""

import secrets
from collections.abc import AsyncIterator

from firebrick.commits import Writes
from firebrick.model import protos, wire
from firebrick.model.caller import Caller
from firebrick.model.errors import BeingRestored, InvalidArgument, Unavailable
from firebrick.model.protos import Message
from firebrick.service.api import FIRESTORE, Kind, Service


def register(service: Service) -> None:
    service.add(FIRESTORE + "Write", Kind.DUPLEX, protos.WriteRequest, protos.WriteResponse, write, writes=True)


async def write(service: Service, caller: Caller, requests: AsyncIterator[Message]) -> AsyncIterator[list[bytes]]:
    if (handshake := await anext(requests, None)) is None:
        return
    database = (await service.open(caller, handshake.database)).name
    if handshake.stream_id:
        raise InvalidArgument("A Write stream cannot be resumed: leave out stream_id to open a new one.")
    if handshake.writes:
        raise InvalidArgument("The first request on a Write stream must hold no writes.")
    # Tokens exist for resuming, which no SDK does. They only have to be there.
    yield [protos.WriteResponse(stream_id=secrets.token_hex(8), stream_token=b"0").SerializeToString()]

    batches = 0
    async for request in requests:
        if request.database not in ("", database):
            raise InvalidArgument("Every request on a Write stream must name the same database.")
        if request.writes:  # a request without any announces the end, and an answer would pass for a batch's
            batches += 1
            yield [await _commit(service, caller, database, request, b"%d" % batches)]
        del request  # an idle stream should not hold it


async def _commit(service: Service, caller: Caller, database: str, request: Message, token: bytes) -> bytes:
    writes = Writes(Writes.serialized(request.writes))
    try:
        committed = await service.committer.commit(caller, await service.open(caller, database), writes)
    except BeingRestored as error:
        raise Unavailable(str(error)) from None  # so that the SDK keeps the write, and sends it again
    return b"".join([wire.field(2, token), *wire.fields(3, committed.results), wire.timestamp(4, committed.time)])
