"""Calls between servers, many at a time over one WebSocket on the ordinary port.

It opens with a challenge each way, answered with the cluster's secret, which itself is never sent:

    caller:  its id, and a nonce
    callee:  a nonce, and its proof
    caller:  its proof
    callee:  an empty list, once it has ended the caller's earlier connection

Each message after that is a list of frames. A call is answered by any number of parts and then a result or an error.
The callee stops after a window of parts until the caller asks for more, so a slow reader holds up only its own call.
"""

import asyncio
import contextlib
import hmac
import itertools
import logging
import secrets
import ssl
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

import msgspec
from msgspec import msgpack
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException

from firebrick.cluster.members import Members
from firebrick.model.errors import Code, FirestoreError, InvalidArgument, Unavailable, Unimplemented, Unknown
from firebrick.model.limits import MIB, REQUEST_BYTES

logger = logging.getLogger(__name__)

PATH = "/_firebrick/cluster"
CONNECT_SECONDS = 3
SILENCE_SECONDS = 10  # a connection whose ping is not answered for this long is dropped
_REQUEST_BYTES = 15 * MIB  # h2corn ends a connection that sends a message of 16
_WINDOW_BYTES = MIB
_MESSAGE_BYTES = MIB  # frames are gathered up to this size; a larger frame goes alone

SendPart: TypeAlias = Callable[[bytes], Awaitable[None]]
Handler: TypeAlias = Callable[[bytes, SendPart], Awaitable[bytes]]


class LinkLost(Unknown):
    """The connection ended after a call was sent."""


class _Kind(IntEnum):
    CALL = 0
    CANCEL = 1
    MORE = 2
    PART = 3
    PAUSED = 4  # a part, after which the callee waits for MORE
    RESULT = 5
    ERROR = 6


class _Frame(NamedTuple):
    kind: _Kind
    call: int
    body: bytes = b""
    text: str = ""  # the name of a call, or the message of an error, whose body is its code


_decode_frames = msgpack.Decoder(list[_Frame]).decode


def _proof(secret: bytes, *facts: object) -> bytes:
    return hmac.digest(secret, msgpack.encode(facts), "sha256")


class _Outbox:
    """Frames that are put while a message is being sent travel together in the next."""

    def __init__(self) -> None:
        self._frames: list[_Frame] = []
        self._filled = asyncio.Event()

    def put(self, frame: _Frame) -> None:
        self._frames.append(frame)
        self._filled.set()

    async def drain_into(self, send: Callable[[bytes], Awaitable[None]]) -> None:
        with contextlib.suppress(OSError, WebSocketException):  # the receiving side notices too, and cleans up
            while await self._filled.wait():
                frames, self._frames = self._frames, []
                self._filled.clear()
                message: list[_Frame] = []
                size = 0
                for frame in frames:
                    if message and size + len(frame.body) > _MESSAGE_BYTES:
                        await send(msgpack.encode(message))
                        message, size = [], 0
                    message.append(frame)
                    size += len(frame.body)
                await send(msgpack.encode(message))


class _Connection:
    def __init__(self, socket: ClientConnection) -> None:
        self.outbox = _Outbox()
        self.answers: dict[int, asyncio.Queue[_Frame | None]] = {}
        self.is_open = True
        self._socket = socket
        self._tasks = [asyncio.create_task(self.outbox.drain_into(socket.send)), asyncio.create_task(self._receive())]

    async def _receive(self) -> None:
        try:
            with contextlib.suppress(WebSocketException):
                while True:
                    for frame in _decode_frames(await self._socket.recv(decode=False)):
                        if answers := self.answers.get(frame.call):
                            answers.put_nowait(frame)
        finally:
            self.close()

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._socket.transport.abort()
            for task in self._tasks:
                task.cancel()
            for answers in self.answers.values():
                answers.put_nowait(None)


