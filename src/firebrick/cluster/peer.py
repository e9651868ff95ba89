"""The calling end of a `link`."""

import asyncio
import contextlib
import hmac
import itertools
import secrets
import ssl
from collections.abc import AsyncGenerator

import msgspec
from msgspec import msgpack
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException

from firebrick.cluster import addresses
from firebrick.cluster.link import (
    CONNECT_SECONDS,
    PATH,
    Frame,
    Kind,
    LinkLost,
    Outbox,
    decode_frames,
    proof_of,
)
from firebrick.cluster.members import Members
from firebrick.model.errors import FirestoreError, Unavailable

SILENCE_SECONDS = 10  # a connection whose ping is not answered for this long is dropped


class _Connection:
    def __init__(self, socket: ClientConnection) -> None:
        self.outbox = Outbox()
        self.answers: dict[int, asyncio.Queue[Frame | None]] = {}
        self.is_open = True
        self._socket = socket
        self._tasks = [asyncio.create_task(self.outbox.drain_into(socket.send)), asyncio.create_task(self._receive())]

    async def _receive(self) -> None:
        try:
            with contextlib.suppress(WebSocketException):
                while True:
                    for frame in decode_frames(await self._socket.recv(decode=False)):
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
        connection = self._connection
        if connection is None or not connection.is_open:
            connection = await self._connect()
        number = next(self._numbers)
        answers = connection.answers[number] = asyncio.Queue()
        connection.outbox.put(Frame(Kind.CALL, number, request, name))
        answered = False
        try:
            while not answered:
                frame = await answers.get()
                if frame is None:
                    raise LinkLost(f"The connection to the server at {self.member.address} was lost.")
                answered = frame.kind >= Kind.RESULT
                if frame.kind is Kind.ERROR:
                    raise FirestoreError.of(frame.body[0], frame.text, frame.body[1:].decode())
                if frame.kind is Kind.PAUSED:
                    connection.outbox.put(Frame(Kind.MORE, number))
                yield frame.body
        finally:
            del connection.answers[number]
            if not answered:
                connection.outbox.put(Frame(Kind.CANCEL, number))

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
                dialled = None
                if addresses.has_worker(member.address):
                    dialled = await asyncio.to_thread(addresses.dial, member.address, CONNECT_SECONDS)
                socket = await connect(
                    f"{'wss' if member.certificate else 'ws'}://{addresses.machine_of(member.address)}{PATH}",
                    sock=dialled,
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
                if not hmac.compare_digest(proof, proof_of(self._secret, "callee", *facts)):
                    return "another server answers there"
                await socket.send(proof_of(self._secret, "caller", *facts))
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
