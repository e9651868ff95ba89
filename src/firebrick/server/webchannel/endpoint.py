"""The HTTP side of WebChannel. One URL for each RPC takes four kinds of request:

    POST without SID            the handshake, with the credentials and the first message
    POST with SID               more messages
    GET with SID                the back channel
    either with TYPE=terminate  goodbye, which may never come

The SID is the only credential after the handshake, so it is long and random. In a cluster, `relay` takes each request
to the server that made its SID.
"""

import asyncio
import contextlib
import functools
import json
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any

from firebrick.model.caller import OWNER, Caller
from firebrick.model.errors import FirestoreError, InvalidArgument, NotFound
from firebrick.model.protos import Message
from firebrick.realtime.stream import UNREADABLE
from firebrick.server import protojson
from firebrick.server.calls import Call, Calls
from firebrick.server.converting import read_json, write_json
from firebrick.server.http import waiting
from firebrick.server.http.exchange import Address, Exchange
from firebrick.server.statuses import error_json
from firebrick.server.streams import requests_of
from firebrick.server.webchannel import framing
from firebrick.server.webchannel.channel import BACK_CHANNEL_SECONDS, POST_BYTES, Channel
from firebrick.server.webchannel.framing import Form
from firebrick.server.webchannel.relay import Relay, Send, Visit
from firebrick.server.webchannel.turns import Turns, browser_of
from firebrick.service.api import FIRESTORE, Method, Service
from firebrick.sharing.board import Count
from firebrick.sharing.quotas import Tab
from firebrick.sharing.waiting import working_for

if TYPE_CHECKING:
    from firebrick.cluster.cluster import Cluster

PATHS = [f"{FIRESTORE}{rpc}/channel".encode() for rpc in ("Listen", "Write")]

_HEADERS = [
    (b"content-type", b"text/plain; charset=utf-8"),
    (b"cache-control", b"no-store, no-transform"),
    (b"x-content-type-options", b"nosniff"),  # or else the browser holds back the first frames, to sniff them
    (b"x-accel-buffering", b"no"),  # the same for nginx
]
_SHARED_BYTES = 16 * 1024  # the JSON of a batch up to this size is kept for the next listener
_COPIES_OF_RELAYED = 3  # as a form and as a message here, and as a message there
_DRAIN_SECONDS = 1  # for clients to fetch the outcome of their last writes