class Peer:
    """Another server. A call raises Unavailable if it was never sent, and LinkLost if its answer never came."""

    def __init__(self, member_id: str, members: Members, secret: bytes) -> None:
        self.member = members.known[member_id]
        self._members = members
        self._secret = secret
        self._numbers = itertools.count()
        self._connection: _Connection | None = None
        self._connecting: asyncio.Task[_Connection | str] | None = None

    async def call(self, name: str, request: bytes) -> bytes:
        [result] = [part async for part in self.stream(name, request)]
        return result

    async def stream(self, name: str, request: bytes) -> AsyncGenerator[bytes, None]:
        """The parts of the answer, and last its result."""
        if len(request) > _REQUEST_BYTES:
            raise InvalidArgument(f"Request payload size exceeds the limit: {REQUEST_BYTES} bytes.")
        connection = self._connection
        if connection is None or not connection.is_open:
            connection = await self._connect()
        number = next(self._numbers)
        answers = connection.answers[number] = asyncio.Queue()
        connection.outbox.put(_Frame(_Kind.CALL, number, request, name))
        answered = False
        try:
            while not answered:
                frame = await answers.get()
                if frame is None:
                    raise LinkLost(f"The connection to the server at {self.member.address} was lost.")
                answered = frame.kind >= _Kind.RESULT
                if frame.kind is _Kind.ERROR:
                    raise FirestoreError.of(frame.body[0], frame.text)
                if frame.kind is _Kind.PAUSED:
                    connection.outbox.put(_Frame(_Kind.MORE, number))
                yield frame.body
        finally:
            del connection.answers[number]
            if not answered:
                connection.outbox.put(_Frame(_Kind.CANCEL, number))

    def disconnect(self) -> None:
        if self._connecting:
            self._connecting.cancel()
        if self._connection:
            self._connection.close()

    async def _connect(self) -> _Connection:
        if self._connecting is None or self._connecting.done():
            self._connecting = asyncio.create_task(self._open())
        attempt = self._connecting
        await asyncio.wait([attempt])
        outcome = "it has stopped answering" if attempt.cancelled() else attempt.result()
        if isinstance(outcome, _Connection) and outcome.is_open:
            return outcome
        reason = outcome if isinstance(outcome, str) else "it closed the connection"
        raise Unavailable(f"Cannot reach the server at {self.member.address} (its --advertise address): {reason}.")

    async def _open(self) -> _Connection | str:
        """A connection, or why there is none."""
        me = self._members.me
        member = self.member = self._members.known.get(self.member.id, self.member)  # its certificate may be new
        if mismatch := me.mismatch(member):
            return mismatch
        socket = None
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                socket = await connect(
                    f"{'wss' if member.certificate else 'ws'}://{member.address}{PATH}",
                    ssl=_trusting(member.certificate) if member.certificate else None,
                    proxy=None,
                    compression=None,
                    max_size=None,
                    ping_interval=SILENCE_SECONDS / 4,
                    ping_timeout=SILENCE_SECONDS,
                    close_timeout=0,
                )
                nonce = secrets.token_bytes(16)
                await socket.send(msgpack.encode((me.id, nonce)))
                challenge, proof = msgpack.decode(await socket.recv(decode=False), type=tuple[bytes, bytes])
                facts = (me.id, member.id, nonce, challenge)
                if not hmac.compare_digest(proof, _proof(self._secret, "callee", *facts)):
                    return "another server answers there"
                await socket.send(_proof(self._secret, "caller", *facts))
                await socket.recv()
                self._connection, socket = _Connection(socket), None
                return self._connection
        except (OSError, WebSocketException, msgspec.DecodeError) as error:
            return str(error) or "no answer"
        finally:
            if socket:
                socket.transport.abort()