class WebChannels:
    def __init__(self, service: Service, calls: Calls, cluster: "Cluster | None") -> None:
        self._service = service
        self._calls = calls
        self._channels: dict[bytes, Channel] = {}
        board = calls.ledger.board
        self._turns = Turns(board.tally(Count.BACK_CHANNELS) if board else None)
        self._relay = Relay(cluster, self._answer) if cluster else None

    async def drain(self) -> None:
        """The calls have been told to end. A client that does not hear the outcome of a write sends it again."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                for channel in list(self._channels.values()):
                    await channel.delivered()
        for channel in list(self._channels.values()):
            channel.close()

    async def serve(self, exchange: Exchange) -> None:
        verb = exchange.headers[b":method"]
        path, _, text = exchange.headers[b":path"].partition(b"?")
        query = framing.parse_form(text)
        if verb not in (b"GET", b"POST"):
            exchange.start(405, [(b"allow", b"GET, POST")], b"")
        elif b"SID" not in query:
            account = await self._account_for(exchange.client)
            form = await self._form(exchange, account)
            exchange.start(200, _HEADERS, self._handshake(exchange, path.decode(), query, form, account))
        else:
            visit = Visit(query, verb == b"POST", browser_of(exchange))
            try:
                if self._relay and self._relay.is_foreign(query[b"SID"]):
                    await self._pass_on(self._relay, visit, exchange)
                else:
                    if visit.has_messages:
                        visit.form = await self._form(exchange, self._channel_of(visit).account)
                    _finish(exchange, await self._answer(visit, functools.partial(_send, exchange)))
            except NotFound:
                if visit.is_goodbye:
                    _finish(exchange, b"")
                elif not exchange.is_started:
                    exchange.start(400, _HEADERS, b"Error: Unknown SID")  # the client looks for the last two words

    def _channel_of(self, visit: Visit) -> Channel:
        if (channel := self._channels.get(visit.query[b"SID"])) is None:
            raise NotFound("The channel has ended.")
        return channel

    async def _answer(self, visit: Visit, send: Send) -> bytes:
        """A back channel's frames go to `send`. Any other response is returned."""
        channel, query = self._channel_of(visit), visit.query
        if visit.is_goodbye:
            channel.close()
            return b""
        channel.acknowledge(framing.number(query, b"AID", 0))
        if visit.is_post:
            channel.receive(framing.parse_post(visit.form))
            visit.form = {}  # or it would be held, uncounted, while the receipt waits
            return await channel.receipt()
        seconds = framing.number(query, b"TO", 0) / 1000 or BACK_CHANNEL_SECONDS
        with self._turns.holding(visit.browser, channel):
            await send(b"")
            async with contextlib.aclosing(channel.back_channel(query.get(b"CI") != b"1", seconds)) as frames:
                async for frame in frames:
                    await send(frame)
        return b""

    async def _pass_on(self, relay: Relay, visit: Visit, exchange: Exchange) -> None:
        ledger, visitor = self._calls.ledger, await self._visitor(exchange.client)
        if not relay.knows_owner(visit.query[b"SID"]):
            await self._account_for(exchange.client)  # anyone can make up an SID, and this reads the engine
            await relay.look_for_newcomers()
        with contextlib.closing(Tab(ledger.account_of(visitor))) as tab:
            if visit.has_messages:
                visit.form = await self._form(exchange, functools.partial(ledger.buffer, visitor))
                tab.set_memory(_COPIES_OF_RELAYED * sum(len(name) + len(text) for name, text in visit.form.items()))
            async with contextlib.aclosing(relay.pass_on(visit)) as parts:
                async for part in parts:
                    await _send(exchange, part)
        exchange.end()

    async def _account_for(self, client: Address) -> Callable[[int], None]:
        """The credentials are in the body, so a handshake counts against its address, as do the bytes reported."""
        ledger, visitor = self._calls.ledger, await self._visitor(client)
        if not (account := ledger.account_of(visitor)).is_backend:
            ledger.spend(account, time.perf_counter())
        return functools.partial(ledger.buffer, visitor)

    async def _visitor(self, client: Address) -> Caller:
        return await self._calls.authenticate(None, client) if self._calls.settings.production else OWNER

    async def _form(self, exchange: Exchange, account: Callable[[int], None]) -> Form:
        held = 0

        def check(size: int) -> None:
            nonlocal held
            if size > POST_BYTES:
                raise InvalidArgument(f"A WebChannel request may be at most {POST_BYTES} bytes.")
            account(size - held)
            held = size

        try:
            with working_for(self._calls.ledger.account_of(await self._visitor(exchange.client))):
                return framing.parse_form(await waiting.read_body(exchange, check))
        finally:
            account(-held)

    def _handshake(
        self, exchange: Exchange, path: str, query: Form, form: Form, account: Callable[[int], None]
    ) -> bytes:
        if exchange.headers[b":method"] != b"POST" or query.get(b"VER") != b"8":
            raise InvalidArgument("A WebChannel begins with a POST that has VER=8.")
        if len(self._channels) >= self._calls.settings.max_streams:
            raise self._calls.ledger.streams.refusal()
        post = framing.parse_post(form)
        authorization = framing.authorization(form.get(b"headers") or query.get(b"%24httpHeaders", b""))
        method = self._service.methods[path.removesuffix("/channel")]
        sid = (self._relay.prefix if self._relay else b"") + secrets.token_urlsafe(24).encode()
        call = functools.partial(self._call, method, authorization, exchange.client)
        self._channels[sid] = channel = Channel(call, lambda: self._channels.pop(sid), account, method.writes)
        channel.receive(post)
        return framing.frame(b'[[0,["c","%b","",8,12,%d]]]' % (sid, BACK_CHANNEL_SECONDS * 1000))

    async def _call(
        self, method: Method, authorization: bytes | None, client: Address, texts: AsyncIterator[bytes]
    ) -> AsyncGenerator[list[bytes], None]:
        """Failures go in the stream, refused credentials too: to the SDK, any HTTP status is just `unavailable`."""
        try:
            with self._calls.begin(method) as call:
                caller = call.admit(await self._calls.authenticate(authorization, client), is_app=True)
                requests = requests_of(self._calls, call, _parse(call, texts))
                async with contextlib.aclosing(method.handler(caller, requests)) as batches:
                    async for batch in batches:
                        yield await _to_json(method.response, batch)
                        del batch  # an idle stream should not hold it
        except FirestoreError as error:
            yield [error_json(error)]


async def _parse(call: Call, texts: AsyncIterator[bytes]) -> AsyncIterator[Message]:
    async for text in texts:
        call.weigh(len(text), protojson.INFLATION)
        request = await read_json(call, _read_request, text)
        yield request
        del request, text  # an idle stream should not hold them
        call.weigh(0)


def _read_request(kind: Any, text: bytes) -> Message:
    """A target that cannot be read is left for Listen to refuse.

    A failure here ends the stream, and the SDK would send the same again for ever, with all its listeners offline.
    """
    try:
        return protojson.loads(kind, text)
    except InvalidArgument as error:
        problem = str(error)
    with contextlib.suppress(ValueError, RecursionError):
        match json.loads(text):  # unlike our reader, this takes half of a surrogate pair
            case {"database": database, "addTarget": {"targetId": target_id} as target}:
                labels = {} if "pipelineQuery" in target else {UNREADABLE: problem}
                bare = {"database": database, "addTarget": {"targetId": target_id}, "labels": labels}
                return protojson.loads(kind, json.dumps(bare))
    raise InvalidArgument(problem)


_shared_json = functools.lru_cache(maxsize=512)(protojson.dumps)


async def _to_json(kind: Any, batch: list[bytes]) -> list[bytes]:
    """A change goes to many listeners as the same bytes, so it is translated once. A large result is not shared."""
    if (size := sum(map(len, batch))) <= _SHARED_BYTES:
        return [_shared_json(kind, message) for message in batch]
    return await write_json(size, protojson.dumps_each, kind, batch)


def _send(exchange: Exchange, part: bytes) -> Awaitable[None]:
    if not exchange.is_started:
        exchange.start(200, _HEADERS)
    return waiting.send(exchange, part)


def _finish(exchange: Exchange, whole: bytes) -> None:
    if exchange.is_started:
        exchange.end()
    else:
        exchange.start(200, _HEADERS, whole)