def _trusting(certificate: str) -> ssl.SSLContext:
    """Trust exactly the certificate in a server's row. It need not name the address that other servers use."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(cadata=certificate)
    return context


class Endpoint:
    """The ASGI application that answers other servers."""

    def __init__(self, member_id: str, secret: bytes, handlers: Mapping[str, Handler]) -> None:
        self._id = member_id
        self._secret = secret
        self._handlers = handlers
        self._sessions: weakref.WeakValueDictionary[str, asyncio.Task[None]] = weakref.WeakValueDictionary()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        async def read() -> bytes:
            event = await receive()
            if event["type"] != "websocket.receive":
                raise ConnectionError
            return event.get("bytes") or b""

        async def write(message: bytes) -> None:
            await send({"type": "websocket.send", "bytes": message})

        with contextlib.suppress(OSError, msgspec.DecodeError):
            await receive()
            await send({"type": "websocket.accept"})
            async with asyncio.timeout(CONNECT_SECONDS):
                caller, nonce = msgpack.decode(await read(), type=tuple[str, bytes])
                challenge = secrets.token_bytes(16)
                facts = (caller, self._id, nonce, challenge)
                await write(msgpack.encode((challenge, _proof(self._secret, "callee", *facts))))
                proven = hmac.compare_digest(await read(), _proof(self._secret, "caller", *facts))
            if proven:
                await self._serve(caller, read, write)
        with contextlib.suppress(OSError, RuntimeError):
            await send({"type": "websocket.close"})

    async def _serve(self, caller: str, read: Callable[[], Awaitable[bytes]], write: SendPart) -> None:
        # A caller that reconnects may repeat a write, so whatever it began over its old connection must end first.
        earlier = self._sessions.get(caller)
        session = self._sessions[caller] = asyncio.create_task(self._take_calls(earlier, read, write))
        try:
            await asyncio.wait([session])
        finally:
            session.cancel()

    async def _take_calls(
        self, earlier: asyncio.Task[None] | None, read: Callable[[], Awaitable[bytes]], write: SendPart
    ) -> None:
        outbox = _Outbox()
        calls: dict[int, tuple[asyncio.Task[None], asyncio.Event]] = {}
        sender = asyncio.create_task(outbox.drain_into(write))
        try:
            with contextlib.suppress(OSError):
                if earlier:
                    earlier.cancel()
                    await asyncio.wait([earlier])
                await write(msgpack.encode([]))
                while True:
                    for frame in _decode_frames(await read()):
                        if frame.kind is _Kind.CALL:
                            more = asyncio.Event()
                            calls[frame.call] = asyncio.create_task(self._answer(frame, outbox, more, calls)), more
                        elif frame.kind is _Kind.MORE and frame.call in calls:
                            calls[frame.call][1].set()
                        elif frame.call in calls:
                            calls[frame.call][0].cancel()
        finally:
            tasks = [sender, *(task for task, _ in calls.values()), *filter(None, [earlier])]
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _answer(self, call: _Frame, outbox: _Outbox, more: asyncio.Event, calls: dict[int, Any]) -> None:
        unread = 0

        async def send_part(part: bytes) -> None:
            nonlocal unread
            unread += len(part)
            outbox.put(_Frame(_Kind.PAUSED if unread > _WINDOW_BYTES else _Kind.PART, call.call, part))
            if unread > _WINDOW_BYTES:
                await more.wait()
                more.clear()
                unread = 0

        try:
            if call.text not in self._handlers:
                raise Unimplemented(f"Another server of the cluster runs a release that has no {call.text}.")
            outbox.put(_Frame(_Kind.RESULT, call.call, await self._handlers[call.text](call.body, send_part)))
        except FirestoreError as error:
            outbox.put(_Frame(_Kind.ERROR, call.call, bytes([error.code]), str(error)))
        except Exception:
            logger.exception("a call from another server failed")
            outbox.put(_Frame(_Kind.ERROR, call.call, bytes([Code.INTERNAL]), "Another server failed; see its log."))
        finally:
            calls.pop(call.call, None)
